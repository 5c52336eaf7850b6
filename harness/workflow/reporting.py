"""The one place that builds a report, so that every command writes the same one."""

import errno
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from harness.base.console import say
from harness.planning.catalog import Catalog
from harness.planning.plugins import load_plugins
from harness.planning.revisions import note_present_code
from harness.spec.published import Published, doubts, read_published
from harness.verdicts.judging import TOLERANCE
from harness.workspace.published import save_published
from harness.workspace.requests import all_requests
from harness.workspace.shown import note_what_tables_omit
from harness.workspace.store import Workspace
lazy from harness.scores.versions import StoredScores
lazy from reports.gather import gather
lazy from reports.pages import Report
lazy from reports.render.anonymous import Scrubber
lazy from reports.render.site import Site

SuppliedFiles = dict[Path, list[Published]]


@dataclass(frozen=True)
class Reporter:
    workspace: Workspace
    plugins: Sequence[Path] = ()
    tolerance: float = TOLERANCE

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.plugins)

    def read_supplied(self, files: Sequence[Path]) -> SuppliedFiles:
        """Reads a user's files of published numbers, and warns of any number that may be a mistake."""
        if not files:
            return {}
        stored = {request.artifact.id: request.artifact for request in all_requests(self.workspace)}
        artifacts = stored | self.catalog.artifacts
        supplied = {file: read_published(file, artifacts) for file in files}
        for file, numbers in supplied.items():
            for doubt in doubts(numbers, artifacts):
                say(f"Warning: {file}: {doubt}")
        return supplied

    def keep_supplied(self, supplied: SuppliedFiles) -> None:
        for file, numbers in supplied.items():
            self.workspace.create()
            save_published(self.workspace, file, numbers)

    def scores(self) -> StoredScores:
        return StoredScores(self.workspace, self.catalog.papers.values(), self.catalog.published())

    def report(self) -> Report:
        scores = self.scores()
        note_what_tables_omit(self.workspace, [stored.run for stored in scores.runs], scores.requests)
        return gather(scores, self.tolerance, self.plugins)

    def anonymous_report(self) -> Report:
        """It lacks the commands and reasons, which name local paths."""
        return replace(self, workspace=Workspace(self.workspace.root, Scrubber())).report()

    def render(self) -> tuple[Report, Path]:
        """Writes the report's pages, into a temporary folder if the workspace is read-only. Gives its index too."""
        try:
            self.workspace.create()
            with self.workspace.lock("report"):
                load_plugins(self.plugins)
                note_present_code(self.workspace)
                report = self.report()
                return report, Site(report, self.workspace.reports).write()
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS) or not self.workspace.exists:
                raise
        report = self.report()
        return report, Site(report, Path(tempfile.mkdtemp(prefix="harness-report-"))).write()
