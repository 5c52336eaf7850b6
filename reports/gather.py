"""Builds a report's pages from a workspace's scores, and the verdicts on them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import paper_tables
from harness.scores.versions import StoredScores, Version
from harness.spec.artifacts import Declared, Table
from harness.spec.setting import Setting
from harness.verdicts.judging import Verdicts, judge
from harness.workspace.records import SETTLED
from harness.workspace.requests import Arguments, Request
from reports.cells import Cell
from reports.claims import ShownClaim
from reports.pages import Line, Page, Report, Section, SetAside

TriedReadings = Mapping[tuple[str, str], set[str]]  # by artifact and row


def gather(scores: StoredScores, tolerance: float, plugins: Sequence[Path] = ()) -> Report:
    """The papers give the pages' order, and whatever of theirs the workspace lacks shows as not run."""
    stored = scores.versions()
    main = _main_setting(stored)
    set_aside = _set_aside(scores, main)
    papers = list(scores.papers.values())
    shown_papers = [paper for paper in papers if not (set_aside and paper in set_aside.papers)]
    declared = {artifact.id: artifact for paper in shown_papers for artifact in paper.listed}
    by_setting: dict[Setting, list[Version]] = defaultdict(list)
    for version in stored:
        setting = version.request.setting
        needs_no_data = setting.is_reproduction and not version.request.artifact.datasets
        by_setting[main if needs_no_data else setting].append(version)
    requested = set(by_setting)

    asked_for = {version.request.artifact.id for version in by_setting[main]}
    unasked = [artifact for artifact in declared.values() if artifact.id not in asked_for]
    by_setting[main] += map(scores.version, _requests_for(unasked, main, scores.requests, plugins))

    def rank(setting: Setting) -> tuple[object, ...]:
        return setting not in requested, setting != main, not setting.is_reproduction, setting.title

    positions = {name: position for position, name in enumerate(declared)}
    settings = sorted(by_setting, key=rank)
    for versions in by_setting.values():
        versions.sort(key=lambda version: positions.get(version.request.artifact.id, len(positions)))
    pages = _pages([*by_setting[setting] for setting in settings], tolerance)
    sections = [
        Section(setting, [pages[version] for version in by_setting[setting]], setting in requested)
        for setting in settings
        if by_setting[setting]
    ]
    return Report(sections, scores.runs, scores.requests, tolerance, papers, scores.workspace, set_aside)


def _set_aside(scores: StoredScores, main: Setting) -> SetAside | None:
    """Gives None for an empty workspace, and for one with any request or supplied number of a built-in paper."""
    built_in = {paper.id for paper in paper_tables.PAPERS}
    in_use = {request.artifact.paper for request in scores.requests}
    in_use |= {number.artifact.partition("/")[0] for number in scores.supplied}
    papers = [paper for paper in scores.papers.values() if paper.id in built_in and paper.listed]
    if not scores.requests or in_use & built_in or not papers:
        return None
    headlines = [table for paper in papers for table in paper.headline if isinstance(table, Table)]
    request = next(_requests_for(headlines, main, scores.requests, ()))
    return SetAside(papers, request.whole_command("headline", plugin=""))


def _main_setting(versions: Sequence[Version]) -> Setting:
    """Its section holds the answer. That also takes what is not run, and what needs no data and so has no precision."""
    requests = [version.request for version in versions]
    counts = Counter(r.setting for r in requests if r.setting.is_reproduction and r.artifact.datasets)
    return max(counts, key=lambda setting: (not setting.reading, counts[setting]), default=Setting())


def _requests_for(
    artifacts: Sequence[Declared], main: Setting, earlier: Sequence[Request], plugins: Sequence[Path]
) -> Iterator[Request]:
    """Makes up the requests that would run them: under the paper profile, on the inputs that were last used here."""
    last: Arguments = {"data-root": ("DIR",)}
    for request in earlier:
        is_on_real_data = "data-root" in request.arguments and request.arguments["profile"] != ("demo",)
        if is_on_real_data and request.setting.weights == main.weights:
            last = request.arguments
    inputs = {name: last[name] for name in ("data-root", "masks", "weights") if name in last}
    plugin = {"plugin": tuple(map(str, plugins)) or last.get("plugin", ())}
    precision = {} if main.precision == "mixed" else {"precision": (main.precision,)}
    for artifact in artifacts:
        arguments = inputs | plugin | precision if artifact.datasets else plugin
        yield Request(replace(main, reading=""), artifact, arguments={"profile": ("paper",), **arguments})


def _pages(versions: Sequence[Version], tolerance: float) -> dict[Version, Page]:
    tried: dict[tuple[str, str], set[str]] = defaultdict(set)
    for version in versions:
        request = version.request
        for (_, label), trials in version.groups.items():
            has_a_result = any(run.state in SETTLED for group in trials for run in group.runs)
            if has_a_result and request.setting.is_reproduction:
                tried[request.artifact.id, label].add(request.setting.reading)
    verdicts = judge([version.measured for version in versions], tolerance)
    return {version: _page(version, judged, tried) for version, judged in zip(versions, verdicts, strict=True)}


def _page(version: Version, verdicts: Verdicts, tried: TriedReadings) -> Page:
    artifact, measured = version.request.artifact, version.measured
    lines = []
    if isinstance(artifact, Table):
        for row in (*artifact.rows, *measured.supplied_rows):
            readings = [reading.name for reading in version.request.readings.get(row.label, ())]
            untried = [name for name in readings if name not in tried[artifact.id, row.label]]
            measurements = [measured.cells[row.label, column] for column in artifact.columns]
            lines.append(Line(row, [Cell(version, ours, verdicts.numbers[ours], untried) for ours in measurements]))
    claims = [ShownClaim(version, judged) for judged in verdicts.claims]
    return Page(version, lines, claims, is_open=bool(verdicts.next_repeats))
