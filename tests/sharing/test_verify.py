"""`verify` names what is wrong, and says what it could not check."""

import json
import random
import shutil
import warnings

import numpy as np
import pytest
from msgspec.structs import replace

from harness.bench.stand_ins import features_like, index_like
from harness.evaluation.keyed import answer_key, keyed_scorer
from harness.evaluation.rescoring import score_fault
from harness.evaluation.scoring import Features, all_scorers
from harness.workspace.checksums import read_weights, write_weights
from harness.workspace.faults import edited_requests, faults_in_files
from harness.workspace.seal import write_seal
from harness.workspace.store import Workspace
from tests.helpers import PROJECT
from tests.sharing.damage import contents, edit_features, edit_json, reported, rezipped, set_rank_1


def test_a_whole_workspace_passes_with_no_data_and_no_plugin(copied, harness):
    done = harness("verify")
    assert done.code == 0
    assert "8 runs: 8 scored again and agreed, 0 also embedded again, 0 failed." in done.out
    assert "Not checked, for 8 runs: The data that it names are not at hand" in done.out
    assert "cannot prove" in done.out


def test_a_target_or_a_run_narrows_it_and_an_unknown_one_is_refused(copied, harness):
    first, second, *_ = copied.runs()
    set_rank_1(second)
    assert harness("verify", first.id).code == 0
    assert harness("verify", second.id).code == 1
    assert "8 runs: 7 scored again" in harness("verify", "tiny/table1").out
    assert "Did you mean 'tiny/table1'?" in harness("verify", "tiny/tabel1").err
    assert "neither a bundle nor a workspace" in harness("verify", "absent.zip").err


def test_a_score_that_is_edited_everywhere_and_sealed_again_is_found_from_the_features(copied, harness):
    run = copied.runs()[0]
    true = run.result().scores["across"].rank1
    set_rank_1(run)
    edit_json(run.folder / "history.json", lambda history: history[-1]["scores"]["across"].update(rank1=99.0))
    edit_json(run.folder / "result.json", lambda result: result["best_on_test"]["across"].update(rank1=99.0))
    write_seal(run, run.result().scores)
    done = harness("verify")
    assert done.code == 1
    assert f"Rank-1 under across is stored as 99.000, and its features give {true:.3f}." in done.out
    assert done.out.count("Failed: ") == 1


def test_a_score_that_no_table_shows_is_left_to_its_seal_unless_asked(made, copied, harness):
    harness("run", "more/table1", "--seeds", 2, *made.training)
    for file in copied.root.glob("requests/*.json"):
        if "more/table1" in file.read_text():
            file.unlink()
    assert "no table shows agree with their seal" in harness("verify").out
    run = copied.runs()[0]
    edit_json(run.folder / "result.json", lambda result: result["scores"]["across-reranked"].update(map=99.0))
    assert "result.json was changed after the run finished, under across-reranked" in harness("verify").out
    write_seal(run, run.result().scores)
    assert harness("verify").code == 0
    assert "mAP under across, re-ranked is stored as 99.000" in harness("verify", "--every-protocol").out


def test_with_the_data_it_finds_weights_that_did_not_give_the_features(made, copied, harness):
    assert "8 also embedded again, 0 failed" in harness("verify", *made.inputs).out
    runs = copied.runs()
    run = runs[0]
    other_seed = next(other for other in runs[1:] if other.record.group == run.record.group)
    write_weights(run.weights_file, read_weights(other_seed.weights_file)[0], read_weights(run.weights_file)[1])
    assert harness("verify").code == 0
    assert f"{run.id}: Its weights give other features" in harness("verify", *made.inputs).out


def test_with_the_data_it_finds_an_answer_key_that_is_not_theirs(made, copied, harness):
    run = copied.runs()[0]
    edit_json(run.folder / "answers.json", lambda key: key["protocols"]["across"]["queries"].reverse())
    assert harness("verify").code == 0
    assert f"{run.id}: answers.json is not the test set of the data." in harness("verify", *made.inputs).out


