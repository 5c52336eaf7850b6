"""Whether a run's large files are whole. Nothing here imports torch."""

import hashlib
import io
import json
import zipfile
import zlib
from pathlib import Path

from msgspec.structs import replace

from harness.base.errors import Damaged, InputError
from harness.base.files import replacing
from harness.base.serialisation import decode, encode
from harness.workspace.records import FORMAT, WeightsRecord
from harness.workspace.run import Run

LENGTH_BYTES = 8  # a safetensors file is its header's length, the header in JSON, and the tensors
METADATA = "__metadata__"
# What zipfile raises for a damaged file.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError)


def write_weights(file: Path, safetensors: bytes, record: WeightsRecord) -> None:
    with replacing(file) as temporary, temporary.open("wb") as stream:
        stream.writelines(stamped_weights(safetensors, record))


def stamped_weights(safetensors: bytes, record: WeightsRecord) -> list[bytes | memoryview]:
    """Gives the parts of a file whose header has the record and the tensors' checksum."""
    start = _tensors_start(safetensors)
    tensors = memoryview(safetensors)[start:]
    stamped = replace(record, format=FORMAT, sha256=hashlib.sha256(tensors).hexdigest())
    header = json.loads(safetensors[LENGTH_BYTES:start])
    header[METADATA] = {"harness": json.dumps(encode(stamped))}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # so that the tensors are aligned
    return [len(text).to_bytes(LENGTH_BYTES, "little"), text, tensors]


def read_weights(file: Path) -> tuple[bytes, WeightsRecord]:
    """Weights of format 1 have no checksum, so only their length is checked."""
    try:
        content = file.read_bytes()
        start = _tensors_start(content)
        header = json.loads(content[LENGTH_BYTES:start])
        stored = json.loads(header.pop(METADATA)["harness"])
        version = stored["format"]
        length = max(tensor["data_offsets"][1] for tensor in header.values())
        record = decode(WeightsRecord, stored) if version <= FORMAT else None
    except (FileNotFoundError, IsADirectoryError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged(f"{file} is missing, cut off, or was not written by `export-weights`.") from error
    if record is None:
        raise InputError(f"{file} has format {version}, and this release reads up to {FORMAT}. Upgrade it.")
    tensors = memoryview(content)[start:]
    if len(tensors) != length:
        raise Damaged(f"{file} is cut off. Copy it again.")
    if record.sha256 and record.sha256 != hashlib.sha256(tensors).hexdigest():
        raise Damaged(f"{file} is damaged: it does not match its checksum. Copy it again.")
    return content, record


def read_archive(file: Path) -> io.BytesIO:
    """Reads a checkpoint or a features file, and checks its CRCs, which torch does not look at."""
    content = io.BytesIO(file.read_bytes())  # first, because zipfile takes a passing error for damage
    try:
        with zipfile.ZipFile(content) as archive:
            is_whole = archive.testzip() is None
    except ZIP_ERRORS:
        is_whole = False
    if not is_whole:
        raise Damaged(f"{file} is damaged or cut off.")
    content.seek(0)
    return content


def damaged_files(run: Run) -> list[Path]:
    """Checks the run's weights, features and checkpoints."""
    damaged = []
    for file in (run.weights_file, run.features_file, *run.checkpoint_files().values()):
        if not file.exists():
            continue
        try:
            if file == run.weights_file:
                read_weights(file)
            else:
                read_archive(file)
        except Damaged:
            damaged.append(file)
    return damaged


def _tensors_start(safetensors: bytes) -> int:
    return LENGTH_BYTES + int.from_bytes(safetensors[:LENGTH_BYTES], "little")
