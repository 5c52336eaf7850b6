"""`report --check`, which counts as the index does."""

from collections.abc import Iterator

from harness.base.console import plural
from harness.scores.versions import Version
from harness.verdicts.claims import FAILED
from harness.verdicts.numbers import MISSED
from harness.workspace.records import TROUBLED
from harness.workspace.shown import in_no_table
from reports.answers import Answer, answers, describe_control
from reports.cells import Cell
from reports.pages import Page, Report


def check(report: Report) -> tuple[list[str], str]:
    """Lists what fails, and says what was judged."""
    every_answer = [*answers(report, section).values() for section in report.sections]
    failures = [
        f"{_place(cell.version)}: the set-up is in doubt: {describe_control(cell)}"
        for cell in report.controls
        if cell.verdict == "missed"
    ]
    for answer in every_answer:
        for cell in _missed_numbers(answer):
            number = f"{cell.row.label}, {cell.column.heading}, {cell.column.title}"
            failures.append(f"{_place(cell.version)}: {number} is {cell.verdict} ({cell.gap_text})")
    claims = [claim for answer in every_answer for claim in answer.claims if claim.verdict not in (None, "not run")]
    for claim in claims:
        if claim.verdict in FAILED and not claim.judged.is_against_its_own_numbers:
            failures.append(f"{_place(claim.version)}: {claim.verdict}: {claim.text}")
    for page in report.pages:
        failures += [f"{_place(page.version)}: {trouble}" for trouble in _troubled_runs(page)]
    for path in report.workspace.problems:
        if path.parent.name in ("requests", "published", "papers"):
            failures.append(f"{path.parent.name}/{path.name} is damaged")
    if strays := in_no_table([stored.run for stored in report.runs], report.requests):
        failures.append(f"{plural(len(strays), 'finished run')} in no table, as requests/ is incomplete")

    numbers = [cell for answer in every_answer for cell in answer.numbers if cell.verdict]
    if not (numbers or claims or failures):
        failures.append("Nothing was judged. Only finished runs of a paper's own recipe and data get verdicts")
    of_others = sum(cell.row.role != "own" for cell in numbers)
    judged = plural(len(numbers) - of_others, "number")
    if of_others:
        judged += f", {of_others} of controls"
    return failures, f"{judged} and {plural(len(claims), 'claim')} judged: {plural(len(failures), 'failure')}."


def _missed_numbers(answer: Answer) -> list[Cell]:
    """A number that is set against two protocols fails only if it does under both."""
    excused = {
        (cell.published_column, cell.ours.group) for cell in answer.under_second_protocol if cell.verdict not in MISSED
    }
    return [cell for cell in answer.numbers if cell.verdict in MISSED and (cell.column, cell.ours.group) not in excused]


def _troubled_runs(page: Page) -> Iterator[str]:
    for run in page.runs:
        may_collapse = page.artifact.kind == "readings"
        is_expected = run.state == "collapsed" and may_collapse
        if not may_collapse and any(other.result() is None for other in run.run.other_trainings()):
            yield f"{run.label} collapsed in a workspace that was merged"
        if run.state in TROUBLED and not is_expected:
            yield f"{run.label} {run.state}"
    yield from (f"{name} lost" for name in page.version.missing)


def _place(version: Version) -> str:
    request = version.request
    return f"{request.artifact.id} ({', '.join(filter(None, [request.setting.title, version.inputs]))})"
