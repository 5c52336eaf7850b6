"""Which GPUs this torch can train on, and why not the others."""

from typing import NamedTuple

lazy import torch

from harness.base.console import say
from harness.base.errors import InputError
from harness.runtime.devices import Card, gpu_indices, visible_cards

LEAST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
INSTALL = "pytorch.org/get-started has the command"
CUDA_12_BUILD = (
    "torch 2.14 built for CUDA 12.6, if pytorch.org lists one for Python 3.15, or else release 0.2.0 of this harness "
    "on Python 3.14 (see GPUs in docs/reproducing.md)"
)


class Gpu(NamedTuple):
    device: str
    name: str
    card: Card | None  # what nvidia-smi says of it
    fault: str  # why it cannot be used, and the remedy; empty if it can


def survey(needed_gib: float = 0) -> list[Gpu]:
    """Lists every visible GPU, those that torch cannot reach included. It takes no memory on any."""
    cards = visible_cards()
    if not torch.cuda.is_available():
        return [
            Gpu(f"cuda:{index}", card.name, card, _why_unreachable(card, torch.version.cuda))
            for index, card in enumerate(cards)
        ]
    by_uuid = {card.uuid.removeprefix("GPU-"): card for card in visible_cards(all_of_them=True)}
    torch.cuda.init()  # until then torch counts the driver's cards, and under MIG CUDA has fewer
    gpus = []
    for index in range(torch.cuda.device_count()):
        properties = torch.cuda.get_device_properties(index)
        card = by_uuid.get(str(properties.uuid))
        fault = ""
        if torch.version.cuda and not has_kernels(properties.major, properties.minor, torch.cuda.get_arch_list()):
            build = CUDA_12_BUILD if properties.major < 10 else f"torch built for CUDA 13 ({INSTALL})"
            fault = f"torch {torch.__version__} has no kernels for it. Install {build}."
        elif card and card.why_closed:
            fault = card.why_closed
        elif card and card.free_gib is not None and card.free_gib < needed_gib:
            fault = f"it has {card.free_gib:.1f} GiB free, and a run needs at least {needed_gib:g}. Free its memory."
        gpus.append(Gpu(f"cuda:{index}", properties.name, card, fault))
    return gpus


def has_kernels(major: int, minor: int, built_for: list[str]) -> bool:
    """Machine code runs on later cards of its own generation, and PTX on any later card."""
    for name in built_for:
        kind, number = name.split("_")
        built = divmod(int(number.rstrip("af")), 10)
        if built <= (major, minor) and (kind == "compute" or built[0] == major):
            return True
    return False


def _why_unreachable(card: Card, cuda: str | None) -> str:
    if cuda is None:
        return f"this torch was built without CUDA. Install a CUDA build of torch and torchvision ({INSTALL})."
    least = LEAST_DRIVER.get(int(cuda.split(".")[0]), 0)
    driver = int(card.driver.split(".")[0])
    if driver >= least:
        return (
            f"torch cannot start CUDA, although driver {card.driver} is new enough. Restart the machine or container."
        )
    instead = f", or install {CUDA_12_BUILD}" if driver >= LEAST_DRIVER[12] else ""
    return f"this torch needs driver {least} or later, and the machine has {card.driver}. Update the driver{instead}."


def usable_devices(option: str, *, needed_gib: float = 0, cpu_will_do: bool = True) -> list[str]:
    """Turns --device into the devices to use.

    A machine whose GPUs are all unusable is refused, unless the work is light enough for its CPU.
    """
    wanted = gpu_indices(option)
    if wanted == []:
        return ["cpu"]
    gpus = survey(needed_gib)
    is_auto = option.lower() == "auto"
    if (wanted and max(wanted) >= len(gpus)) or (not gpus and not is_auto):
        raise InputError(
            f"--device {option} is not here: torch sees {len(gpus)} GPUs. Leave it out, or use --device cpu."
        )
    if wanted:
        gpus = [gpus[index] for index in wanted]
    faults = [f"Cannot use {gpu.device} ({gpu.name}): {gpu.fault}" for gpu in gpus if gpu.fault]
    usable = [gpu.device for gpu in gpus if not gpu.fault]
    if faults and not usable and not (is_auto and cpu_will_do):
        raise InputError(f"{faults[0]} --device cpu does without it, at seconds a step.")
    for fault in faults:
        say(fault)
    return usable or ["cpu"]
