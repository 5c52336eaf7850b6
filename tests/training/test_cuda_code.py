"""The code that Inductor writes for a GPU, checked with none."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from harness.kernels.check import KERNELS
from tests.helpers import PROJECT

pytestmark = pytest.mark.skipif(
    not (torch.version.cuda and shutil.which("gcc") and sys.platform == "linux"),
    reason="needs Linux, gcc and a CUDA build of torch",
)


def printed_by(module, *words):
    command = [sys.executable, "-m", module, *words]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def counts(*words):
    return printed_by("tests.cuda_code", *words, "--json")


def test_our_kernels_assemble_and_their_products_reach_the_tensor_cores():
    expected = {"kernels": sorted(KERNELS), "on tensor cores": ["covariance", "product", "variance_backward"]}
    assert printed_by("tests.kernels.assemble", "sm_86", "sm_90") == {"sm_86": expected, "sm_90": expected}


@pytest.mark.slow
def test_a_small_steps_highest_rung_is_written():
    counted = counts("agw", "--profile", "demo")
    assert counted["rung"] == "folded"
    # Stems, two narrow stages, the 3x3 of two folded ones and two non-local blocks, forward and back.
    assert counted["convolutions"] == 2 * (2 + 2 * 4 + 2 + 2 * 4)


@pytest.mark.slow
def test_a_small_steps_kernels_are_written_and_assemble():
    counted = counts("agw", "--profile", "demo", "--rung", "compiled", "--assemble")
    assert counted["convolutions"] == 2 * (2 + 4 * 4 + 2 * 4)  # stems, stages and non-local blocks, forward and back
    assert 50 < counted["assembled"] <= counted["launches"] < 200


@pytest.mark.slow
@pytest.mark.parametrize("card", ["sm_75", "sm_86", "sm_90"])
@pytest.mark.parametrize("part", ["ssrl", "hiw-regdb"])
def test_both_papers_kernels_assemble_for_each_generation_of_card(part, card):
    assert counts(part, "--profile", "demo", "--card", card, "--assemble")["assembled"] > 100


@pytest.mark.slow
@pytest.mark.parametrize("card", ["sm_86", "sm_90"])
def test_every_tile_assembles_at_hiw_nets_real_shapes(card):
    counted = counts("hiw-regdb", "--card", card, "--assemble")
    assert counted["rung"] == "folded"
    assert counted["assembled"] > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "rung", "launches", "gigabytes"),
    [
        ("ssrl", "folded", 900, 18),
        ("hiw-regdb", "folded", 900, 60),
        ("ssrl", "compiled", 1250, 24.8),
        ("hiw-regdb", "compiled", 1100, 80),
    ],
)
def test_a_full_size_step_keeps_to_its_launches_and_bytes(part, rung, launches, gigabytes):
    counted = counts(part, "--rung", rung)
    assert counted["launches"] <= launches
    assert counted["gigabytes"] <= gigabytes