def test_one_training_under_two_seeds_is_found_even_if_it_is_sealed_again(copied, harness):
    runs = copied.runs()
    run = runs[0]
    twin = next(other for other in runs[1:] if other.record.group == run.record.group)
    for name in ("features.npz", "result.json", "people.json", "history.json"):
        shutil.copyfile(run.folder / name, twin.folder / name)
    write_seal(twin, twin.result().scores)
    assert f"{twin.id}: It has the features of {run.id}" in harness("verify").out


def test_runs_of_an_earlier_format_are_scored_with_the_data_and_said_to_be_unchecked_without(made, copied, harness):
    for run in copied.runs():
        (run.folder / "seal.json").unlink()
        (run.folder / "answers.json").unlink()
        edit_json(run.folder / "spec.json", lambda record: record.update(format=2))
    without = harness("verify")
    assert "scoring it again needs the data" in without.out
    assert "No score was verified." in without.out
    assert without.code == 1
    assert "8 scored again and agreed" in harness("verify", *made.inputs).out
    assert "needs its data" in harness("bundle", "tiny", "old.zip").err
    assert harness("bundle", "tiny", "old.zip", *made.inputs).code == 0
    assert "8 scored again and agreed" in harness("verify", "old.zip").out
    set_rank_1(run)
    assert f"{run.id}: result.json and history.json differ" in harness("verify").out


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3", "format-2-requests"])
def test_the_files_of_stored_workspaces_have_no_fault(name, workspace):
    shutil.unpack_archive(PROJECT / f"tests/workspaces/{name}.zip", workspace.root)
    assert [*faults_in_files(run) for run in workspace.runs()] == []
    assert edited_requests(workspace) == {}


def test_a_built_in_methods_spec_is_checked_against_its_id_with_no_seal(workspace):
    shutil.unpack_archive(PROJECT / "tests/workspaces/format-2.zip", workspace.root)
    unfinished = workspace.runs()[1]
    edit_json(unfinished.folder / "spec.json", lambda record: record["spec"]["recipe"].update(epochs=7))
    assert faults_in_files(workspace.run(unfinished.id)) == ["spec.json describes another run than its id names."]


@pytest.mark.parametrize("name", ["sysu", "regdb", "llcm"])
def test_an_answer_key_scores_exactly_as_its_dataset_does(name, generated):
    dataset = generated.dataset(name)
    scorers = all_scorers(dataset, 1, [dataset.declared.headline.name + "-reranked"])
    key = answer_key(dataset, 1, scorers)
    vectors = features_like(dataset, 8)
    test = dataset.split(1).test
    for protocol, scorer in scorers.items():
        from_key = keyed_scorer(key, protocol).beside_chance(Features(np.arange(len(test)), vectors[test]))
        assert from_key == scorer.beside_chance(Features(np.arange(len(vectors)), vectors))


def test_only_as_much_difference_is_allowed_as_rounding_could_make():
    dataset = index_like("sysu")
    scorer = all_scorers(dataset, 1)["indoor"]
    shots = np.arange(len(dataset.shots))
    apart = Features(shots, features_like(dataset, 16))
    scores = scorer(apart)
    assert score_fault(scorer, apart, scores, None) == ""
    assert "mAP" in score_fault(scorer, apart, replace(scores, map=scores.map + 0.01), None)

    # These are nearly alike, so another order of summing, as on another processor, breaks their ties otherwise.
    close = Features(shots, 1 + 0.003 * apart.vectors)
    elsewhere = scorer(Features(shots, close.vectors[:, ::-1]))
    assert abs(elsewhere.map - scorer(close).map) > 0.002
    assert score_fault(scorer, close, elsewhere, None) == ""


