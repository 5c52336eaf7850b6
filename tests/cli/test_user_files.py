"""Manifests, published numbers and settings, as people really save them."""

import json
import re
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.models import resnet50

from harness.base.errors import InputError
from harness.data.datasets.manifest import read_manifest
from harness.evaluation.feature_files import read_features
from harness.methods.pretrained import load_resnet50
from harness.spec.published import read_published
from tests.filled import filled

IDS = ["ssrl/table1", "hiw/table1"]
NUMBERS = "artifact,row,dataset,protocol,metric,value\nhiw/table1,RCC,regdb,v2i,rank1,90.50\n"
HARMLESS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "upper-case header": lambda text: text[: text.index("\n")].upper() + text[text.index("\n") :],
    "title and blank rows": lambda text: "Our study, 2026\n\n" + text.replace("\n", "\n,,,\n\n"),
    "empty last column": lambda text: text.replace("\n", ",\n"),
}
OF_MANIFESTS = {
    "Windows paths": lambda text: text.replace("/", "\\"),
    "other words": lambda text: (
        text.replace(",visible,", ",RGB,").replace(",infrared,", ",Thermal,").replace(",test", ",Test")
    ),
    "other order": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "dot paths": lambda text: text.replace("\nvisible/", "\n./visible/"),
}


@pytest.fixture(scope="module")
def resaved(manifest, tmp_path_factory):
    folder = shutil.copytree(manifest.parent, tmp_path_factory.mktemp("resaved") / "own")

    def read(change):
        (folder / "other.csv").write_bytes(change(manifest.read_text()).encode())
        return read_manifest(folder / "other.csv", folder.with_name("cache"))

    return read


@pytest.mark.parametrize("variant", HARMLESS | OF_MANIFESTS)
def test_a_manifest_reads_the_same_however_it_is_saved(resaved, variant):
    clean = resaved(str)
    varied = resaved((HARMLESS | OF_MANIFESTS)[variant])
    assert varied.shots == clean.shots
    assert varied.splits == clean.splits
    assert varied.files == clean.files
    assert varied.masks == clean.masks
    assert "007" in {shot.person for shot in varied.shots}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.replace("000,visible,0,test", "000,visible,0,train", 1), r"'000' is in both splits .*line 2\b"),
        (lambda t: re.sub(r"infrared/005.*\n", "", t), r"'005' \(other.csv, line 32\) has only visible"),
        (lambda t: t.replace(",007,", ",7,", 1), "has the identity '7', and .* has '007'"),
        (lambda t: t.replace(",visible,", ",depth,", 1), "line 2: the modality 'depth'"),
        (lambda t: t.replace(",test,", ",dev,", 1), "line 2: the split 'dev'"),
        (lambda t: t.replace(",000,", ",,", 1), "line 2 has no identity"),
        (lambda t: t.replace("000/0.png", "000/9.png", 1), "84 images are listed and 83 were found"),
        (lambda t: t.replace("000/1.png", "000/0.png", 1), "line 3 lists visible/000/0.png again"),
        (lambda t: t.replace("split", "part", 1), "no column split"),
        (lambda t: t.replace(",test,", ",train,"), "two identities in its test split"),
        (lambda t: t.splitlines()[0], "no rows"),
    ],
)
def test_a_faulty_manifest_names_its_line(resaved, change, message):
    with pytest.raises(InputError, match=message):
        resaved(change)


def test_query_and_gallery_are_honoured_with_no_training_rows_and_a_distractor(manifest, cli, tmp_path):
    """There are three queries, whose only matches come first, second and third."""
    gallery = {f"visible/00{identity}/0.png": angle for identity, angle in enumerate((0, 30, 60, 100))}
    queries = {"infrared/000/0.png": 1, "infrared/001/0.png": 10, "infrared/002/0.png": 20}
    unasked = {"infrared/000/1.png": 99}  # infrared like the queries, but in the gallery
    rows = []
    for split, images in (("Query", queries), ("gallery", gallery | unasked)):
        for path in images:
            modality, identity, _ = path.split("/")
            rows.append(f"{manifest.parent / path},{identity},{modality},1,{split}")
    (tmp_path / "test.csv").write_text("\n".join(["path,identity,modality,camera,split", *rows]))
    paths, angles = zip(*(gallery | queries | unasked).items(), strict=True)
    vectors = np.stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))], axis=1)
    np.savez(tmp_path / "f.npz", paths=[str(manifest.parent / path) for path in paths], features=vectors)
    scores = json.loads(cli("score", "f.npz", "--dataset", "test.csv", "--protocol", "i2v", "--json").out)
    assert scores["queries"] == 3
    assert scores["gallery"] == 4
    assert scores["rank1"] == pytest.approx(100 / 3)
    assert scores["map"] == pytest.approx(100 * (1 + 1 / 2 + 1 / 3) / 3)
    assert "no visible query image" in cli("score", "f.npz", "--dataset", "test.csv", "--protocol", "v2i").err


def test_each_protocol_that_is_named_is_scored(manifest, cli, tmp_path):
    paths = [line.partition(",")[0] for line in manifest.read_text().splitlines()[1:]]
    np.savez(tmp_path / "f.npz", paths=paths, features=np.random.default_rng(0).normal(size=(len(paths), 8)))

    def scored(*protocols):
        options = [f"--protocol={protocol}" for protocol in protocols]
        return json.loads(cli("score", "f.npz", "--dataset", manifest, *options, "--json").out)

    assert scored("i2v", "v2i") == [scored("i2v"), scored("v2i")]


