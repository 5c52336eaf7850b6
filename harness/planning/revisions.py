"""The revision under which a user's method is stored, and whether stored runs and weights are of its present code."""

import ast
import traceback
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from harness.base.files import digest
from harness.planning.code import Code, read_code, source_file
from harness.spec.method import Method
from harness.workspace.records import RunRecord, WeightsRecord


@dataclass(frozen=True)
class Revised:
    code: Code
    is_pinned: bool  # its author sets `revision`, and so decides when results are outdated
    in_format_1: int | str  # the revision that a workspace of format 1 knows this code by


REVISED: dict[type[Method], Revised] = {}


def revise_methods(plugins: Collection[str]) -> None:
    """Gives each user's method that sets no revision the digest of its code. `plugins` are modules' names."""
    for method in list(Method.known.values()):
        if method in REVISED or not source_file(method):
            continue
        revised = Revised(read_code(method), _is_pinned(method), _revision_in_format_1(method, plugins))
        if not revised.is_pinned:
            inherited = next(kind.revision for kind in _lineage(method) if _is_pinned(kind))
            method.revision = digest([inherited, revised.code.digest])
        REVISED[method] = revised


def code_digest(method: Method) -> str:
    """The digest changes with a user's method. It is empty for one of ours, and for one whose revision is pinned."""
    revised = REVISED.get(type(method))
    if revised is None or revised.is_pinned:
        return ""
    return str(method.revision)


def is_present_code(method: Method, stored: RunRecord | WeightsRecord) -> bool:
    revision = stored.spec.method.revision
    if revision == method.revision:
        return True
    present = code_digest(method)
    if not present:
        return False
    if stored.code:
        return stored.code == present
    return revision == REVISED[type(method)].in_format_1


def stored_revision(method: Method, records: Iterable[RunRecord]) -> int | str | None:
    """Gives the revision under which format 1 stored runs of this very code, if it did.

    Those runs keep their ids, and so are not trained again. A revision of format 1 is blind to imported files, so
    several versions of the code can match it. It belongs to the first that `run` found to match, whose digest was then
    written into the runs' records.
    """
    present = code_digest(method)
    matching = []
    taken = set()  # by other versions of the code
    for record in records:
        revision = record.spec.method.revision
        if record.spec.method.name != method.name:
            continue
        if revision == record.code:  # since format 2, a run is stored under its code's digest
            continue
        if record.code and record.code != present:
            taken.add(revision)
        if revision != method.revision and is_present_code(method, record):
            matching.append(revision)
    return next((revision for revision in matching if revision not in taken), None)


def where_in_users_code(error: BaseException) -> str:
    """Names the last line of a plugin that led to the error, in a form that can go before its message."""
    users_files = {str(file) for revised in REVISED.values() for file in revised.code.files}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in users_files:
            return f"{frame.filename}, line {frame.lineno}: "
    return ""


def _lineage(method: type[Method]) -> list[type[Method]]:
    return [kind for kind in method.__mro__ if issubclass(kind, Method)]


def _is_pinned(method: type[Method]) -> bool:
    return REVISED[method].is_pinned if method in REVISED else "revision" in vars(method)


def _revision_in_format_1(method: type[Method], plugins: Collection[str]) -> int | str:
    """Format 1 digested the plugin's own file, less its tables, and nothing that it imports."""
    if _is_pinned(method):
        return method.revision
    parent = _lineage(method)[1]
    inherited = _revision_in_format_1(parent, plugins)
    file = source_file(method)
    if method.__module__ not in plugins or file is None:
        return inherited
    statements = ast.parse(file.read_bytes()).body
    texts = [ast.unparse(statement) for statement in statements if not _assigns_a_table(statement)]
    return digest([inherited, digest(texts)])


def _assigns_a_table(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and ast.unparse(statement.value).startswith("Table(")
