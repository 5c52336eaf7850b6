"""What is declared, what a command would run, and what it refuses."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from harness.base.serialisation import decode, encode
from harness.methods.hiw import HIW
from harness.methods.ssrl import SSRL
from harness.runtime.devices import local_device_names
from harness.spec.overrides import parse_overrides
from harness.spec.recipe import Recipe
from harness.spec.run import RunSpec, StoredSpec, changed_fields
from tests.filled import report_of
from tests.helpers import CATALOG, PROJECT, SHORT, jobs_for, write_manifest


def planned(cli, *words):
    done = cli("plan", *words, "--json")
    assert done.code == 0, done.err
    return json.loads(done.out)


def test_all_32_artifacts_are_listed(cli):
    counts = {"ssrl/table": 6, "ssrl/fig": 10, "hiw/table": 5, "hiw/fig": 11}
    expected = [f"{kind}{n}" for kind, count in counts.items() for n in range(1, count + 1)]
    assert [artifact["id"] for artifact in json.loads(cli("list", "--json").out)] == expected


def test_every_published_number_is_shown_by_some_artifact_unless_its_authors_revised_it(workspace):
    pages = report_of(workspace).pages
    shown = {cell.published for page in pages for cell in page.cells}
    shown |= {number for page in pages for number in page.literature}
    unshown = set(CATALOG.published()) - shown
    assert {(number.row, number.dataset, number.protocol) for number in unshown} == {("DEEN", "llcm", "i2v")}
    assert len(CATALOG.published()) > 500


def test_the_ablations_hold_no_run_twice(cli, data_root):
    runs = planned(cli, "ablations", "--data-root", data_root, "--seeds", 1)["runs"]
    assert len({run["id"] for run in runs}) == len(runs) == 45
    assert [run["method"]["name"] for run in runs[:11]] == ["dns"] * 11  # the controls, with ten trials on RegDB
    assert sum(run["method"]["name"] == "ssrl" for run in runs) == 19
    full = next(run for run in runs if "Base+DB+IAL+ISL" in run["label"])
    assert full["artifacts"] == ["ssrl/table3", "ssrl/fig8", "ssrl/fig9", "ssrl/fig10"]


def test_first_seeds_come_first_and_small_tables_before_large(cli):
    runs = planned(cli, "hiw/table3", "ssrl/table4", "--seeds", 2)["runs"]
    assert [(run["seed"] + run["trial"] - 1, run["method"]["name"]) for run in runs] == [
        (seed, name) for seed in (0, 1) for name in ["ssrl"] * 3 + ["hiw"] * 8
    ]


def test_each_dataset_gets_its_own_recipe():
    jobs = jobs_for("hiw/table1", "hiw/table2")
    specs = {dataset: rows["HIW-Net"] for job in jobs for dataset, rows in job.specs.items()}
    assert [spec.trial for spec in specs["regdb"]] == list(range(1, 11))
    assert specs["regdb"][0].recipe.erase_area == (0.02, 0.4)
    assert specs["sysu"][0].recipe.erase_area == (0.2, 0.8)


@pytest.mark.parametrize(
    ("choices", "reason"),
    [
        ({"overrides": ["image_width=128"]}, "image_width=128"),
        ({"overrides": ["people_per_batch=4"]}, "people_per_batch=4"),
        ({"profile": "quick"}, "short schedule"),
        ({"profile": "demo"}, "generated images"),
        ({"dataset": "llcm"}, "run on LLCM"),
    ],
)
def test_any_departure_is_named_and_is_no_reproduction(choices, reason):
    (job,) = jobs_for("ssrl/table3", **choices)
    assert reason in job.setting.notice
    assert not job.setting.is_reproduction


def test_what_changes_nothing_is_still_a_reproduction():
    assert jobs_for("ssrl/table3", overrides=["epochs=60"])[0].setting.is_reproduction
    assert [job.setting.is_reproduction for job in jobs_for("table3", overrides=["isl_weight=3"])] == [False, True]
    (narrowed,) = jobs_for("ssrl/table1", dataset="regdb")
    assert narrowed.setting.is_reproduction
    assert list(narrowed.specs) == ["regdb"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["table3", "--set", "epoch=3"], "Did you mean 'epochs'?"),
        (["table3", "--set", "epochs=three"], "takes a whole number"),
        (["table3", "--set", "epochs=0"], "above 0"),
        (["table3", "--set", "learning_rate=nan"], "takes a number"),
        (["table3", "--set", "image_height=100"], "multiple of 16"),
        (["table3", "--set", "kernels=3,5"], "joined by +"),
        (["table3", "--set", "seed=3"], "Use --seeds"),
        (["table3", "--set", "ial=false"], "would falsify their labels"),
        (["hiw/table3", "--set", "trial=3"], "from 1 to 2"),
        (["ssrl/fig5", "--set", "epochs=1,2"], "is a picture"),
        (["tabel3"], "Did you mean 'table3'?"),
        (["table3", "--row", "Base+DV"], "Did you mean 'Base+DB'?"),
        (["table3", "--data-root", "nowhere"], "is not a folder"),
        (["table3", "--data-root", "."], "SYSU-MM01 is not in"),
        (["table3", "--profile", "paper"], "give --data-root"),
        (["table3", "--dataset", "market"], "no such file"),
        (["table3", "--device", "gpu7"], "--device takes"),
        (["table3", "--until", "8 pm"], "such as 08:00"),
        (["table3", "--plugin", "absent.py"], "not a Python file"),
    ],
)
def test_a_wrong_call_gets_one_message_and_trains_nothing(cli, workspace, words, message):
    done = cli("run", *words)
    assert done.code == 2
    assert done.err.count("\n") == 1
    assert not workspace.root.exists()
    assert message in done.err


def test_a_missing_dataset_blocks_only_what_needs_it(cli, data_root, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/RegDB").symlink_to(data_root / "RegDB")
    plan = planned(cli, "table3", "--data-root", "root", "--seeds", 1)
    assert len(plan["runs"]) == 8
    (blocked,) = plan["blocked"]
    assert blocked["artifacts"] == ["ssrl/table3"]
    assert "github.com/wuancong/SYSU-MM01" in blocked["reason"]


def test_several_values_make_a_sweep():
    (job,) = jobs_for("hiw/table4", row="3x3+5x5", overrides=["kernels=3+5, 5+7", "epochs=9"])
    specs = job.first_specs()
    assert {label: (spec.method.kernels, spec.recipe.epochs) for label, spec in specs.items()} == {
        "kernels=3+5": ((3, 5), 9),
        "kernels=5+7": ((5, 7), 9),
    }


def test_values_take_their_fields_type():
    parsed = parse_overrides(["shape=No", "decay-epochs=none", "erase_area=.1+.2", "interaction=TPFI"], [HIW()])
    assert {override.name: override.values[0] for override in parsed} == {
        "shape": False,
        "decay_epochs": (),
        "erase_area": (0.1, 0.2),
        "interaction": "tpfi",
    }


def test_a_spec_survives_json_and_equal_specs_share_an_id():
    spec = RunSpec(method=HIW(kernels=(3, 7)), recipe=Recipe(), dataset="regdb", data="x")
    text = json.dumps(encode(spec.stored()))
    assert RunSpec.from_stored(decode(StoredSpec, json.loads(text))) == spec
    assert replace(spec, method=SSRL(ial_weight=3)).id == replace(spec, method=SSRL(ial_weight=3.0)).id
    assert replace(spec, method=SSRL(ial=False, ial_weight=3)).id == replace(spec, method=SSRL(ial=False)).id


def test_a_new_field_with_a_default_orphans_no_run():
    @dataclass(frozen=True, kw_only=True)
    class Later(SSRL):
        name = "later"
        label_smoothing: float = 0.0

    assert changed_fields(Later(stripes=3)) == changed_fields(SSRL(stripes=3))


def test_plan_says_why_a_run_is_repeated_and_how_long_it_will_take(cli, workspace, tmp_path):
    manifest = write_manifest(tmp_path / "own")
    words = ("ssrl/table3", "--row", "Base", "--dataset", manifest, *SHORT)
    assert planned(cli, *words)["seconds"] is None
    assert cli("run", *words).code == 0
    (old,) = workspace.runs()
    (manifest.parent / "visible/000/0.png").write_bytes((manifest.parent / "visible/000/1.png").read_bytes())
    again = planned(cli, *words)
    assert again["runs"][0]["why"] == f"the data changed since {old.id}, which is kept"
    assert again["seconds"] > 0
    assert again["disk_bytes"] > 0

    assert cli("run", *words).code == 0
    assert old.id in cli("clean", "--yes").out
    assert "Nothing was deleted" in cli("clean", old.id).out
    assert len(workspace.runs()) == 2
    cli("clean", old.id, "--yes")
    assert [run.id for run in workspace.runs()] == [again["runs"][0]["id"]]


def test_too_little_disk_is_refused_before_training(cli, workspace, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000))
    done = cli("run", "table3")
    assert done.code == 2
    assert "free" in done.err
    assert workspace.runs() == []


def test_a_folder_with_other_files_is_not_taken_for_a_workspace(cli, workspace):
    workspace.reports.mkdir(parents=True)
    (workspace.reports / "index.html").write_text("mine")
    assert cli("report").code == 2
    assert (workspace.reports / "index.html").read_text() == "mine"


def test_planning_sees_the_gpus_that_are_visible(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\nfor name in A B C; do echo GPU-$name, 580.1, 9000, Default, $name; done\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    assert local_device_names("auto", []) == ["C", "A"]
    assert local_device_names("cuda:1", []) == ["A"]


@pytest.mark.parametrize("words", [["--help"], ["list"], ["plan", "all"], ["status"]])
def test_quick_commands_import_no_heavy_library(words, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "harness", *words]
    environment = os.environ | {"PYTHONPATH": str(PROJECT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"torch", "mlflow", "matplotlib", "numpy"}