def _numbers_in(value):
    """Yields each number's container and key."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from _numbers_in(item)
        elif type(item) in (int, float) and key not in ("format", "given", "created"):
            yield value, key


def _spoil_a_number(file, chance):
    stored = json.loads(file.read_text())
    container, key = chance.choice(list(_numbers_in(stored)))
    container[key] += -1 if container[key] >= 2 else 1
    file.write_text(json.dumps(stored))


def damage_at_random(root, chance):
    """Returns what was done, and the name that a failure must have in it."""
    run = chance.choice(sorted(root.glob("runs/*")))
    files = sorted(file for file in run.rglob("[!.]*") if file.is_file())
    kind = chance.choice(["score", "feature", "spec", "code", "cut", "doubled", "removed", "swapped", "request", "run"])
    file = chance.choice(files)
    match kind:
        case "score":
            file = run / chance.choice(["result.json", "people.json", "history.json"])
            _spoil_a_number(file, chance)
        case "feature":
            file = run / "features.npz"
            edit_features(file, lambda features: features[chance.randrange(len(features))].fill(chance.random()))
        case "spec":
            _spoil_a_number(file := run / "spec.json", chance)
        case "code":
            file = chance.choice(sorted(run.glob("code/**/*.py")))
            file.write_text(file.read_text() + "\nBUILDINGS = {}\n")
        case "cut":
            file.write_bytes(file.read_bytes()[: chance.randrange(file.stat().st_size)])
        case "doubled":
            file.write_bytes(file.read_bytes() * 2)
        case "removed":
            file.unlink()
        case "swapped":
            donor = chance.choice(sorted(set(root.glob("runs/*")) - {run}))
            shutil.copyfile(donor / file.relative_to(run), file)
        case "request":
            file = chance.choice(sorted(root.glob("requests/*.json")))
            _spoil_a_number(file, chance)
            return f"{kind} {file}", file.name
        case "run":
            shutil.rmtree(run)
    return f"{kind} {file}", run.name


def _damage_workspaces(made, harness, tmp_path, seeds):
    before = reported(made.workspace)
    named = 0
    for seed in seeds:
        spoilt = Workspace(tmp_path / f"spoilt-{seed}")
        shutil.copytree(made.workspace.root, spoilt.root, ignore=shutil.ignore_patterns("cache", "reports"))
        what, name = damage_at_random(spoilt.root, random.Random(seed))
        done = harness("verify", "--workspace", spoilt.root)
        if done.code:
            assert done.code == 1, what
            assert any(name in line for line in done.out.splitlines() if line.startswith("Failed")), what
            named += 1
        else:
            assert reported(spoilt) == before, what
            assert not what.startswith(("code", "feature", "request", "run")), what
        shutil.rmtree(spoilt.root)
    assert named > len(seeds) / 2


def test_damage_at_random_is_named_or_changes_nothing_that_is_reported(made, harness, tmp_path):
    _damage_workspaces(made, harness, tmp_path, range(40))


@pytest.mark.slow
def test_much_more_damage_at_random(made, harness, tmp_path):
    _damage_workspaces(made, harness, tmp_path, range(40, 640))


@pytest.mark.parametrize("seed", range(12))
def test_damage_at_random_inside_a_bundle_is_named(made, harness, tmp_path, seed):
    folder = tmp_path / "unpacked"
    shutil.unpack_archive(made.bundle, folder)
    _, name = damage_at_random(folder, random.Random(seed))

    def as_damaged(members):
        members[:] = [(member, (folder / member).read_bytes()) for member, _ in members if (folder / member).exists()]

    changed = rezipped(made.bundle, tmp_path / "spoilt.zip", as_damaged)
    done = harness("verify", changed)
    if contents(changed) == contents(made.bundle):  # two runs can have the same file, which a swap leaves as it is
        assert done.code == 0
    else:
        assert done.code == 1
        assert name in done.out


def test_a_bundle_whose_bytes_are_cut_flipped_or_doubled_fails_or_is_the_same(made, harness, workspace, tmp_path):
    content = made.bundle.read_bytes()
    chance = random.Random(0)
    file = tmp_path / "spoilt.zip"
    for _ in range(10):
        at = chance.randrange(len(content))
        file.write_bytes(content[:at] + chance.choice([b"", bytes([content[at] ^ 255]) + content[at + 1 :]]))
        if harness("verify", file).code == 0:
            harness("merge", file)
            assert reported(workspace)[:2] == reported(made.workspace)[:2]
    with warnings.catch_warnings(action="ignore"):
        rezipped(made.bundle, file, lambda members: members.append(members[-2]))
    done = harness("verify", file)
    assert done.code == 1
    assert "twice" in done.out
    assert list(workspace.cache.glob("bundles/*")) == []
