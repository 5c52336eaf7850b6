"""A researcher's own method, from its first mistakes to its paper."""

import json
import os
import re
import shutil
import signal
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import harness
from harness.bench.stand_ins import features_like
from harness.evaluation.feature_files import read_features
from harness.workspace.store import Workspace
from tests.helpers import PROJECT, SHORT, finish, start, states, wait_until

EXAMPLE = (PROJECT / "examples/mean_teacher.py").read_text()
SIMPLE = (PROJECT / "examples/centre_loss.py").read_text()


def called(workspace, *words):
    """Runs a command in a process of its own, since a plugin's names stay taken."""
    return finish(start(workspace, *words))


@pytest.fixture(scope="module")
def paper(tmp_path_factory, generated):
    """The example, run whole with two files of outside features."""
    folder = tmp_path_factory.mktemp("paper")
    dataset = generated.dataset("sysu")
    (folder / "outside").mkdir()
    (folder / "mine.py").write_text(EXAMPLE)
    for seed in range(2):
        np.savez(
            folder / f"outside/{seed}.npz",
            paths=[s.path for s in dataset.shots],
            features=features_like(dataset, 8, seed),
        )
    workspace = Workspace(folder / "workspace")
    workspace.create()
    shutil.copytree(generated.cache / "demo", workspace.cache / "demo")
    called(workspace, "run", "teacher", "--plugin", folder / "mine.py", *SHORT)
    return workspace, {run.label.partition(" ")[2]: run for run in workspace.runs()}


def test_the_example_is_short_and_uses_only_public_names():
    assert len(EXAMPLE.splitlines()) < 150
    assert set(re.findall(r"\bharness\.(\w+)", EXAMPLE)) <= set(harness.__all__)


@pytest.mark.slow
def test_it_stands_beside_rivals_outside_features_and_a_reranked_column(paper, cli):
    workspace, runs = paper
    cells = json.loads((workspace.reports / "results.json").read_text())["cells"]
    table = {(c["row"], c["protocol"]): c for c in cells if (c["artifact"], c["metric"]) == ("teacher/table1", "rank1")}
    for row, published in {"PMT": 67.53, "DEEN": 74.7, "SSRL": 72.68, "Mean teacher": None}.items():
        assert table[row, "all"]["published"] == published
    assert {c["published"] for (_, protocol), c in table.items() if protocol == "all-reranked"} == {None}
    outside = sorted(workspace.root.parent.glob("outside/*"))
    words = ("--dataset", "sysu", "--profile", "demo", "--json", "--workspace", workspace.root)
    for protocol in ("all", "all-reranked"):
        alone = [json.loads(cli("score", file, "--protocol", protocol, *words).out)["rank1"] for file in outside]
        assert table["Our old code", protocol]["values"] == pytest.approx(alone)
    assert table["Our old code", "all"]["evidence"] == "2 seeds, trained elsewhere"
    reranked = runs["Mean teacher"].result().scores["all-reranked"]
    assert table["Mean teacher", "all-reranked"]["reproduced"] == reranked.rank1
    assert len(list(workspace.root.glob("pictures/teacher-fig[12]-*/picture.png"))) == 2


@pytest.mark.slow
def test_it_survives_a_kill_bit_for_bit(paper, workspace, manifest, tmp_path):
    words = ("run", "teacher/table2", "--row", "Base+Exchange+Teacher", "--plugin", paper[0].root.parent / "mine.py")
    words += ("--dataset", manifest, *SHORT[:4], "--set", "epochs=12", "--set", "steps_per_epoch=3")
    other = Workspace(tmp_path / "unbroken")
    unbroken = start(other, *words)
    process = start(workspace, *words)
    wait_until(lambda: any(run.status().epoch > 1 for run in workspace.runs()))
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    called(workspace, *words)
    finish(unbroken)
    (run,) = workspace.runs()
    assert "Resuming after epoch" in run.log_file.read_text()
    weights = load_file(run.weights_file)
    torch.testing.assert_close(weights, load_file(other.run(run.id).weights_file), rtol=0, atol=0)
    assert weights["updates"] == 36
    layer = "stems.visible.conv1.weight"
    assert not torch.equal(weights[f"teacher.{layer}"], weights[f"backbone.{layer}"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.slow
def test_its_latex_compiles_and_its_export_has_no_people(paper, cli, tmp_path):
    assert cli("report", "--workspace", paper[0].root, "--export", "out").code == 0
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "tables.tex"], cwd=tmp_path / "out", check=True
    )
    (comparison,) = [file.read_text() for file in tmp_path.glob("out/*table1-paper.tex")]
    assert r"{DEEN}~\cite{vireid:deen} & {CVPR 2023} & {rerun}" in comparison
    assert "{Our old code} & {--} & {trained elsewhere}" in comparison
    assert "{re-ranked}" in comparison
    (ablation,) = [file.read_text() for file in tmp_path.glob("out/*table2-paper.tex")]
    assert ablation.count("checkmark") == 4
    assert re.search(r"\\label\{tab:demo-\w{8}-teacher-table2\}", ablation)
    assert [file.name[-8:] for file in tmp_path.glob("out/*fig?.pdf")] == ["fig1.pdf"]


