"""Dataset layouts, and the image cache."""

import json
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from harness.base.errors import InputError, MissingData
from harness.data.cache import cached_stack
from harness.data.datasets import REGDB, SYSU
from harness.data.datasets.reading import locate, read_folder, read_released
from harness.data.images import read_image
from harness.data.sources import Sources
from harness.evaluation.scoring import Features, Scorer
from harness.spec.dataset import dataset_named
from harness.spec.recipe import Recipe
from tests.helpers import write_manifest

SMALL = Recipe(image_height=48, image_width=16)


def linked_copy(source, target):
    return shutil.copytree(source, target, copy_function=os.link)


def test_the_three_datasets_have_their_published_counts(data_root):
    counts = {name: list(read_released(dataset_named(name), data_root).counts()) for name in ("sysu", "regdb", "llcm")}
    assert counts == {
        "sysu": [395, 22_258, 11_909, 96, 6_775, 3_803],
        "regdb": [206, 2_060, 2_060, 206, 2_060, 2_060],
        "llcm": [713, 16_946, 13_975, 351, 8_680, 7_166],
    }


def test_regdbs_identities_are_its_folders(data_root):
    dataset = read_released(REGDB, data_root)
    assert len(set(dataset.identities(dataset.split(1).train)) & set(dataset.identities(dataset.split(2).test))) == 98


def test_harmless_variants_give_identical_splits(data_root, tmp_path, cli):
    folder = linked_copy(data_root / "RegDB", tmp_path / "regdb" / "unpacked")
    for modality in ("Visible", "Thermal"):
        (folder / modality).rename(folder / modality.lower())
    (folder / "visible/1/Thumbs.db").write_text("stray")
    clean = read_released(REGDB, data_root)
    varied = read_released(REGDB, tmp_path)
    assert varied.shots == clean.shots
    assert varied.splits == clean.splits
    checked = json.loads(cli("check-data", "--data-root", tmp_path, "--json").out)
    (dataset,) = checked["datasets"]
    assert dataset["name"] == "regdb"
    assert dataset["train_identities"] == 206


def test_strays_do_not_enter_a_gallery(generated, tmp_path):
    clean = generated.dataset("sysu")
    folder = linked_copy(clean.folder, tmp_path / "copy")
    for stray in ("Thumbs.db", "._0001.png", ".DS_Store"):
        (folder / "cam1/0100" / stray).write_text("stray")
    assert read_folder(SYSU, folder).shots == clean.shots


def test_missing_indexes_and_images_are_refused(data_root, tmp_path):
    folder = linked_copy(data_root / "RegDB", tmp_path / "RegDB")
    next((folder / "Thermal/88").iterdir()).unlink()
    with pytest.raises(InputError, match="8,240 listed images, and 8,239 were found"):
        read_released(REGDB, tmp_path)
    shutil.rmtree(folder / "idx")
    with pytest.raises(InputError, match=r"idx/train_visible_1\.txt is missing .* lacks the splits .* Ye et al"):
        read_released(REGDB, tmp_path)
    with pytest.raises(MissingData, match=r"github\.com/wuancong"):
        read_released(SYSU, tmp_path)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("RegDB.zip", r"RegDB\.zip is there: unpack it"),
        ("RegDB/images/1.bmp", "holds images, but no folder idx or visible"),
        ("RegDB/train_rgb_resized_img.npy", r"holds train_rgb_resized_img\.npy.* it needs the images"),
    ],
)
def test_what_is_there_instead_of_a_dataset_is_named(tmp_path, file, message):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    with pytest.raises(MissingData, match=message):
        locate(REGDB, tmp_path)


def test_a_dataset_under_another_name_is_found_and_one_without_splits_is_explained(generated, tmp_path):
    folder = linked_copy(generated.dataset("regdb").folder, tmp_path / "thermal data")
    assert locate(REGDB, folder) == locate(REGDB, tmp_path) == folder
    shutil.rmtree(folder / "idx")
    with pytest.raises(InputError, match="Cross-Modal-Re-ID-baseline says how to get"):
        read_folder(REGDB, folder)


def test_a_web_page_saved_as_the_official_draws_is_caught_by_check_data(generated, tmp_path, cli, monkeypatch):
    folder = linked_copy(generated.dataset("sysu").folder, tmp_path / "data/SYSU-MM01")
    monkeypatch.setattr("harness.data.sources.read_released", lambda declared, _: read_folder(declared, folder))
    (folder / "exp/rand_perm_cam.mat").unlink(missing_ok=True)
    (folder / "exp/rand_perm_cam.mat").write_text("<!DOCTYPE html><title>GitHub</title>")
    done = cli("check-data", "--data-root", folder.parent, "--dataset", "sysu")
    assert done.code == 2
    assert "does not hold the official draws" in done.err


