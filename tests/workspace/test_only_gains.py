"""No command mixes up, hides or loses a result. The runs are made up."""

import json
import shutil
import tempfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from harness.bench.stand_ins import finish_with
from harness.data.sources import Sources
from harness.methods.hiw import HIW
from harness.planning.plan import make_plan
from harness.planning.resolve import Choices, Resolver
from harness.scores.versions import StoredScores
from harness.workspace.clean import removable, remove
from harness.workspace.merge import merge
from harness.workspace.requests import save_request
from harness.workspace.store import Workspace
from reports.gather import gather
from tests.filled import cells_of, filled, matching, results_of, spoil
from tests.helpers import CATALOG, jobs_of


@dataclass(frozen=True)
class MadeUp(Sources):
    data: str = "a"

    def fingerprint(self, name):
        return self.data


def score_of(run_id):
    return 50 + zlib.crc32(run_id.encode()) % 4000 / 100


def run(workspace, target="hiw/table3", *, row="", seeds=1, stop_after=None, data="a", masks="supplied-a", code=1):
    """Stores what the command `run` would, and returns the ids of the runs that it finished."""
    sources = MadeUp(workspace.cache, data=data)
    with patch("harness.planning.inputs.mask_source", lambda *_: masks), patch.object(HIW, "revision", code):
        jobs = Resolver(Choices(row=row, seeds=seeds), sources).jobs(CATALOG.select([target]))
        workspace.create()
        with patch("harness.planning.plan.disk_bytes_for"):
            plan = make_plan(jobs, workspace, sources, "cpu")
        for planned in plan.runs:
            planned.run.create(planned.spec, planned.label, "")
        save_request(workspace, jobs[0].request())
        for planned in plan.to_train[:stop_after]:
            finish_with(planned.run, planned.spec, score_of(planned.spec.id), epochs=1)
        return [planned.spec.id for planned in plan.to_train[:stop_after]]


def shown(workspace):
    """Gives the Rank-1 of each run that a table shows. Checks that no page mixes inputs, and no two share a file."""
    pages = gather(StoredScores(workspace), 1.5).pages
    assert len({page.name for page in pages}) == len(pages)
    scores = {}
    for page in pages:
        for what in ("data", "masks", "code"):
            assert len({stored.spec.inputs[what] for stored in page.runs} - {""}) <= 1
        for cell in page.cells:
            scores |= {stored.id: stored.score(cell.column) for stored in cell.ours.runs}
    return scores


def clean(workspace, *names):
    remove(workspace, list(removable(workspace, names)))


class TwoWorkspaces(RuleBasedStateMachine):
    sites = st.sampled_from([0, 1])
    asked = st.sampled_from(
        [("hiw/table3", "Base"), ("hiw/table3", "Base+Shape"), ("hiw/table4", ""), ("hiw/table5", "")]
    )

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.workspaces = [Workspace(Path(self.folder.name, name)) for name in "ab"]
        self.inputs = [{}, {}]
        self.finished = [set(), set()]
        for workspace in self.workspaces:
            workspace.create()

    @rule(site=sites, asked=asked, seeds=st.integers(1, 2), stop_after=st.sampled_from([None, None, 0, 1]))
    def run_or_stop(self, site, asked, seeds, stop_after):
        target, row = asked
        finished = run(self.workspaces[site], target, row=row, seeds=seeds, stop_after=stop_after, **self.inputs[site])
        self.finished[site] |= set(finished)

    @rule(site=sites, what=st.sampled_from(["data", "masks", "code"]), version=st.integers(1, 3))
    def edit_an_input(self, site, what, version):
        self.inputs[site][what] = version if what == "code" else f"{what}-{version}"

    @rule(site=sites)
    def merge_the_other(self, site):
        merge(self.workspaces[site], self.workspaces[1 - site])
        self.finished[site] |= self.finished[1 - site]

    @rule(site=sites)
    def clean_without_names(self, site):
        clean(self.workspaces[site])

    @precondition(lambda self: self.finished[0])
    @rule(position=st.integers(0, 50))
    def clean_one_by_name(self, position):
        name = sorted(self.finished[0])[position % len(self.finished[0])]
        clean(self.workspaces[0], name)
        self.finished[0].remove(name)

    @invariant()
    def the_report_shows_every_finished_result_under_its_own_inputs(self):
        for workspace, finished in zip(self.workspaces, self.finished, strict=True):
            assert shown(workspace) == {name: pytest.approx(score_of(name)) for name in finished}

    def teardown(self):
        self.folder.cleanup()


TwoWorkspaces.TestCase.settings = settings(max_examples=25, stateful_step_count=20)
TestRandomCommandsLoseNothing = TwoWorkspaces.TestCase


def test_one_row_without_the_masks_hides_nothing_and_adds_no_page(workspace):
    finished = run(workspace)
    run(workspace, row="Base", masks="sam")
    assert sorted(shown(workspace)) == sorted(finished)
    assert [page.inputs for page in gather(StoredScores(workspace), 1.5).pages] == [""]