@pytest.mark.slow
def test_compare_needs_no_options_and_its_parts_add_up(paper, cli):
    workspace, runs = paper
    pair = runs["Mean teacher"], runs["Base"]
    compared = json.loads(cli("compare", *(run.id for run in pair), "--workspace", workspace.root, "--json").out)
    assert compared["spec"] == {
        "exchange": [True, False],
        "teacher": [True, False],
        "channel_exchange_probability": [0.5, 0],
    }
    scores = [run.result().scores["all"].map for run in pair]
    for part, count in (("by_protocol", 1), ("by_camera", 2), ("by_person", 30)):
        groups = compared[part].values()  # each has as many queries
        assert len(groups) == count
        assert np.mean([group["map"] for group in groups], axis=0) == pytest.approx(scores)
    assert not set(compared["only_right"][0]) & set(compared["only_right"][1])
    assert len(compared["pictures"]) == 2
    for file in compared["pictures"].values():
        assert np.asarray(Image.open(file)).std() > 5
        assert f"B: run {pair[1].id}, demo profile, Generated stand-in for SYSU-MM01" in Image.open(file).info["Title"]
    printed = cli("compare", runs["DEEN"].id, runs["Our old code"].id, "--workspace", workspace.root)
    assert "Query's camera" in printed.out


@pytest.mark.slow
@pytest.mark.slow
def test_its_imported_transferred_and_reranked_runs_verify_and_bundle(paper, cli, tmp_path):
    workspace, runs = paper
    assert cli("bundle", "teacher", "all.zip", "--with-weights", "--workspace", workspace.root).code == 0
    assert f"{len(runs)} scored again and agreed" in cli("verify", "all.zip").out
    with zipfile.ZipFile(tmp_path / "all.zip") as bundle:
        assert [name for name in bundle.namelist() if bytes(workspace.root.parent) in bundle.read(name)] == []


@pytest.mark.slow
def test_search_ranks_as_the_runs_own_features_do(paper, cli, workspace, generated, manifest):
    run = paper[1]["SSRL"]
    dataset = generated.dataset("sysu")
    features = read_features(run.features_file, dataset, 1)
    query = dataset.queries(1, dataset.declared.headline)[0]
    gallery = np.array([i for i in features.shots if dataset.shots[i].path.startswith("cam1/")])
    cosines = (features.unit(gallery) @ features.unit(np.array([query])).T)[:, 0]
    words = ("search", run.weights_file, dataset.files[query], "--gallery", dataset.folder / "cam1")
    words += ("--gallery-modality", "visible", "--top", 999, "--json")
    assert "Give --modality" in cli(*words).err
    ranking = json.loads(cli(*words, "--modality", "infrared").out)
    by_path = {f"cam1/{match['path']}": match["similarity"] for match in ranking["matches"]}
    assert [by_path[dataset.shots[i].path] for i in gallery] == pytest.approx(cosines, abs=2e-3)
    assert list(by_path.values()) == sorted(by_path.values(), reverse=True)
    assert json.loads(cli(*words, "--modality", "infrared").out) == ranking
    (cached,) = workspace.cache.glob("features/*.npy")
    np.save(cached, np.load(cached)[::-1])
    again = cli(*words, "--modality", "infrared")
    assert f"{cached.name} is damaged" in again.err
    assert json.loads(again.out) == ranking

    image = manifest.parent / "visible/003/0.png"
    listed = json.loads(cli("search", run.weights_file, image, "--gallery", manifest, "--json").out)
    assert listed["modality"] == "infrared"
    assert listed["searched"] == 42
    assert Image.open(listed["picture"]).width > 500
    assert f"Model: run {run.id}, demo profile, Generated stand-in" in Image.open(listed["picture"]).info["Title"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(visible - infrared)", "(visible - infrard)", r"mine.py, line \d+: NameError: name 'infrard'"),
        (
            "infrared).mean(dim=(2, 3)))",
            "infrared).mean(dim=(2, 3)))[:, :, None]",
            r"embed must return .* \(3, D\), not the shape \(3, 256, 1\)",
        ),
        (".square().mean()", ".square().mean(1)", r"loss 'pull' must be a scalar tensor, not the shape \(8,\)"),
    ],
)
def test_a_mistake_is_told_once_before_anything_trains(workspace, manifest, tmp_path, old, new, message):
    file = tmp_path / "mine.py"
    file.write_text(SIMPLE.replace(old, new))
    output = finish(start(workspace, "run", "mine", "--plugin", file, "--dataset", manifest, *SHORT), 2)
    assert len(re.findall(message, output)) == 1, output
    assert "Traceback" not in output
    assert workspace.runs() == []