def test_features_may_be_named_as_in_llcms_own_index(generated, tmp_path):
    dataset = generated.dataset("llcm")
    numbered = [shot._replace(path=f"{shot.path[:-4]}_c{shot.camera}.png") for shot in dataset.shots]  # as the real are
    dataset = replace(dataset, shots=numbered)
    test = dataset.split(1).test
    parts = [dataset.shots[index].path.split("/") for index in test]
    paths = [f"{folder.removeprefix('test_')}/{identity}/{name}" for folder, _, identity, name in parts]
    vectors = np.random.default_rng(0).random((len(test), 4))
    np.savez(tmp_path / "f.npz", paths=paths, features=vectors)
    features = read_features(tmp_path / "f.npz", dataset, 1)
    assert features.shots.tolist() == test
    np.testing.assert_allclose(features.vectors, vectors, rtol=1e-6)


def test_weights_are_found_under_a_key_or_a_prefix_and_the_tar_format_is_named(tmp_path):
    with torch.device("meta"):
        shapes = {name: value.shape for name, value in resnet50().state_dict().items()}
    weights = {name: torch.tensor(float(n)).expand(shape) for n, (name, shape) in enumerate(shapes.items())}
    prefixed = {f"module.{name}": value for name, value in weights.items()}
    file = tmp_path / "resnet.pth"
    for stored in (prefixed, {"state_dict": weights, "epoch": 90}, {"model": prefixed}):
        torch.save(stored, file)
        torch.testing.assert_close(load_resnet50(file), weights)
    with tarfile.open(tmp_path / "resnet50-19c8e357.pth", "w") as archive:
        archive.add(file, "tensors")
    with pytest.raises(InputError, match=r"old tar format.*resnet50-0676ba61\.pth"):
        load_resnet50(tmp_path / "resnet50-19c8e357.pth")


def test_a_number_with_no_column_and_a_row_spelt_nearly_like_ours_are_named(cli, workspace, tmp_path):
    filled(workspace, "ssrl/table3", seeds=1)
    rows = "ssrl/table3,Base,regdb,v2i,rank1,80\nssrl/table3,Base+DB+IAl+ILS,sysu,all,rank1,70\n"
    (tmp_path / "more.csv").write_text(NUMBERS + rows)
    warnings = [line for line in cli("report", "--published", "more.csv").err.splitlines() if "more.csv" in line]
    assert len(warnings) == 2
    assert "no column regdb v2i rank1" in warnings[0]
    assert "Did you mean 'Base+DB+IAL+ISL'" in warnings[1]


def published(tmp_path, text, name="journal.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return [(number.key, number.value) for number in read_published(tmp_path / name, IDS)]


@pytest.mark.parametrize(
    "change",
    [
        *HARMLESS.values(),
        lambda text: text.replace(",", ";").replace("90.50", "90,50 %"),
        lambda text: text.replace("regdb,v2i,rank1", "RegDB,V2I,Rank-1"),
        lambda text: text + "hiw/table1,MIP,regdb,v2i,rank1,-\n",
    ],
)
def test_published_numbers_read_the_same_however_they_are_saved(tmp_path, change):
    assert published(tmp_path, change(NUMBERS)) == [(("hiw/table1", "rcc", "regdb", "v2i", "rank1"), 90.5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NUMBERS.replace("hiw/", ""), "could be ssrl/table1 or hiw/table1"),
        (NUMBERS.replace("90.50", "0.905"), "Give percentages"),
        (NUMBERS + "hiw/table1,RCC,regdb,v2i,map,0.718\n", "line 3: 0.718 may be a fraction"),
        (NUMBERS.replace("90.50", "90,50"), "more cells than the header"),
        (NUMBERS.replace("90.50", "nan"), "line 2: the value 'nan'"),
        (NUMBERS.replace("v2i", "all"), "no RegDB protocol 'all'"),
        (NUMBERS + "hiw/table1,rcc,regdb,v2i,rank1,91\n", "line 3 gives a second value"),
    ],
)
def test_ambiguous_published_numbers_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        published(tmp_path, text)


def test_the_files_name_can_say_which_paper(tmp_path):
    assert published(tmp_path, NUMBERS.replace("hiw/table1", "Table 1"), "hiw.csv") == published(tmp_path, NUMBERS)


def test_text_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / "old.csv").write_bytes(NUMBERS.encode("utf-16"))
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        read_published(tmp_path / "old.csv", IDS)


def test_settings_come_from_the_file_unless_typed(cli, tmp_path, manifest):
    (tmp_path / "harness.toml").write_text(f"seeds = 2\nProfile = 'quick'\ndataset = '{manifest}'\n")

    def planned(*words):
        plan = json.loads(cli("plan", "ssrl/table4", "--json", *words).out)
        return plan["profile"], len(plan["runs"]), plan["runs"][0]["dataset"]

    assert planned() == ("quick", 6, "manifest")
    assert planned("--seeds", 1, "--profile", "demo") == ("demo", 3, "manifest")


def test_a_path_in_the_settings_may_use_a_variable(cli, tmp_path, manifest, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path / "scratch"))
    (tmp_path / "harness.toml").write_text('workspace = "$SCRATCH/x"')
    assert cli("shapes", "--dataset", manifest, "--profile", "demo").code == 0
    assert (tmp_path / "scratch/x/workspace.json").is_file()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 2", "Did you mean 'seeds'"),
        ("seeds = ", "not valid TOML"),
        ("seeds = 0", "seeds"),
        ('workspace = "${NOT_SET}/x"', "$NOT_SET is not set"),
        (r"workspace = 'D:\runs'", "Windows path"),
        (r'workspace = "D:\new"', "Windows path"),
        (r"dataset = 'data\list.csv'", "Windows path"),
    ],
)
def test_bad_settings_are_refused(cli, tmp_path, text, message):
    (tmp_path / "harness.toml").write_text(text)
    done = cli("plan", "table3")
    assert done.code == 2
    assert message in done.err
