"""A bundle: a workspace's files in one zip archive, with a list of their checksums. It is somebody else's input."""

import hashlib
import re
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from harness.base.console import disk_size, with_progress
from harness.base.errors import Damaged, InputError, require, some
from harness.base.files import replacing
from harness.workspace.checksums import ZIP_ERRORS
from harness.workspace.records import Marker, Record
from harness.workspace.run import OTHER_TRAININGS
from harness.workspace.store import Workspace

FORMAT = 1
LISTING = "bundle.json"
LARGEST_BYTES = 200 * 10**9  # unpacked
LARGEST_ARRAY_BYTES = 8 * 10**9
LARGEST_TEXT_BYTES = 64 * 10**6
MOST_FILES = 200_000
ARRAYS = (".npz", ".safetensors")
CHUNK_BYTES = 2**20

_PART = r"(?!\.\.?(?:/|$))[^/\\:\x00-\x1f]+"  # any name but those that lead elsewhere
_NAMES = re.compile(
    rf"""(?: bundle\.json | workspace\.json | README\.md
           | (?:requests|papers|published) / {_PART}
           | pictures / {_PART} / record\.json
           | runs / {_PART} (?:/{OTHER_TRAININGS}/\d+)? /
               (?: \w+\.json | features\.npz | weights\.safetensors | code (?:/{_PART})+ )
         )""",
    re.VERBOSE,
)


class Listing(Record, frozen=True):
    """bundle.json"""

    format: int
    files: dict[str, str]  # each one's SHA-256


def write_bundle(file: Path, contents: Iterable[tuple[str, bytes]]) -> None:
    """Entries carry no time and no owner."""
    checksums = {}
    with replacing(file) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in contents:
            checksums[name] = hashlib.sha256(content).hexdigest()
            method = zipfile.ZIP_STORED if name.endswith(ARRAYS) else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), content, method)
        archive.writestr(zipfile.ZipInfo(LISTING), msgspec.json.encode(Listing(FORMAT, checksums)))
        _check_members(file, archive.infolist())


@contextmanager
def opened_bundle(file: Path, within: Workspace) -> Iterator[Workspace]:
    """Unpacks it into the workspace's cache, for the block. Raises Damaged if it is not exactly what it lists."""
    try:
        archive = zipfile.ZipFile(file)
    except ZIP_ERRORS as error:
        raise Damaged(f"{file} is cut off, or is no bundle. Get it again.") from error
    with archive:
        require(LISTING in archive.namelist(), f"{file} is no bundle: it has no {LISTING}. `bundle` writes one.")
        size = _check_members(file, archive.infolist())
        listing = _listing(file, archive)
        within.create()
        parent = within.cache / "bundles"
        parent.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(parent).free
        require(size < free, f"{file} unpacks to {disk_size(size)}, and {within.root} has {disk_size(free)} free.")
        with tempfile.TemporaryDirectory(dir=parent) as temporary:
            folder = Path(temporary)
            names = [name for name in archive.namelist() if name != LISTING]
            unpacked = {name: _unpack(archive, name, folder) for name in with_progress(names, "Unpacking")}
            if wrong := sorted(
                name for name in unpacked | listing.files if unpacked.get(name) != listing.files.get(name)
            ):
                raise Damaged(f"{file} differs from its own list of files, in {some(wrong, 20)}. Get it again.")
            yield Workspace(folder)


def _check_members(file: Path, members: list[zipfile.ZipInfo]) -> int:
    """Returns their size. zipfile never gives more of a member than its stated size."""
    require(len(members) <= MOST_FILES, f"{file} is past a bundle's limit of {MOST_FILES:,} files.")
    size = sum(member.file_size for member in members)
    require(size <= LARGEST_BYTES, f"{file} is past a bundle's limit of {disk_size(LARGEST_BYTES)}, unpacked.")
    for member in members:
        name = member.filename
        require(_NAMES.fullmatch(name) is not None, f"{file} holds {name!r}, which has no place in a bundle.")
        limit = LARGEST_ARRAY_BYTES if name.endswith(ARRAYS) else LARGEST_TEXT_BYTES
        require(member.file_size <= limit, f"{name} in {file} is past the limit of {disk_size(limit)} for such a file.")
        is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # in the memory that it takes
        require(is_bounded, f"{name} in {file} is compressed in a way that bundles are not.")
    if any(member.header_offset < 0 for member in members):  # which zipfile would seek to
        raise Damaged(f"The index of {file} is damaged. Get it again.")
    counts = Counter(member.filename for member in members)
    if doubled := [name for name, count in counts.items() if count > 1]:
        raise Damaged(f"{file} holds {some(doubled, 20)} twice. Get it again.")
    return size


def _listing(file: Path, archive: zipfile.ZipFile) -> Listing:
    try:
        with archive.open(LISTING) as member:
            content = member.read(LARGEST_TEXT_BYTES)
        version = msgspec.json.decode(content, type=Marker).format
        if version <= FORMAT:
            return msgspec.json.decode(content, type=Listing)
    except (*ZIP_ERRORS, msgspec.DecodeError) as error:
        raise Damaged(f"The {LISTING} of {file} is damaged. Get it again.") from error
    raise InputError(f"{file} is a bundle of format {version}, and this release reads up to {FORMAT}. Upgrade it.")


def _unpack(archive: zipfile.ZipFile, name: str, folder: Path) -> str:
    """Returns the member's SHA-256, or nothing if it cannot be read. Even a link becomes a plain file."""
    target = folder / name
    target.parent.mkdir(parents=True, exist_ok=True)
    checksum = hashlib.sha256()
    try:
        with archive.open(name) as member, target.open("xb") as stream:
            while chunk := member.read(CHUNK_BYTES):
                checksum.update(chunk)
                stream.write(chunk)
    except ZIP_ERRORS:
        return ""
    return checksum.hexdigest()
