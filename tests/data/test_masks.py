"""Shape masks."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from harness.base.errors import InputError
from harness.data.augment import normalise
from harness.data.masks import sam
from harness.data.masks.decoding import read_mask
from harness.data.masks.review import review
from harness.data.masks.sources import is_supplied, mask_files, mask_source, supplied_masks, training_masks
from harness.data.pixels import Pixels
from harness.data.sampler import Sampler
from harness.data.sources import Sources
from harness.spec.recipe import Recipe
from harness.training.feed import Feed
from tests.helpers import SHARED, needs_real_crops, write_manifest

NATIVE = Recipe(image_height=144, image_width=48)


@pytest.fixture
def unmasked(tmp_path):
    """Writes a manifest with no mask column, whose true masks lie in a folder beside it."""
    manifest = write_manifest(tmp_path / "own")
    manifest.write_text("\n".join(line.rsplit(",", 1)[0] for line in manifest.read_text().splitlines()))
    return manifest


def test_masks_pair_by_path_whatever_their_suffix_and_neighbours(unmasked, tmp_path):
    folder = unmasked.parent / "masks"
    true = shutil.copytree(folder, tmp_path / "true")
    Image.open(folder / "visible/005/1.png").convert("L").save(folder / "visible/005/1.bmp")
    (folder / "visible/005/1.png").rename(folder / "visible/005/00.png")
    sources = Sources(tmp_path / "cache", manifest=unmasked, masks=folder)
    dataset = sources.dataset("manifest")
    masks = training_masks(sources, "manifest", NATIVE)
    for index in dataset.trained_shots():
        assert np.array_equal(masks[index, ..., 0] > 0, np.asarray(Image.open(true / dataset.shots[index].path)))


def test_each_silhouette_in_a_batch_is_its_own_images_with_the_same_crop_flip_and_erasure(unmasked, tmp_path):
    folder = unmasked.parent / "masks"
    for mask in folder.rglob("*.png"):  # each image becomes its own mask, so that the two must come out equal
        Image.open(mask).convert("L").save(unmasked.parent / mask.relative_to(folder))
    sources = Sources(tmp_path / "cache", manifest=unmasked, masks=folder)
    images = Pixels(sources.images("manifest", NATIVE), torch.device("cpu"), resident=False)
    masks = Pixels(training_masks(sources, "manifest", NATIVE), torch.device("cpu"), resident=False)
    feed = Feed(Sampler(sources.dataset("manifest"), 1, replace(NATIVE, steps_per_epoch=3)), images, masks)
    for _ in feed.epoch(0, 0):
        batch = feed.batches[0]
        assert torch.equal(batch.shapes(), batch.images())
        assert not torch.equal(batch.shapes(), normalise(batch.pixels))
        assert len(batch.masks.unique(dim=0)) > len(batch.masks) / 3


def test_a_missing_mask_is_refused_but_test_images_need_none(unmasked, tmp_path):
    folder = unmasked.parent / "masks"
    before = mask_source(Sources(tmp_path, manifest=unmasked, masks=folder), "manifest")
    shutil.rmtree(folder / "visible/000")
    assert mask_source(Sources(tmp_path, manifest=unmasked, masks=folder), "manifest") == before
    (folder / "infrared/009/2.png").rename(folder / "infrared/009/3.png")
    with pytest.raises(InputError, match=r"60 masks are needed and 59 were found .* infrared/009/2\.png"):
        mask_source(Sources(tmp_path, manifest=unmasked, masks=folder), "manifest")


def test_blank_masks_are_reported_by_modality_and_refused_when_most_are(unmasked, cli, workspace):
    folder = unmasked.parent / "masks"
    blank = Image.new("L", (48, 144))
    options = ("--dataset", unmasked, "--masks", folder, "--profile", "demo")
    for file in folder.glob("infrared/005/*"):
        blank.save(file)
    (reviewed,) = json.loads(cli("shapes", *options, "--json").out)["datasets"]
    assert reviewed["visible"]["blank"] == 0
    assert reviewed["infrared"]["blank"] == 0.1
    assert reviewed["source"] == "supplied by the user"
    assert Image.open(reviewed["contact_sheet"]).height > 4 * 64
    for file in folder.glob("infrared/*/*"):
        blank.save(file)
    done = cli("run", "hiw/table3", *options)
    assert done.code == 2
    assert "infrared 100% blank" in done.err
    assert workspace.runs() == []


@pytest.mark.parametrize("person", [[1], [13], [255], [0, 0, 85], [0, 0, 0, 255]])
def test_labels_colours_and_alpha_all_mark_the_person(tmp_path, person):
    Image.fromarray(np.array([[person, [0] * len(person)]] * 2, np.uint8).squeeze()).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png", (2, 2)).tolist() == [[255, 0]] * 2


def forms_of(clean):
    """Returns one silhouette in the forms in which parsers and editors save it."""
    white = Image.fromarray(clean * np.uint8(255))
    soft = np.asarray(white.filter(ImageFilter.GaussianBlur(2)))
    labels = (clean * (1 + np.arange(len(clean))[:, None] // 20)).astype(np.uint8)
    stray = labels.copy()
    stray[70, 24] = 255
    return {
        "soft-rgb.png": Image.fromarray(soft).convert("RGB"),
        "soft-rgb.jpg": Image.fromarray(soft).convert("RGB"),
        "soft-254.png": Image.fromarray(np.minimum(soft, 254)),
        "labels.png": Image.fromarray(labels),
        "labels-and-255.png": Image.fromarray(stray),
        "palette.png": white.convert("RGB").quantize(2),
        "float.tiff": Image.fromarray(soft.astype(np.float32) / 255 * 0.98 + 0.01),
        "logits.tiff": Image.fromarray(soft.astype(np.float32) - 127.5),
        "deep.png": Image.fromarray(soft.astype(np.uint16) * 257),
    }


def test_every_form_of_a_mask_gives_the_clean_silhouette(manifest, tmp_path):
    rows, columns = np.ogrid[:144, :48]
    clean = ((rows - 72) / 66) ** 2 + ((columns - 24) / 15) ** 2 < 1
    for name, image in forms_of(clean).items():
        image.save(tmp_path / name)
        assert ((read_mask(tmp_path / name, clean.shape) > 0) != clean).mean() < 0.01, name


def test_runs_on_masks_that_were_once_misread_are_not_taken_for_runs_on_these(unmasked, tmp_path):
    folder = unmasked.parent / "masks"
    assert not mask_source(Sources(tmp_path, manifest=unmasked, masks=folder), "manifest").endswith("-2")
    for file in folder.rglob("*.png"):
        Image.open(file).convert("RGB").filter(ImageFilter.GaussianBlur(2)).save(file)
    assert mask_source(Sources(tmp_path, manifest=unmasked, masks=folder), "manifest").endswith("-2")


@pytest.mark.parametrize("fault", ["specks", "inverted"])
def test_masks_that_show_no_shape_are_refused(unmasked, cli, fault):
    for file in (unmasked.parent / "masks").glob("infrared/*/*"):
        if fault == "inverted":
            mask = ~np.asarray(Image.open(file))
        else:
            mask = np.pad(np.ones((4, 4), bool), ((70, 70), (22, 22)))
        Image.fromarray(mask).save(file)
    done = cli("shapes", "--dataset", unmasked, "--masks", unmasked.parent / "masks", "--profile", "demo")
    assert done.code == 2
    assert "blank, specks or inverted" in done.err


def test_the_images_themselves_and_arrays_are_not_taken_for_masks(unmasked, tmp_path):
    with pytest.raises(InputError, match="are its images themselves"):
        mask_source(Sources(tmp_path, manifest=unmasked, masks=unmasked.parent), "manifest")
    for file in (unmasked.parent / "masks").rglob("*.png"):
        file.rename(file.with_suffix(".npy"))
    with pytest.raises(InputError, match=r"NumPy arrays, such as \d\.npy"):
        mask_source(Sources(tmp_path, manifest=unmasked, masks=unmasked.parent / "masks"), "manifest")


@pytest.mark.parametrize("named", ["masks", "masks/SYSU_MM01_SHAPE"])
def test_sgiels_maps_serve_sysu_and_sam_makes_the_rest(generated, tmp_path, named):
    sysu = generated.dataset("sysu")
    regdb = generated.dataset("regdb")
    shutil.copytree(sysu.folder / "masks", tmp_path / "masks/SYSU_MM01_SHAPE")
    sources = Sources(tmp_path / "cache", masks=tmp_path / named)
    assert all(supplied_masks(sources, sysu, sysu.trained_shots()))
    assert not is_supplied(sources, regdb)


def test_a_node_without_a_network_is_told_how_to_get_sam(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    command = f"hf download {sam.MODEL} config.json model.safetensors --revision {sam.REVISION}"
    with pytest.raises(InputError, match=f"Download it first .* login node: `{command}`"):
        sam.load_sam("cpu")


def test_sam_resumes_and_each_mask_lands_on_its_own_crop(unmasked, tmp_path, monkeypatch):
    canvases = []

    class Bright:
        """Stands in for SAM: finds whatever is bright inside each prompt's box."""

        device = torch.device("cpu")

        def __call__(self, pixel_values, input_boxes, **_):
            canvases.append(len(input_boxes[0]))
            if len(canvases) == 2:
                raise KeyboardInterrupt
            logits = torch.nn.functional.avg_pool2d(pixel_values[:, :1], 4)
            return SimpleNamespace(pred_masks=logits[None].expand(-1, canvases[-1], -1, -1, -1))

    for mask in (unmasked.parent / "masks").rglob("*.png"):
        Image.open(mask).convert("L").save(unmasked.parent / mask.relative_to(unmasked.parent / "masks"))
    monkeypatch.setattr(sam, "load_sam", lambda device: Bright())
    sources = Sources(tmp_path / "cache", manifest=unmasked)
    with pytest.raises(KeyboardInterrupt):
        training_masks(sources, "manifest", NATIVE)
    masks = training_masks(sources, "manifest", NATIVE)
    images = sources.images("manifest", NATIVE)
    assert canvases == [32, 28, 28]
    for index in sources.dataset("manifest").trained_shots():
        assert ((masks[index] > 0) == (images[index] > 127)).mean() > 0.96


@pytest.mark.slow
def test_sam_finds_generated_pedestrians(unmasked, tmp_path):
    sources = Sources(tmp_path / "cache", manifest=unmasked)
    dataset = sources.dataset("manifest")
    shots = dataset.trained_shots()[::2]
    made = np.array([read_mask(file, (144, 48)) for file in mask_files(sources, dataset, shots)]) > 0
    true = np.array([Image.open(unmasked.parent / "masks" / dataset.shots[index].path) for index in shots])
    assert (made & true).sum() / (made | true).sum() > 0.7


@pytest.mark.slow
@needs_real_crops
def test_sam_gives_plausible_masks_of_real_visible_and_thermal_crops(tmp_path):
    sources = Sources(tmp_path, manifest=SHARED / "real/manifest.csv")
    reviewed = review(sources.dataset("manifest"), training_masks(sources, "manifest", NATIVE))
    for modality, shares in reviewed.items():
        assert shares["blank"] == 0, modality
        assert shares["implausible"] < 0.3, modality
