"""What the pages say of a cell, a run and a workspace, and how a table behaves in a browser."""

import html
import re
import shutil
from dataclasses import replace

import pytest

from ablations.ssrl import TABLE_3
from harness import SSRL, Row, Table, columns
from harness.bench.stand_ins import fill
from harness.workspace.store import Workspace
from reports.render.exports import grids
from reports.render.layout import Layout
from reports.render.site import OneFile, Site
from tests.filled import AWKWARD, filled, made_up, report_of, results_of, spoil, with_awkward_names
from tests.helpers import jobs_for, jobs_of

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# It is one script, because each call to the browser is slow.
LOOK = """async () => {
    const isOnTop = element => {
        const box = element.getBoundingClientRect();
        return [0.1, 0.3, 0.5, 0.7, 0.9].every(share =>
            element.contains(document.elementFromPoint(box.left + box.width / 2, box.top + box.height * share)));
    };
    const drawn = () => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
    const table = document.querySelector('.results'), rows = [...table.tBodies[0].rows], last = rows.at(-1), seen = {};
    for (const row of [rows[0], last]) {
        const cell = row.querySelector('td > button');
        cell.scrollIntoView({block: 'nearest'});
        cell.click();
        await drawn();
        const panel = document.querySelector(':popover-open'), close = panel.querySelector('.close');
        seen[`row ${row.rowIndex}: its panel is on top`] = isOnTop(panel) && isOnTop(close);
        seen[`row ${row.rowIndex}: its cell is in view`] = isOnTop(cell);
        close.click();
        seen[`row ${row.rowIndex}: its panel closes`] = !document.querySelector(':popover-open');
    }
    last.lastElementChild.scrollIntoView({block: 'center', inline: 'end'});
    scrollBy(0, 150);
    await drawn();
    seen['the top of the table has gone'] = table.getBoundingClientRect().top < 0;
    seen['the protocol is in view'] = isOnTop(table.tHead.rows[0].lastElementChild.firstElementChild);
    seen['the metric is in view'] = isOnTop(table.tHead.rows[1].lastElementChild);
    seen['the label is in view'] = isOnTop(last.firstElementChild);
    scrollTo(0, 0);
    return seen;
}"""


@pytest.fixture(scope="module", autouse=True)
def without_syncing():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("os.fsync", lambda file: None)
        yield


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("pages") / "workspace")
    filled(workspace, "ssrl/table3", "hiw/table2", "rivals/control-llcm", seeds=2)
    fill(workspace, jobs_for("hiw/table3"), made_up)
    return report_of(workspace)


def page_of(report, artifact):
    return next(page for page in report.pages if page.artifact.id == artifact)


def rendered(report, name, kind=Site):
    """Renders one artifact's page, the index or the list of runs. It draws no chart."""
    site = Site(report, report.workspace.reports)
    if kind is OneFile:
        site = OneFile(report, report.workspace.reports, with_people=False)
        site.chart = lambda chart: ""
    if "/" in name:
        return site.render("artifact", name, page=page_of(report, name))
    return site.render(name, name)


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def cell_in(markup, title):
    """Gives a cell's button, and the panel that it opens."""
    (cell,) = (cell for cell in re.findall(r"<td>(.*?)</td>", markup, re.S) if f"<h3>{title}" in cell)
    button, panel = cell.split("</button>", 1)
    return button, panel


def test_a_cell_and_its_panel_show_both_ends_the_tolerance_and_the_rule(report):
    markup = rendered(report, "ssrl/table3")
    button, panel = cell_in(markup, "Base: Rank-1,")
    cell = page_of(report, "ssrl/table3").cells[0]
    assert words(button) == "58.80 58.69 ✓ 59.39"
    assert f"Last epoch 58.80 ± 0.14 (2 seeds), interval {cell.interval_text} " in words(panel)
    assert f"Best epoch 59.39, interval {cell.best_interval_text} " in words(panel)
    assert "Tolerance ± 1.5, so 57.19 to 60.19 Verdict" in words(panel)
    assert 'href="rules.html#rules-numbers"' in panel
    assert 'href="rules.html#rules-claims"' in markup
    assert "the table uses the last" not in words(markup)
    assert 'href="#rules-numbers"' in cell_in(rendered(report, "ssrl/table3", OneFile), "Base: Rank-1,")[1]


def test_a_number_near_100_shows_its_own_tolerance(report):
    cell = next(cell for cell in page_of(report, "hiw/table2").cells if cell.published_text == "99.67")
    _, panel = cell_in(rendered(report, "hiw/table2"), "HIW-Net: Rank-20, SYSU-MM01, all search<")
    assert cell.judged.tolerance < 1
    assert f"to {99.67 + cell.judged.tolerance:.2f} (narrowed from 1.5" in words(panel)


def test_a_control_is_passed_or_missed_by_its_own_rule(report):
    _, panel = cell_in(rendered(report, "rivals/control-llcm"), "DNS: Rank-1,")
    assert "Verdict ✗ missed" in words(panel)
    assert "rules.html#rules-controls" in panel


def test_an_adjusted_mean_says_so_and_gives_the_plain_one(report):
    cell = page_of(report, "hiw/table3").lines[1].cells[0]
    button, panel = cell_in(rendered(report, "hiw/table3"), "Base+TPFI: Rank-1,")
    assert cell.mean > cell.ours.mean + 1
    assert words(button).startswith(f"{cell.mean:.2f}")
    assert "Adjusted to all 10 trials" in words(panel)
    assert f"The plain mean of its 2 runs is {cell.ours.mean:.2f}." in words(panel)


