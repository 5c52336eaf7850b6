"""A run's copy of its plugins: writing it, checking it without running it, and repeating the run from it.

All of it is in the run's folder, and none of it names a place on the machine. `code/` holds each module under the name
that it is imported by, and `code/harness-code.json` describes them. `carried.json` says how the run stands to later
code. A copy of format 2 has no description, and lacks any file that only declares tables.
"""

import hashlib
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from harness.base.errors import some
from harness.base.files import file_digest, replacing
from harness.spec.statements import digest_of_code, digest_of_statements, parsed, statements_of
from harness.workspace.problems import write_record
from harness.workspace.records import CodeRecord, LaterCode
from harness.workspace.run import Run

DESCRIPTION = "harness-code.json"


def code_record(run: Run) -> CodeRecord | None:
    return run.problems.read(run.code_folder / DESCRIPTION, CodeRecord)


def later_code(run: Run) -> LaterCode:
    return run.problems.read(run.folder / "carried.json", LaterCode) or LaterCode()


def note_carried(run: Run, digest: str, changed: list[str]) -> None:
    _note(run, LaterCode(carried_to=later_code(run).carried_to | {digest: changed}))


def note_edited(run: Run, edited: list[str]) -> None:
    _note(run, replace(later_code(run), edited=edited))


def _note(run: Run, later: LaterCode) -> None:
    if later != later_code(run):
        run.write("carried", later)


def copy_holding(file: Path) -> Path | None:
    """If the file is in a run's copy, gives the folder that it is imported from."""
    for folder in file.parents:
        if (folder / DESCRIPTION).is_file() or (folder.name == "code" and (folder.parent / "spec.json").is_file()):
            first = file.relative_to(folder).parts[0]
            return folder / first if re.fullmatch(r"plugin-\d+", first) else folder
    return None


def checksums(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def store_code(run: Run, files: Mapping[str, bytes], record: CodeRecord) -> None:
    """Replaces the run's copy. Its description is written last."""
    if code_record(run) == record and not code_fault(run):
        return
    if run.code_folder.exists():
        shutil.rmtree(run.code_folder)
    for name, content in files.items():
        with replacing(run.code_folder / name) as temporary:
            temporary.write_bytes(content)
    write_record(run.code_folder / DESCRIPTION, record)


def stored_files(run: Run) -> dict[str, Path]:
    """Gives the files of the copy by their names in it."""
    folder = run.code_folder
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    return {name: file for name, file in files.items() if name != DESCRIPTION and "__pycache__" not in name}


def counted_digests(run: Run, record: CodeRecord) -> dict[str, str]:
    """Gives, for each file of the copy that counts for the method, the digest of the statements that do."""
    files = stored_files(run)
    digests = {}
    for name, positions in record.counted.items():
        statements = statements_of(files[name].read_bytes()) if name in files else []
        digests[name] = digest_of_statements([statements[at] for at in positions if at < len(statements)])
    return digests


def code_fault(run: Run) -> str:
    """Says how the copy differs from what the run's records say. It is empty if they agree, or it needs none."""
    record = code_record(run)
    files = stored_files(run)
    if record is None:
        return _fault_without_description(run, files)
    faults = {
        "lacks": record.files.keys() - files.keys(),
        "should not hold": files.keys() - record.files.keys(),
        "has a changed": {
            name for name in files if name in record.files and file_digest(files[name]) != record.files[name]
        },
    }
    for fault, names in faults.items():
        if names:
            return f"Its code/ {fault} {some(sorted(names))}."
    digest = digest_of_code(record.inherited, counted_digests(run, record), record.unnamed) if record.counted else ""
    if digest != run.record.code:
        return (
            f"Its code/ has the digest {digest or 'of no method'}, and its spec.json says {run.record.code or 'none'}."
        )
    return ""


def _fault_without_description(run: Run, files: Mapping[str, Path]) -> str:
    if (run.code_folder / DESCRIPTION).exists():
        return f"Its code/{DESCRIPTION} is damaged."
    if not run.result():  # the copy is made when training starts
        return ""
    if run.record.format >= 3:
        return f"Its code/{DESCRIPTION} is missing." if run.record.code or files else ""
    if run.record.format == 2 and run.record.code and not files:
        return "Its code/ is missing."
    broken = [name for name, file in files.items() if parsed(file.read_bytes()) is None]
    return f"Its code/ has a damaged {some(broken)}." if broken else ""


def code_doubt(run: Run) -> str:
    """Says what `code_fault` cannot check of this run. It is empty if that checks all."""
    if code_record(run) or run.record.format >= 3:
        return ""
    if stored_files(run):
        return "Its code/ is of format 2, whose digest cannot be checked without running the code."
    return "Format 1 kept no copy of its code." if isinstance(run.record.spec.method.revision, str) else ""


def repeat_command(run: Run, folder: Path) -> str:
    """Gives the command that repeats the run from its copy, with `folder` as the path of its code/.

    Words in capitals, such as DATA_ROOT, stand for the places of the data. It is empty if the copy has no description.
    """
    record = code_record(run)
    if record is None:
        return ""
    plugins = [word for plugin in record.plugins for word in ("--plugin", str(folder / plugin.folder / plugin.file))]
    return f"{record.command} {shlex.join(plugins)}"
