"""The revision under which a user's method is stored, and which stored runs and weights stand for its present code."""

import sys
import traceback
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from harness.spec.method import Method
from harness.spec.run import RunSpec
from harness.workspace.records import RunRecord, WeightsRecord
from harness.workspace.run import Run
from harness.workspace.store import Workspace
lazy from harness.planning import earlier_code
lazy from harness.planning.code import Code, read_code
lazy from harness.planning.importing import is_ours
lazy from harness.planning.modules import Modules
lazy from harness.workspace.stored_code import code_record, counted_digests, later_code, note_carried, note_edited


@dataclass(frozen=True, eq=False)
class Revised:
    """A user's method, with its code as it was when it was loaded."""

    method: type[Method]
    modules: Modules
    code: Code
    is_pinned: bool  # its author sets `revision`, and so decides when results are outdated
    homes: earlier_code.Homes
    _compared: dict[Path, list[str]] = field(default_factory=dict)

    def trained(self, stored: RunRecord | WeightsRecord) -> bool:
        """Says whether a record names this code, as any format digested it."""
        if stored.code:
            return stored.code in (self.code.digest, self._in_format_2)
        return stored.spec.method.revision == _in_format_1(self.method)

    def changed_files(self, run: Run) -> list[str]:
        """Names the files in which it differs from the run's copy. Without a copy, it names its own."""
        if record := code_record(run):
            return _differing(counted_digests(run, record), self.code.digests)
        if not run.code_folder.exists():
            return sorted(self.code.digests)
        if run.folder not in self._compared:
            then = earlier_code.digests_by_file(self.method, self.homes, run.code_folder)
            self._compared[run.folder] = _differing(then, earlier_code.digests_by_file(self.method, self.homes))
        return self._compared[run.folder]

    def may_have_trained(self, run: Run) -> bool:
        """Says whether a run of an earlier format is of this code, as far as that format can tell."""
        if run.record.format >= 3 or code_record(run):
            return False
        if not run.code_folder.exists():
            return self.trained(run.record)
        if run.record.code == self._in_format_2:
            return True
        return self.has_the_base_of_format_2 and not self.changed_files(run)

    @property
    def has_the_base_of_format_2(self) -> bool:
        """Each built-in method then had revision 1."""
        return all(kind.revision == 1 for kind in _lineage(self.method) if kind not in self.homes)

    @cached_property
    def _in_format_2(self) -> str:
        inherited = next(kind.revision for kind in _lineage(self.method) if _is_pinned(kind))
        return earlier_code.digest_in_format_2(self.method, self.homes, inherited)


REVISED: dict[type[Method], Revised] = {}


def source_file(kind: type) -> Path | None:
    """Gives None for our own classes, and for those typed at a prompt."""
    name = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not name or not name.endswith(".py"):
        return None
    file = Path(name)
    return file if file.is_file() and not is_ours(file) else None


def revise(method: type[Method], modules: Modules) -> None:
    """Gives a user's method the digest of its code as its revision, unless it sets one."""
    homes = {kind: vars(sys.modules[kind.__module__]) for kind in method.__mro__ if source_file(kind)}
    inherited = next(kind.revision for kind in _lineage(method)[1:] if _is_pinned(kind))
    code = read_code(method, modules, inherited)
    REVISED[method] = Revised(method, modules, code, _is_pinned(method), homes)
    if not REVISED[method].is_pinned:
        method.revision = code.digest


def code_digest(method: Method) -> str:
    """The digest changes with a user's method. It is empty for one of ours."""
    revised = REVISED.get(type(method))
    return revised.code.digest if revised else ""