def test_two_sets_of_masks_stand_side_by_side_and_clean_keeps_both(workspace, cli):
    finished = run(workspace, masks="supplied-" + "a" * 16) + run(workspace, masks="supplied-" + "b" * 16)
    assert "Kept: 4 runs" in cli("clean", "--yes").out
    assert sorted(shown(workspace)) == sorted(finished)
    cli("report")
    index = (workspace.reports / "index.html").read_text()
    assert "latest: masks supplied-bbbbbb" in index
    assert "earlier: masks supplied-aaaaaa" in index

    earlier = [stored.id for stored in workspace.runs() if stored.record.spec.masks.endswith("a")]
    cli("clean", *earlier, "--yes")
    cli("report")
    assert len(list(workspace.reports.glob("paper-*-hiw-table3*.html"))) == 1


def test_a_later_untrained_request_from_a_merge_does_not_make_check_pass(workspace, tmp_path, cli):
    run(workspace, "ssrl/table3", seeds=3)
    assert cli("report", "--check").code == 1
    other = Workspace(tmp_path / "other")
    run(other, "ssrl/table3", data="b", stop_after=0)
    cli("merge", other.root, "--trust")
    assert cli("report", "--check").code == 1
    assert len(shown(workspace)) == 15


def test_a_row_taken_out_of_a_table_keeps_its_result(workspace):
    (job,) = filled(workspace, "ssrl/table4", seeds=1)
    (shorter,) = jobs_of(replace(job.artifact, rows=job.artifact.rows[::2], claims=()), seeds=1)
    save_request(workspace, shorter.request())
    assert [len(page.lines) for page in gather(StoredScores(workspace), 1.5).pages] == [2, 3]


def base_and_claim(workspace):
    results = results_of(workspace)
    cell = matching(results["cells"], artifact="ssrl/table3", row="Base")[0]
    claim = matching(results["claims"], claim="The dual branch helps")[0]
    return cell, claim


@pytest.mark.parametrize("seed", [1, 3])
@pytest.mark.parametrize(
    "lose",
    [
        shutil.rmtree,
        lambda folder: (folder / "state.json").write_text(""),
        lambda folder: (folder / "spec.json").write_text((folder / "spec.json").read_text().replace('"slot"', '"x"')),
    ],
    ids=["deleted", "empty state", "key missing from spec"],
)
def test_a_collapsed_seed_that_is_then_lost_still_withholds_the_verdict(workspace, cli, lose, seed):
    (job,) = filled(workspace, "ssrl/table3", seeds=4)
    spec = replace(job.first_specs()["Base"], seed=seed)
    spoil(workspace, spec, "collapsed")
    lose(workspace.run(spec.id).folder)
    cell, claim = base_and_claim(workspace)
    assert cell["verdict"] == "inconclusive"
    assert claim["verdict"] == "inconclusive"
    assert cell["evidence"] == "3 of 4 seeds, 1 run failed, collapsed or lost"
    assert " lost\n" in cli("report", "--check").out


def test_a_copy_of_a_runs_folder_is_ignored_with_a_warning(workspace, cli):
    (job,) = filled(workspace, "ssrl/table3")
    before = base_and_claim(workspace)
    folder = workspace.run(job.first_specs()["Base"].id).folder
    shutil.copytree(folder, folder.with_name(f"{folder.name} copy"))
    assert base_and_claim(workspace) == before
    for command in ("report", "status"):
        assert "copy is a copy of another run's folder" in cli(command).err


def test_a_score_that_is_not_a_number_is_named_and_the_rest_is_shown(workspace, cli):
    (job,) = filled(workspace, "ssrl/table3")
    file = workspace.run(job.first_specs()["Base"].id).folder / "result.json"
    stored = json.loads(file.read_text())
    stored["scores"]["all"]["rank1"] = float("nan")
    file.write_text(json.dumps(stored))
    done = cli("report")
    assert done.code == 0
    assert f"{file.parent.name}/result.json is damaged" in done.err
    assert "scores[...].rank1" in (workspace.reports / "index.html").read_text()
    base, _ = base_and_claim(workspace)
    assert base["verdict"] == "inconclusive"
    assert len(shown(workspace)) == 14


def test_a_request_that_is_cut_short_is_named_and_nothing_is_deleted(workspace, cli):
    run(workspace, "hiw/table4")
    run(workspace, "hiw/table4", data="b")
    newest = max((workspace.root / "requests").iterdir(), key=lambda file: json.loads(file.read_text())["given"])
    newest.write_text(newest.read_text()[:200])
    checked = cli("report", "--check")
    assert checked.code == 1
    assert newest.name in checked.out
    cleaned = cli("clean", "--yes")
    assert cleaned.code == 2
    assert newest.name in cleaned.err
    assert len(workspace.runs()) == 6


def test_two_files_of_published_numbers_with_one_name_are_both_kept(workspace, cli, tmp_path):
    def supply(**rows):
        words = []
        for folder, row in rows.items():
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / "journal.csv").write_text(f"table,row,dataset,protocol,metric,value\n{row}\n")
            words += ["--published", f"{folder}/journal.csv"]
        return cli("report", *words)

    def supplied_rows():
        return {cell["row"] for cell in cells_of(workspace, source="journal.csv")}

    supply(a="hiw/table1,RCC,regdb,v2i,rank1,90", b="hiw/table1,MIP,regdb,v2i,rank1,91")
    assert supplied_rows() == {"RCC", "MIP"}
    supply(a="hiw/table1,CSDN,regdb,v2i,rank1,90")
    assert supplied_rows() == {"CSDN", "MIP"}
    done = supply(a="ssrl/table6,Base,,,gmacs,1e999")
    assert done.code == 2
    assert "'1e999' is not a number" in done.err
    assert supplied_rows() == {"CSDN", "MIP"}
