"""The identities that --validate holds out, and the best value of a sweep on them."""

import shlex
from pathlib import Path

import pytest

from harness import InputError
from harness.bench.stand_ins import finish_with
from harness.data.sources import Sources
from harness.data.validation import a_fifth
from harness.evaluation.feature_files import refuse_leak
from harness.evaluation.scoring import all_scorers
from reports.render.plots import comparisons, save_all
from tests.filled import report_of, results_of, text_of, trained_by_magic
from tests.helpers import jobs_for, write_manifest

SWEEP = ("run", "ssrl/table3", "--row", "Base", "--validate")


def identities(dataset):
    return [set(dataset.identities(shots)) for shots in dataset.split(1)]


@pytest.mark.parametrize(("name", "held_out"), [("sysu", None), ("regdb", 5), ("llcm", 5)])
def test_it_splits_the_first_trials_training_set_and_lists_no_test_image(generated, name, held_out):
    whole, dataset = generated.dataset(name), generated.dataset(f"{name}.val")
    train, val = identities(dataset)
    assert train.isdisjoint(val)
    assert train | val == identities(whole)[0]
    assert dataset.files == [whole.files[index] for index in whole.split(1).train]
    if held_out:
        assert len(val) == round(len(train | val) / held_out)
    else:
        assert val == {f"{int(number):04d}" for number in (whole.folder / "exp/val_id.txt").read_text().split(",")}
    assert set(whole.declared.main_protocols) <= all_scorers(dataset, 1).keys()
    with pytest.raises(InputError, match="were in this model's training set"):
        refuse_leak(whole.trained_on(1), dataset, 1)
    refuse_leak(dataset.trained_on(1), whole, 1)


def test_the_real_indexes_give_their_known_splits(data_root, tmp_path):
    sources = Sources(tmp_path, data_root)
    counts = {
        name: [len(side) for side in identities(sources.dataset(f"{name}.val"))] for name in ("sysu", "regdb", "llcm")
    }
    assert counts == {"sysu": [296, 99], "regdb": [165, 41], "llcm": [570, 143]}
    llcm = sources.dataset("llcm")
    for index in llcm.split(1).test:
        assert llcm.declared.camera_of(llcm.shots[index].path) == llcm.shots[index].camera


def test_the_fifth_depends_on_the_names_alone():
    names = [f"{number:04d}" for number in range(20)]
    assert a_fifth(names) == a_fifth(names[::-1]) == {"0005", "0006", "0009", "0017"}
    with pytest.raises(InputError, match="at least 4"):
        a_fifth(names[:3])


def test_a_manifests_val_rows_are_held_out_only_then_and_its_test_images_need_not_be_there(tmp_path):
    manifest = write_manifest(tmp_path / "own")
    before = Sources(tmp_path, manifest=manifest)
    fingerprint, whole = before.fingerprint("manifest"), before.dataset("manifest")
    marked = set(sorted(identities(whole)[0])[:3])
    lines = manifest.read_text().splitlines()
    column = lines[0].split(",").index("identity")
    lines = [line.replace(",train", ",Val") if line.split(",")[column] in marked else line for line in lines]
    manifest.write_text("\n".join(lines))
    assert Sources(tmp_path, manifest=manifest).fingerprint("manifest") == fingerprint

    for index in whole.split(1).test:
        Path(whole.files[index]).unlink()
    assert identities(Sources(tmp_path, manifest=manifest).dataset("manifest.val"))[1] == marked
    manifest.write_text("\n".join(lines).replace(",Val", ",train", 1))
    with pytest.raises(InputError, match="in both splits"):
        Sources(tmp_path, manifest=manifest).dataset("manifest.val")


@pytest.mark.parametrize("target", ["all", "rivals"])
def test_every_artifact_keeps_its_recipe_and_has_only_runs_on_validation_identities(target):
    usual = {(spec.method, spec.dataset): spec.recipe for job in jobs_for(target) for *_, spec in job.runs()}
    specs = [spec for job in jobs_for(target, validates=True) for *_, spec in job.runs()]
    assert specs
    for spec in specs:
        assert spec.dataset.endswith(".val")
        assert spec.trial == 1
        assert spec.recipe == usual[spec.method, spec.dataset.removesuffix(".val")]


@pytest.fixture
def scoring(monkeypatch):
    """Makes `run` finish each run at once, with the score that a function gives its spec."""

    def use(score):
        def execute(plan, *_):
            for planned in plan.to_train:
                finish_with(planned.run, planned.spec, score(planned.spec), epochs=10)
            return []

        trained_by_magic(monkeypatch)
        monkeypatch.setattr("harness.execution.execute.execute", execute)
        monkeypatch.setattr("reports.gather._requests_for", lambda *_: [])

    return use


@pytest.mark.parametrize(
    ("gap", "words"),
    [
        # Three rows of two runs, 0.8 apart: s = 0.566 with 3 degrees of freedom, and t = 3.40 at 2.125%.
        (2.0, "+2.00 (+0.08 to +3.92) over hct_weight=1.0. Its lead over every other value is beyond the noise."),
        (1.9, "That is within the noise: it is not shown to beat hct_weight=1.0."),
    ],
)
def test_a_sweep_names_its_best_value_and_the_command_that_tests_it(cli, workspace, scoring, gap, words):
    scoring(lambda spec: {1: 60, 2: 60 + gap, 3: 50}[spec.method.hct_weight] + 0.8 * spec.seed)
    done = cli(*SWEEP, "--set", "hct_weight=1,2,3", "--set", "epochs=11")
    assert "is hct_weight=2.0, which is" in done.out
    assert words in done.out
    (page,) = workspace.reports.glob("demo-*-ssrl-table3.html")
    assert words in text_of(page)
    assert "SYSU-MM01 validation" in text_of(page)
    assert all("validation" in run.label and "--validate" in run.record.command for run in workspace.runs())
    assert {(cell["verdict"], cell["published"]) for cell in results_of(workspace)["cells"]} == {(None, None)}

    before = workspace.runs()
    (command,) = [line for line in done.out.splitlines() if line.startswith("  python")]
    assert cli(*shlex.split(command)[3:]).code == 0
    (spec,) = [run.record.spec for run in workspace.runs() if run not in before]
    assert (spec.dataset, spec.method.fields["hct_weight"], spec.recipe.epochs) == ("sysu", 2, 11)


def test_two_crossed_options_are_a_grid_of_their_means(cli, workspace, scoring, tmp_path):
    scoring(lambda spec: 10 * spec.method.hct_weight + spec.recipe.padding + spec.seed)
    done = cli(*SWEEP, "--set", "hct_weight=1,2", "--set", "padding=0,4,8")
    assert "--set hct_weight=2.0 --set padding=8 " in done.out
    (page,) = [page for page in report_of(workspace).pages if page.runs]
    chart = comparisons(page)[0]
    assert chart.rows == ("hct_weight=1.0", "hct_weight=2.0")
    assert chart.across == ("padding=0", "padding=4", "padding=8")
    assert chart.data.groupby(["row", "x"]).value.mean().tolist() == pytest.approx([10.5, 14.5, 18.5, 20.5, 24.5, 28.5])
    save_all({tmp_path / "grid.svg": chart, tmp_path / "grid.pdf": chart})
    assert ">28.5<" in (tmp_path / "grid.svg").read_text()


def test_one_run_a_value_decides_nothing(cli, scoring):
    scoring(lambda spec: 10 * spec.method.hct_weight)
    assert "One run cannot tell" in cli(*SWEEP, "--set", "hct_weight=1,2", "--seeds", 1).out