def standing_for(revised: Revised, runs: Iterable[Run]) -> dict[Run, list[str]]:
    """Picks the runs that stand for the method's present code, each with the changed files that it was carried over.

    Earlier formats were blind to some files, so several versions of the code can match one of their revisions. It
    belongs to the first that `note_present_code` found to match.
    """
    digest = revised.code.digest
    carried = {run: later_code(run).carried_to for run in runs if run.record.spec.method.name == revised.method.name}

    def belongs_to_other_code(run: Run) -> bool:
        if run.record.format == 1 and run.record.code and not (carried[run] or code_record(run)):
            return not revised.trained(run.record)
        return any(other != digest and not changed for other, changed in carried[run].items())

    taken = {run.record.spec.method.revision for run in carried if belongs_to_other_code(run)}
    standing = {}
    for run, carried_to in carried.items():
        if digest == run.record.code or digest in carried_to:
            standing[run] = carried_to.get(digest, [])
        elif run.record.spec.method.revision not in taken and revised.may_have_trained(run):
            standing[run] = []
    # What holds for one seed holds for the others of the same code, which may have no copy yet.
    seeds = {(run.record.group, run.record.code): changed for run, changed in standing.items() if run.record.code}
    return {run: seeds[key] for run in carried if (key := (run.record.group, run.record.code)) in seeds} | standing


def is_of_this_row(spec: RunSpec, run: Run) -> bool:
    """Says whether the run differs from the spec in nothing but its seed and its code, its earlier stage's too."""
    record = run.record
    if record.slot != spec.slot:
        return False
    as_stored = replace(spec, stored_revision=record.spec.method.revision, earlier_group=record.spec.earlier_group)
    return record.group == as_stored.group


def stored_revision(spec: RunSpec, standing: Iterable[Run]) -> int | str | None:
    """Gives the revision under which most of this row's finished runs are stored, if that is not the present one."""
    finished: Counter[int | str] = Counter()
    for run in standing:
        if is_of_this_row(spec, run):
            finished[run.record.spec.method.revision] += (run.folder / "result.json").exists()
    revision = max(finished, key=finished.__getitem__, default=spec.method.revision)
    return None if revision == spec.method.revision else revision


def note_present_code(workspace: Workspace) -> None:
    """Writes into each run of a loaded method how it stands to the present code, so that a report needs no plugin."""
    loaded = [REVISED[method] for method in Method.known.values() if method in REVISED]
    runs = workspace.runs() if loaded else []
    for revised in loaded:
        standing = standing_for(revised, runs)
        for run, changed in standing.items():
            if revised.code.digest != run.record.code:
                note_carried(run, revised.code.digest, changed)
            else:
                note_edited(run, [])
        for run in runs if revised.is_pinned else ():
            stored = run.record.spec.method
            is_of_this_revision = (stored.name, stored.revision) == (revised.method.name, revised.method.revision)
            if is_of_this_revision and run not in standing and (run.code_folder.exists() or later_code(run).carried_to):
                note_edited(run, edited_files(revised, run))


def edited_files(revised: Revised, run: Run) -> list[str]:
    """Names what changed since a run that does not stand for the present code, even if its copy cannot tell."""
    return revised.changed_files(run) or ["code that its copy does not hold"]


def where_in_users_code(error: BaseException) -> str:
    """Names the last line of a plugin that led to the error, in a form that can go before its message."""
    users_files = {str(file) for revised in REVISED.values() for file in revised.modules.by_file}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in users_files:
            return f"{frame.filename}, line {frame.lineno}: "
    return ""


def _differing(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A file that was only renamed is not named, unless nothing else differs."""
    names = [name for name in sorted({*then, *now}) if then.get(name) != now.get(name)]
    moved = set(then.values()) & set(now.values())
    return [name for name in names if now.get(name, then.get(name)) not in moved] or names


def _lineage(method: type[Method]) -> list[type[Method]]:
    return [kind for kind in method.__mro__ if issubclass(kind, Method)]


def _is_pinned(method: type[Method]) -> bool:
    return REVISED[method].is_pinned if method in REVISED else "revision" in vars(method)


def _in_format_1(method: type[Method]) -> int | str:
    if _is_pinned(method):
        return method.revision
    inherited = _in_format_1(_lineage(method)[1])
    revised = REVISED.get(method)
    if revised is None or revised.homes[method] is not revised.modules.entry.namespace:
        return inherited
    return earlier_code.revision_in_format_1(revised.modules.entry.file, inherited)