SWITCHED = """
@dataclass(frozen=True)
class Switched(CentrePull):
    name = "switched"
    broken: bool = False
    pulls: bool = True

    def build(self, setup):
        if self.broken:
            raise NotImplementedError
        network = CentrePullNetwork(setup)
        usual = network.loss_terms

        def loss_terms(batch):
            terms = usual(batch)
            terms["unweighted"] = terms["identity"] / 10
            if not self.pulls:
                del terms["pull"]
            return terms

        network.loss_terms = loss_terms
        return network


SWITCHES = Table(id="mine/table2", title="", columns=columns("sysu", "all"), rows=(Row("Off", Switched(pulls=False)),))
"""


@pytest.mark.slow
def test_a_weighted_term_that_the_row_switches_off_is_not_taken_for_a_misspelling(workspace, manifest, tmp_path):
    """`broken` comes before `pulls`, so a variant that nobody asked for fails first, which --debug must not raise."""
    file = tmp_path / "mine.py"
    file.write_text(SIMPLE + SWITCHED)
    words = ("run", "mine/table2", "--row", "Off", "--plugin", file, "--dataset", manifest, *SHORT[:4])
    called(workspace, *words, "--set", "epochs=1", "--set", "steps_per_epoch=1", "--debug")
    (run,) = workspace.runs()
    assert run.status().state == "finished"
    assert run.history()[-1].losses.keys() == {"total", "identity", "unweighted"}


@pytest.mark.slow
def test_under_debug_a_breakpoint_has_the_terminal(workspace, manifest, tmp_path):
    stop = "        if batch.epoch == 2 and not hasattr(self, 'stopped'):\n"
    stop += "            self.stopped = True\n            breakpoint()\n"
    file = tmp_path / "mine.py"
    file.write_text(SIMPLE.replace("        visible, infrared =", f"{stop}        visible, infrared ="))
    words = ("run", "mine", "--row", "With the pull", "--plugin", file, "--dataset", manifest, *SHORT, "--debug")
    process = start(workspace, *words, stdin=subprocess.PIPE)
    output, _ = process.communicate("p 'seen', tuple(pooled.shape)\nc\n", timeout=200)
    assert process.returncode == 0, output
    assert "('seen', (32, 256))" in output
    assert states(workspace) == ["finished"]


FIGURES = """
from harness import Picture
ROWS = (Row("Mine", CentrePull()),)
MOVED = Row("A", CentrePull(), trained_on="regdb")
DRAWERS = ["activations.stripe_attention", "activations.feature_maps", "sketches.modality_gap", "sketches.separation"]
DRAWN = [Picture(id=f"own/fig{n}", title="", draw=d, dataset="regdb", rows=ROWS) for n, d in enumerate(DRAWERS)]
PAPER = harness.Paper(id="own", title="Own", artifacts=(
    *DRAWN,
    Picture(id="own/fig9", title="", draw="schematics.architecture", rows=ROWS),
    Table(id="own/table1", title="", columns=columns("llcm", "i2v"), rows=(MOVED,)),
))
"""


@pytest.mark.slow
def test_every_kind_of_figure_is_drawn_over_its_rows_and_a_row_is_scored_on_another_dataset(
    workspace, tmp_path, generated
):
    file = tmp_path / "mine.py"
    file.write_text(SIMPLE + FIGURES)
    called(workspace, "run", "own", "--plugin", file, *SHORT)
    assert len(list(workspace.root.glob("pictures/own-*/picture.png"))) == 5
    trained, moved = workspace.runs()
    assert trained.record.spec.dataset == "regdb"
    assert trained.history()
    assert moved.record.spec.dataset == "llcm"
    assert not moved.history()

    embedded = tmp_path / "f.npz"
    words = ("--dataset", "llcm", "--profile", "demo", "--plugin", file)
    called(workspace, "embed", trained.weights_file, embedded, *words)
    alone = read_features(embedded, generated.dataset("llcm"), 1)
    stored = read_features(moved.features_file, generated.dataset("llcm"), 1)
    np.testing.assert_allclose(stored.vectors, alone.vectors, atol=2e-3)
    cell = json.loads((workspace.reports / "results.json").read_text())["cells"][0]
    assert cell["evidence"].endswith("trained on RegDB")
    assert cell["runs"] == [moved.id]
