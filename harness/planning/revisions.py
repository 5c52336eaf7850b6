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
        if method not in REVISED and source_file(method):
            revised = Revised(read_code(method), _is_pinned(method), _revision_in_format_1(method, plugins))
            if not revised.is_pinned:
                inherited = next(kind.revision for kind in _lineage(method) if _is_pinned(kind))
                method.revision = digest([inherited, revised.code.digest])
            REVISED[method] = revised


def code_digest(method: Method) -> str:
    """Changes with a user's method, unless its revision is pinned."""
    revised = REVISED.get(type(method))
    return str(method.revision) if revised and not revised.is_pinned else ""


def is_present_code(method: Method, stored: RunRecord | WeightsRecord) -> bool:
    if stored.spec.method.revision == method.revision or not code_digest(method):
        return stored.spec.method.revision == method.revision
    if stored.code:
        return stored.code == code_digest(method)
    return stored.spec.method.revision == REVISED[type(method)].in_format_1


def stored_revision(method: Method, records: Iterable[RunRecord]) -> int | str | None:
    """The revision of format 1, if runs of this very code have it. They keep their ids, and so are not trained again.

    That revision is blind to imported files, so it belongs to the first code that `run` found to match it.
    """
    earlier = [r for r in records if r.spec.method.name == method.name and r.spec.method.revision != r.code]
    taken = {record.spec.method.revision for record in earlier if record.code not in ("", code_digest(method))}
    matching = (record.spec.method.revision for record in earlier if is_present_code(method, record))
    return next((revision for revision in matching if revision not in {*taken, method.revision}), None)


def where_in_users_code(error: BaseException) -> str:
    """The last line of a plugin that led to it, to go before its message."""
    own = {str(file) for revised in REVISED.values() for file in revised.code.files}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
    return f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""


def _lineage(method: type[Method]) -> list[type[Method]]:
    return [kind for kind in method.__mro__ if issubclass(kind, Method)]


def _is_pinned(method: type[Method]) -> bool:
    return REVISED[method].is_pinned if method in REVISED else "revision" in vars(method)


def _revision_in_format_1(method: type[Method], plugins: Collection[str]) -> int | str:
    if _is_pinned(method):
        return method.revision
    inherited, file = _revision_in_format_1(_lineage(method)[1], plugins), source_file(method)
    if method.__module__ not in plugins or file is None:
        return inherited
    statements = ast.parse(file.read_bytes()).body
    tables = [s for s in statements if isinstance(s, ast.Assign) and ast.unparse(s.value).startswith("Table(")]
    return digest([inherited, digest([ast.unparse(s) for s in statements if s not in tables])])
