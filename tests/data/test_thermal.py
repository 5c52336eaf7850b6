"""Raw thermal counts and tinted infrared."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from harness.base.errors import InputError
from harness.data.images import image_problem, read_image
from harness.data.sources import Sources
from harness.spec.recipe import Recipe
from tests.helpers import write_manifest

COUNTS = np.linspace(6_200, 6_500, 64 * 32).reshape(64, 32).astype(np.uint16)


def grays(file, counts):
    Image.fromarray(counts).save(file)
    return read_image(file, counts.shape, infrared=True)[..., 0].astype(int)


def write_deep_colour(file, counts):
    """Pillow cannot write a 16-bit PNG of three channels."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    lines = b"".join(b"\0" + line.repeat(3).astype(">u2").tobytes() for line in counts)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *counts.shape[::-1], 16, 2, 0, 0, 0))
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b""))


def test_sixteen_bit_thermal_is_stretched_not_clipped(tmp_path):
    assert grays(tmp_path / "hot.png", np.array([[30_000, 30_100, 30_500]], np.uint16)).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize(
    ("name", "dtype", "values"),
    [
        ("dead.png", np.uint16, [0]),
        ("both.tif", np.uint16, [0, 65_535] * 8),
        ("float.tif", np.float32, [np.nan, np.inf, -1e9]),
    ],
)
def test_a_few_pixels_of_any_value_leave_the_others_grays(tmp_path, name, dtype, values):
    spoilt = COUNTS.astype(dtype)
    spoilt[30, : len(values)] = values
    clean = grays(tmp_path / "clean.png", COUNTS)
    assert np.ptp(clean) == 255
    assert np.abs(grays(tmp_path / name, spoilt) - clean)[spoilt == COUNTS].max() <= 2


def test_what_training_cannot_read_check_data_cannot_either(tmp_path):
    Image.fromarray(np.full((8, 8), np.nan, np.float32)).save(tmp_path / "nan.tif")
    dead = COUNTS.copy()
    dead[0, :2] = 0, 65_535
    write_deep_colour(tmp_path / "deep.png", dead)
    for name, message in {"nan.tif": "not finite", "deep.png": "several channels"}.items():
        with pytest.raises(InputError, match=message):
            read_image(tmp_path / name, (8, 8), infrared=True)
        assert message in image_problem(tmp_path / name)


def test_sixteen_bit_colour_that_fills_its_range_is_read(tmp_path):
    write_deep_colour(tmp_path / "photo.png", np.array([[0, 257 * 100, 65_535]]))
    assert read_image(tmp_path / "photo.png", (1, 3), infrared=False)[0, :, 0].tolist() == [0, 100, 255]


def test_only_a_dataset_with_raw_counts_is_named_by_the_stretch(tmp_path, monkeypatch):
    manifest = write_manifest(tmp_path)

    def under_two_stretches():
        fingerprints = set()
        for stretch in ("one", "another"):
            monkeypatch.setattr("harness.data.sources.STRETCH", stretch)
            fingerprints.add(Sources(tmp_path / "cache", manifest=manifest).fingerprint("manifest"))
        return fingerprints

    assert len(under_two_stretches()) == 1
    Image.fromarray(COUNTS).save(tmp_path / "infrared/003/0.png")
    assert len(under_two_stretches()) == 2


def test_a_tint_is_reported_and_only_an_imported_checkpoint_sees_it(tmp_path, cli):
    manifest = write_manifest(tmp_path)
    for file in tmp_path.glob("infrared/*/*.png"):
        gray = np.asarray(Image.open(file).convert("L").convert("RGB")).clip(0, 250)
        Image.fromarray(gray + np.uint8([3, 0, 0])).save(file)
    (checked,) = json.loads(cli("check-data", "--dataset", manifest, "--json").out)["datasets"]
    assert checked["infrared_tint_in_levels"] == pytest.approx(3, abs=0.15)
    assert "infrared is tinted" in cli("check-data", "--dataset", manifest).out

    sources = Sources(tmp_path / "cache", manifest=manifest)
    infrared = [shot.infrared for shot in sources.dataset("manifest").shots]
    for keeps_tint, levels in ((False, 0), (True, 3)):
        pixels = sources.images("manifest", Recipe(image_height=32, image_width=16), keeps_tint=keeps_tint)
        assert np.ptp(pixels[infrared], axis=3).mean() == pytest.approx(levels, abs=0.1)