@pytest.mark.parametrize(("palette", "code"), [("jet", 2), ("rainbow", 2), ("gray", 0), ("inferno", 0)])
def test_a_palette_in_which_hot_is_not_bright_is_refused(tmp_path, cli, palette, code):
    manifest = write_manifest(tmp_path / "own", people=6)
    for file in manifest.parent.glob("infrared/*/*"):
        heat = np.asarray(Image.open(file).convert("L"), float)
        Image.fromarray(colormaps[palette]((heat - heat.min()) / np.ptp(heat), bytes=True)[..., :3]).save(file)
    done = cli("check-data", "--dataset", manifest)
    assert done.code == code
    if code:
        assert "Export them as grayscale" in done.err
    else:
        assert "Export them as grayscale" not in done.err


def test_an_incomplete_copy_is_refused_with_both_counts(generated, tmp_path):
    linked_copy(generated.dataset("sysu").folder, tmp_path / "SYSU-MM01")
    with pytest.raises(InputError, match="train_visible: expected 22,258, found 720"):
        read_released(SYSU, tmp_path)


def test_an_unreadable_image_is_refused_before_training(tmp_path, cli, workspace):
    manifest = write_manifest(tmp_path / "own")
    image = manifest.parent / "infrared/005/1.png"
    image.write_bytes(image.read_bytes()[:200])
    for command in (["check-data"], ["run", "ssrl/table3", "--profile", "demo"]):
        done = cli(*command, "--dataset", manifest)
        assert done.code == 2
        assert str(image) in done.err
    assert workspace.runs() == []


def test_the_cache_follows_size_filter_split_and_content(tmp_path):
    manifest = write_manifest(tmp_path / "own")

    def cached(recipe=SMALL, cache="cache"):
        return np.array(Sources(tmp_path / cache, manifest=manifest).images("manifest", recipe))

    first = cached()
    assert cached(Recipe(image_height=32, image_width=16)).shape == (84, 32, 16, 3)
    assert not np.array_equal(cached(Recipe(image_height=48, image_width=16, resize_filter="bilinear")), first)

    image = manifest.parent / "visible/000/0.png"
    times = image.stat()
    image.write_bytes(image.with_name("1.png").read_bytes())
    os.utime(image, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert not np.array_equal(cached(), first)
    assert np.array_equal(cached(), cached(cache="fresh"))

    before = Sources(tmp_path / "cache", manifest=manifest).fingerprint("manifest")
    manifest.write_text(
        manifest.read_text()
        .replace("003,visible,0,test", "003,visible,0,train")
        .replace("003,infrared,1,test", "003,infrared,1,train")
    )
    assert Sources(tmp_path / "cache", manifest=manifest).fingerprint("manifest") != before


def test_a_copy_has_the_same_fingerprint_and_is_never_written_to(manifest, tmp_path):
    copy = shutil.copytree(manifest.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    files = set(copy.rglob("*"))
    original = Sources(tmp_path / "a", manifest=manifest)
    copied = Sources(tmp_path / "b", manifest=copy / "manifest.csv")
    copied.images("manifest", SMALL)
    assert copied.fingerprint("manifest") == original.fingerprint("manifest")
    assert set(copy.rglob("*")) == files


def test_a_half_written_cache_is_never_read(tmp_path):
    def read(index, fails_at=None):
        if index == fails_at:
            raise KeyboardInterrupt
        return np.full((2, 2), index % 256, np.uint8)

    file = tmp_path / "stack.npy"
    expected = np.stack([read(index) for index in range(600)])
    with pytest.raises(KeyboardInterrupt):
        cached_stack(file, 600, lambda index: read(index, 400), "")
    assert np.array_equal(cached_stack(file, 600, read, ""), expected)
    os.truncate(file, 1000)
    assert np.array_equal(cached_stack(file, 600, read, ""), expected)


def test_the_cache_is_built_in_bounded_memory(tmp_path):
    tracemalloc.start()
    stack = cached_stack(tmp_path / "stack.npy", 4000, lambda _: np.ones((100, 100), np.uint8), "")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes / 5


def test_exif_rotation_alpha_and_gray(tmp_path):
    upright = np.random.default_rng(0).integers(256, size=(4, 2, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "turned.png", (4, 2), infrared=False), upright)
    Image.fromarray(np.array([[[9, 8, 7, 255], [9, 8, 7, 0]]], np.uint8)).save(tmp_path / "cut.png")
    assert read_image(tmp_path / "cut.png", (1, 2), infrared=False).tolist() == [[[9, 8, 7], [0, 0, 0]]]
    Image.new("L", (1, 1), 77).save(tmp_path / "gray.bmp")
    assert read_image(tmp_path / "gray.bmp", (1, 1), infrared=False).tolist() == [[[77, 77, 77]]]


@pytest.mark.parametrize(("name", "protocol"), [("sysu", "all"), ("regdb", "i2v")])
def test_the_demos_raw_pixels_score_near_chance(generated, name, protocol):
    scorer = Scorer(generated.dataset(name), 1, dataset_named(name).protocol(protocol))
    pixels = generated.images(name, SMALL)[scorer.shots].reshape(len(scorer.shots), -1).astype(np.float32)
    for vectors in (pixels, pixels - pixels.mean(axis=1, keepdims=True)):
        assert scorer(Features(scorer.shots, vectors)).map < scorer.chance.map + 4
