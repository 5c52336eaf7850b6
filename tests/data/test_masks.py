"""Shape masks."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from harness.base.errors import InputError
from harness.data.augment import normalise
from harness.data.images import read_mask
from harness.data.masks import sam
from harness.data.masks.review import review
from harness.data.masks.sources import mask_files, mask_source, training_masks
from harness.data.pixels import Pixels
from harness.data.sampler import Sampler
from harness.data.sources import Sources
from harness.spec.recipe import Recipe
from harness.training.feed import Feed
from tests.helpers import SHARED, needs_real_crops, write_manifest

NATIVE = Recipe(image_height=144, image_width=48)


@pytest.fixture
def unmasked(tmp_path):
    """A manifest with no mask column, whose true masks lie in a folder beside it."""
    manifest = write_manifest(tmp_path / "own")
    manifest.write_text("\n".join(line.rsplit(",", 1)[0] for line in manifest.read_text().splitlines()))
    return manifest


def test_masks_pair_by_path_whatever_their_suffix_and_neighbours(unmasked, tmp_path):
    folder = unmasked.parent / "masks"
    true = shutil.copytree(folder, tmp_path / "true")
    Image.open(folder / "visible/005/1.png").convert("L").save(folder / "visible/005/1.bmp")
    (folder / "visible/005/1.png").rename(folder / "visible/005/00.png")
    sources = Sources(tmp_path / "cache", manifest=unmasked, masks=folder)
    dataset, masks = sources.dataset("manifest"), training_masks(sources, "manifest", NATIVE)
    for index in dataset.trained_shots():
        assert np.array_equal(masks[index, ..., 0] > 0, np.asarray(Image.open(true / dataset.shots[index].path)))


def test_each_silhouette_in_a_batch_is_its_own_images_with_the_same_crop_flip_and_erasure(unmasked, tmp_path):
    folder = unmasked.parent / "masks"
    for mask in folder.rglob("*.png"):  # each image becomes its own mask, so that the two must come out equal
        Image.open(mask).convert("L").save(unmasked.parent / mask.relative_to(folder))
    sources = Sources(tmp_path / "cache", manifest=unmasked, masks=folder)
    arrays = sources.images("manifest", NATIVE), training_masks(sources, "manifest", NATIVE)
    pixels = (Pixels(array, torch.device("cpu"), resident=False) for array in arrays)
    feed = Feed(Sampler(sources.dataset("manifest"), 1, replace(NATIVE, steps_per_epoch=3)), *pixels)
    for _ in feed.epoch(0, 0):
        batch = feed.batch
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
    folder, blank = unmasked.parent / "masks", Image.new("L", (48, 144))
    own = ("--dataset", unmasked, "--masks", folder, "--profile", "demo")
    for file in folder.glob("infrared/005/*"):
        blank.save(file)
    (found,) = json.loads(cli("shapes", *own, "--json").out)["datasets"]
    assert (found["visible"]["blank"], found["infrared"]["blank"], found["source"]) == (0, 0.1, "supplied by the user")
    assert Image.open(found["contact_sheet"]).height > 4 * 96
    for file in folder.glob("infrared/*/*"):
        blank.save(file)
    done = cli("run", "hiw/table3", *own)
    assert (done.code, "infrared 100% blank" in done.err, workspace.runs()) == (2, True, [])


@pytest.mark.parametrize("person", [[1], [13], [255], [0, 0, 85], [0, 0, 0, 255]])
def test_labels_colours_and_alpha_all_mark_the_person(tmp_path, person):
    Image.fromarray(np.array([[person, [0] * len(person)]] * 2, np.uint8).squeeze()).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png", (2, 2)).tolist() == [[255, 0]] * 2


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
            return type("Found", (), {"pred_masks": logits[None].expand(-1, canvases[-1], -1, -1, -1)})

    for mask in (unmasked.parent / "masks").rglob("*.png"):
        Image.open(mask).convert("L").save(unmasked.parent / mask.relative_to(unmasked.parent / "masks"))
    monkeypatch.setattr(sam, "load_sam", lambda device: Bright())
    sources = Sources(tmp_path / "cache", manifest=unmasked)
    with pytest.raises(KeyboardInterrupt):
        training_masks(sources, "manifest", NATIVE)
    masks, images = training_masks(sources, "manifest", NATIVE), sources.images("manifest", NATIVE)
    assert canvases == [32, 28, 28]
    for index in sources.dataset("manifest").trained_shots():
        assert ((masks[index] > 0) == (images[index] > 127)).mean() > 0.96


@pytest.mark.slow
def test_sam_finds_generated_people(unmasked, tmp_path):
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
    shares = review(sources.dataset("manifest"), training_masks(sources, "manifest", NATIVE))
    assert all(found["blank"] == 0 and found["implausible"] < 0.3 for found in shares.values())