def test_a_number_that_was_not_tested_has_that_mark_and_a_cost_has_no_range(report):
    page = page_of(report, "ssrl/table3")
    first, second, *others = page.lines[0].cells
    untested = replace(first, judged=first.judged.closed_as("not tested"))
    as_a_cost = replace(second, judged=type(second.judged)(verdict="reproduced"))
    page = replace(page, lines=[replace(page.lines[0], cells=[untested, as_a_cost, *others])])
    markup = Site(report, report.workspace.reports).render("artifact", "", page=page)
    assert 'aria-label="not tested"' in cell_in(markup, "Base: Rank-1,")[0]
    assert "Tolerance 1% of the published count" in words(cell_in(markup, "Base: Rank-10,")[1])


def test_only_a_reproduction_shows_the_best_epoch_in_cells_and_text(report, workspace):
    (grid,) = grids(page_of(report, "ssrl/table3"))
    assert [line[1] for line in grid.lines[:4]] == ["ours (2 seeds)", "best epoch", "published", "gap"]
    assert grid.lines[1][2] == "59.39"

    filled(workspace, "ssrl/table3", seeds=1, profile="quick")
    quick = report_of(workspace)
    assert 'class="best"' not in rendered(quick, "ssrl/table3")
    assert "best epoch" not in [line[1] for line in grids(page_of(quick, "ssrl/table3"))[0].lines]


def test_each_quoted_cell_opens_with_its_own_source(report):
    page, markup = page_of(report, "hiw/table2"), rendered(report, "hiw/table2")
    quoted = [cell for cell in page.cells if cell.row.label == "MSCMNet" and cell.published]
    assert len({cell.published.source for cell in quoted}) > 1
    for cell in quoted:
        button, panel = cell_in(markup, f"MSCMNet: {cell.column.title}, {cell.column.heading}<")
        assert re.search(r'popovertarget="(.*?)"', button)[1] == re.search(r'id="(.*?)"', panel)[1]
        assert re.findall(r'href="(.*?)"', panel) == [cell.published.source]
        assert cell.published.note in words(panel)


def test_the_notes_name_the_untried_readings_once(report):
    page = page_of(report, "ssrl/table3")
    assert len({tuple(cell.readings_to_try) for cell in page.cells if cell.readings_to_try}) > 1
    (note,) = (note for note in Layout(page).caveats if "untried" in note)
    assert all(note.count(f" {name}") for cell in page.cells for name in cell.readings_to_try)


def test_a_rival_is_not_published_only_where_a_known_table_prints_a_dash(report, workspace):
    def lacking(report, artifact, label):
        cells = page_of(report, artifact).cells
        return {cell.published_text for cell in cells if cell.row.label == label and not cell.published}

    assert lacking(report, "ssrl/table1", "cmGAN") == {"not published"}
    assert lacking(report, "hiw/table2", "SGIEL") == {"not available"}
    assert lacking(report, "ssrl/table6", "DEEN") == {"not available"}
    assert "A dash: not published." in words(rendered(report, "ssrl/table1"))
    assert "n/a: not available" in words(rendered(report, "hiw/table2"))

    rows = (Row("Mine", SSRL(stripes=4)), Row("Theirs"))
    fill(workspace, jobs_of(Table(id="mine/table1", title="", columns=columns("sysu", "all"), rows=rows)), made_up)
    assert lacking(report_of(workspace), "mine/table1", "Theirs") == {"not available"}


def test_a_deleted_run_is_listed_and_counted_as_lost(workspace):
    (job,) = filled(workspace, "ssrl/table4", seeds=2)
    first, second, _ = job.first_specs().values()
    spoil(workspace, second, "finished")  # its folder is there, and its result is gone
    shutil.rmtree(workspace.run(first.id).folder)
    report = report_of(workspace)
    for name in ("index", "runs", "ssrl/table4"):
        assert "4 of 6 runs finished, 2 lost" in words(rendered(report, name))
    runs = rendered(report, "runs")
    assert f"ssrl/table4 {job.artifact.rows[0].label}, seed 0 lost It was asked for, and {first.id}" in words(runs)
    assert f"run-{first.id}.html" not in runs
    assert 'class="short"' in cell_in(rendered(report, "ssrl/table4"), f"{job.artifact.rows[0].label}: Rank-1,")[0]


@pytest.mark.parametrize("profile", ["paper", "demo"])
def test_a_workspace_of_a_users_own_tables_gives_ours_one_line(workspace, profile):
    assert len(report_of(workspace).pages) == 32
    fill(workspace, jobs_of(replace(TABLE_3, id="mine/table1"), seeds=1, profile=profile), made_up)
    report = report_of(workspace)
    index = words(rendered(report, "index"))
    assert [page.artifact.id for page in report.pages] == ["mine/table1"]
    assert report.question == "Your results"
    assert index.index("mine Table 1") < index.index("SSRL or HIW-Net has been run here")
    assert "This starts on them: python -m harness run headline --profile paper --data-root DIR" in index

    filled(workspace, "ssrl/table4", seeds=1)
    assert report_of(workspace).question == "Do SSRL and HIW-Net reproduce?"
    assert {"hiw/table1", "mine/table1"} <= {cell["artifact"] for cell in results_of(workspace)["cells"]}


def test_a_users_text_stays_text_in_panels_and_on_the_way_on(workspace):
    with_awkward_names(workspace)
    for run in workspace.runs()[::2]:
        spoil(workspace, run, "collapsed", AWKWARD[0])
    report = report_of(workspace)
    for name in ("index", "runs", "mine/table1"):
        markup = rendered(report, name)
        assert "<script>" not in markup
        assert AWKWARD[0] in words(markup)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_panel_is_readable_and_closes_and_headers_stay_in_view(report):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_content(rendered(report, "hiw/table2", OneFile))
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert [check for check, holds in page.evaluate(LOOK).items() if not holds] == [], width
