"""No command doubles, replaces or silently loses evidence."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from harness import Imported, InputError, Row, Table, columns
from harness.bench.stand_ins import features_like
from harness.execution.scored_only import check_imported
from harness.planning.jobs import Target
from harness.planning.resolve import Choices, Resolver
from harness.workspace.store import Workspace
from tests.filled import cells_of, filled, text_of
from tests.helpers import states
from tests.sharing.damage import edit_json, reported, set_rank_1


def collapse(run):
    for name in ("result.json", "seal.json", "features.npz", "weights.safetensors"):
        (run.folder / name).unlink()
    run.note(state="collapsed", reason="It learnt nothing.")


def test_merge_refuses_an_edited_score_and_takes_the_rest(other, workspace, harness):
    run = other.runs()[0]
    set_rank_1(run)
    done = harness("merge", other.root)
    assert done.code == 1
    assert "7 copied, 0 already here, 0 still running, 1 refused" in done.out
    assert f"{run.id} was refused." in done.err
    assert "is stored as 99.000" in done.err
    assert workspace.run(run.id).result() is None


def test_a_run_with_no_features_is_taken_only_on_trust(other, workspace, harness):
    run = other.runs()[0]
    for name in ("features.npz", "seal.json"):
        (run.folder / name).unlink()
    assert "features.npz is missing" in harness("merge", other.root).err
    assert "1 copied" in harness("merge", other.root, "--trust").out


def test_merge_refuses_a_request_that_was_edited_or_leads_out_of_the_workspace(other, workspace, harness):
    (file,) = other.root.glob("requests/*.json")
    edit_json(file, lambda request: request["artifact"].update(title="Another"))
    assert "was changed or renamed" in harness("merge", other.root).err
    edit_json(file, lambda request: request.update(drawing="../../elsewhere"))
    assert "names a place outside the workspace" in harness("merge", other.root).err
    assert list(workspace.root.glob("requests/*")) == []


@pytest.mark.parametrize("collapsed_here", [True, False])
def test_a_seed_that_collapsed_in_one_place_and_finished_in_the_other_is_kept_twice(
    copied, other, harness, tmp_path, collapsed_here
):
    name = copied.runs()[0].id
    collapse((copied if collapsed_here else other).run(name))
    before = reported(copied)
    done = harness("merge", other.root)
    assert "1 kept beside yours" in done.out
    assert reported(copied) == before
    (kept,) = copied.run(name).other_trainings()
    assert kept.status().state == ("finished" if collapsed_here else "collapsed")
    assert "is another training of" in done.err
    assert "is another training of" in text_of(copied.reports / "index.html")
    assert " collapsed" in harness("report", "--check").out
    assert "kept beside" not in harness("merge", other.root).out

    harness("bundle", "tiny", "both.zip")
    assert "is another training of" in harness("merge", "both.zip", "--workspace", "new").err
    assert len(Workspace(tmp_path / "new").run(name).other_trainings()) == 1


def test_a_column_that_was_added_there_is_shown_here(made, copied, other, harness):
    harness("run", "more/table1", "--seeds", 2, *made.training, "--workspace", other.root)
    assert "8 mended" in harness("merge", other.root).out
    assert cells_of(copied, artifact="more/table1") == cells_of(other, artifact="more/table1")
    assert {cell["state"] for cell in cells_of(copied, artifact="more/table1")} == {"finished"}
    assert harness("verify").code == 0


def test_a_run_that_has_not_started_is_taken_without_a_copy_of_its_code(other, workspace, harness):
    run = other.runs()[0]
    shutil.rmtree(run.code_folder)
    for file in set(run.folder.iterdir()) - {run.folder / "spec.json"}:
        file.unlink()
    assert "8 copied" in harness("merge", other.root).out
    assert f"Not checked, for {run.id}: It is pending" in harness("verify").out


def test_a_run_that_is_still_training_there_is_unfinished_here(other, workspace, harness):
    run = other.runs()[0]
    (run.folder / "result.json").unlink()
    run.note(state="running")
    with run.lock():
        assert "1 still running" in harness("merge", other.root).out
    assert sorted(states(workspace)) == ["finished"] * 7 + ["pending"]
    assert "lost" not in harness("report", "--check").out


@pytest.mark.parametrize("spoil", [lambda file: file.write_bytes(file.read_bytes()[:999]), lambda file: file.unlink()])
def test_a_features_file_that_is_cut_off_or_gone_is_named_and_the_rest_is_scored(made, copied, harness, spoil):
    run, *rest = copied.runs()
    spoil(run.features_file)
    command = ("run", "more/table1", "--seeds", 2, *made.training)
    done = harness(*command)
    assert done.code == 0
    assert f"runs/{run.id}/features.npz is " in done.err
    assert all("across-reranked" in other.result().scores for other in rest)

    (run.folder / "result.json").unlink()  # as the warning says
    harness(*command)
    assert "across-reranked" in run.result().scores
    assert harness("verify").code == 0


def test_check_fails_when_every_run_is_gone_or_nothing_was_judged(workspace, harness):
    workspace.create()
    done = harness("report", "--check")
    assert done.code == 1
    assert "Nothing was judged" in done.out
    filled(workspace, "ssrl/table4", seeds=1)
    shutil.rmtree(workspace.root / "runs")
    done = harness("report", "--check")
    assert done.code == 1
    assert done.out.count(" lost\n") == 3


def test_runs_whose_requests_are_gone_are_counted_and_come_back(made, copied, harness):
    before = reported(copied)
    shutil.rmtree(copied.root / "requests")
    for command in ("report", "status"):
        assert "8 finished runs are in no table" in harness(command).err
    assert "8 finished runs are in no table" in text_of(copied.reports / "index.html")
    assert "8 finished runs in no table" in harness("report", "--check").out
    assert harness("verify").out.count("It is in no table") == 8
    harness("run", "tiny/table1", "--seeds", 2, *made.training)
    assert reported(copied) == before


def test_deleting_needs_the_whole_id(workspace, cli):
    (job,) = filled(workspace, "ssrl/table4", seeds=1)
    spec = next(iter(job.first_specs().values()))
    for seed in (1, 10):
        workspace.run(replace(spec, seed=seed).id).create(replace(spec, seed=seed), "a run", "")
    assert cli("clean", f"{spec.group}-s1", "--yes").code == 0
    for name in (f"{spec.group}-s1", ""):
        done = cli("clean", name, "--yes")
        assert done.code == 2
        assert "needs a whole id" in done.err
    assert len(workspace.runs()) == 4


def check_files(sources, dataset, *files):
    row = Row("Theirs", Imported(dataset, files))
    table = Table(
        id="mine/table1", title="", rows=(row,), columns=columns(dataset, "all" if dataset == "sysu" else "v2i")
    )
    (job,) = Resolver(Choices(profile="demo"), sources).jobs([Target.of(table)])
    check_imported((spec for *_, spec in job.runs()), sources)


def test_one_array_is_one_seed_however_it_was_saved(generated, tmp_path):
    dataset = generated.dataset("sysu")
    paths = np.array([shot.path for shot in dataset.shots])
    vectors = features_like(dataset, 32)
    np.savez(tmp_path / "plain.npz", paths=paths, features=vectors)
    np.savez(tmp_path / "near.npz", paths=paths, features=vectors + 0.05 * features_like(dataset, 32, seed=1))
    np.savez_compressed(tmp_path / "compressed.npz", paths=paths, features=vectors)
    np.savez(tmp_path / "reworked.npz", paths=paths[::-1], features=(3 * vectors[::-1]).astype(np.float16))
    savemat(tmp_path / "matlab.mat", {"paths": paths, "features": vectors})
    check_files(generated, "sysu", tmp_path / "plain.npz", tmp_path / "near.npz")
    for name in ("compressed.npz", "reworked.npz", "matlab.mat"):
        with pytest.raises(InputError, match=f"plain.npz and .*{name} hold the same features"):
            check_files(generated, "sysu", tmp_path / "plain.npz", tmp_path / name)


@pytest.mark.parametrize("form", ["paths", "labels"])
def test_one_file_is_one_trial(generated, tmp_path, form):
    dataset = generated.dataset("regdb")
    vectors = features_like(dataset, 32)
    arrays = {"paths": [shot.path for shot in dataset.shots], "features": vectors}
    if form == "labels":
        arrays = {}
        for modality, shots in dataset.by_modality(dataset.split(1).test).items():
            identities = np.unique([dataset.shots[index].person for index in shots], return_inverse=True)[1]
            arrays |= {f"{modality}_features": vectors[shots], f"{modality}_identities": identities}
    for trial in dataset.splits:
        np.savez(tmp_path / f"{trial}.npz", **arrays)
    with pytest.raises(InputError, match="hold the same features"):
        check_files(generated, "regdb", tmp_path / "{trial}.npz")
