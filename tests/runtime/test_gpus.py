"""Machines that cannot train, as nvidia-smi and torch would describe them."""

import os
from types import SimpleNamespace

import pytest
import torch

from harness.base.errors import InputError
from harness.execution.prepare import choose_devices
from harness.methods.ssrl import SSRL
from harness.runtime.devices import local_device_names
from harness.runtime.gpus import has_kernels
from harness.spec.profiles import under_profile
from harness.spec.run import RunSpec

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(*cards, driver="580.65.06", cuda="13.0", starts=True, mode="Default", user="", in_cuda=None):
        """Each card is a name, a capability, and its free MiB. `user` is a process on the first."""
        lines = f"case $1 in --query-compute-apps=*) echo '{user and 'GPU-0, ' + user}'; exit;; esac\n"
        for n, (name, _, free) in enumerate(cards):
            lines += f"echo 'GPU-{n}, {driver}, {free}, {mode}, {name}'\n"
        tool = tmp_path / "nvidia-smi"
        tool.write_text(f"#!/bin/sh\n{lines}")
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        properties = [
            SimpleNamespace(name=name, major=capability // 10, minor=capability % 10, uuid=n)
            for n, (name, capability, _) in enumerate(cards)
        ][:in_cuda]
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "init", lambda: setattr(torch.cuda, "device_count", lambda: len(properties)))
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: properties[index])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)

    return install


def devices(profile="paper", option="auto", trains_here=True):
    spec = RunSpec(method=SSRL(), recipe=under_profile(SSRL().recipe("sysu"), profile), dataset="sysu", data="")
    return choose_devices(None, option, [spec], trains_here)


@pytest.mark.parametrize(
    ("capability", "runs"), [(61, False), (70, False), (75, True), (89, True), (110, False), (130, True)]
)
def test_kernels_serve_their_own_generation_and_ptx_any_later_one(capability, runs):
    assert has_kernels(*divmod(capability, 10), CUDA_13) == runs


@pytest.mark.parametrize(
    ("card", "options", "message"),
    [
        (("Tesla V100", 70, 30_000), {}, "no kernels for it. Install torch 2.14 built for CUDA 12.6"),
        (("A100", 80, 40_000), {"driver": "550.54", "starts": False}, "needs driver 580 .* has 550.54.* CUDA 12.6"),
        (("A100", 80, 40_000), {"driver": "470.1", "starts": False}, r"has 470.1. Update the driver\."),
        (("A100", 80, 40_000), {"cuda": None, "starts": False}, "built without CUDA"),
        (("A100", 80, 512), {}, "0.5 GiB free"),
    ],
)
def test_full_size_runs_are_refused_with_the_remedy_and_the_demo_takes_the_cpu(machine, capsys, card, options, message):
    machine(card, **options)
    with pytest.raises(InputError, match=message):
        devices()
    assert devices("demo") == ["cpu"]
    assert card[0] in capsys.readouterr().err
    assert devices(option="cpu") == devices(trains_here=False) == ["cpu"]


def test_a_full_gpu_is_left_out(machine, capsys):
    machine(("A100", 80, 900), ("A100", 80, 40_000), ("A100 in parts", 80, "[N/A]"))
    assert devices() == ["cuda:1", "cuda:2"]
    assert "cuda:0" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"0\.9 GiB free"):
        devices(option="cuda:0")


def test_under_mig_only_the_devices_that_cuda_has_are_counted(machine):
    machine(("A100 MIG 3g.20gb", 80, "[N/A]"), ("A100", 80, 40_000), in_cuda=1)
    assert devices() == ["cuda:0"]


@pytest.mark.parametrize(
    ("mode", "user", "usable"),
    [
        ("Exclusive_Process", "1, python", ["cuda:1"]),
        ("Exclusive_Process", "", ["cuda:0", "cuda:1"]),
        ("Exclusive_Process", "OURS, python", ["cuda:0", "cuda:1"]),
        ("Exclusive_Process", "1, /usr/bin/nvidia-cuda-mps-server", ["cuda:0", "cuda:1"]),
        ("Default", "1, python", ["cuda:0", "cuda:1"]),
    ],
)
def test_a_card_that_another_process_has_to_itself_is_left_out(machine, mode, user, usable):
    machine(("A100", 80, 39_000), ("A100", 80, 40_000), mode=mode, user=user.replace("OURS", str(os.getpid())))
    assert devices() == usable
    assert len(local_device_names("auto", [])) == len(usable)


@pytest.mark.parametrize(("mode", "message"), [("Exclusive_Process", "process 1 has it"), ("Prohibited", "Prohibited")])
def test_a_closed_card_is_refused_with_the_reason(machine, mode, message):
    machine(("A100", 80, 39_000), mode=mode, user="1, python")
    with pytest.raises(InputError, match=message):
        devices()
