"""`bench`."""

import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy import torch

from harness.base.console import say
from harness.base.errors import unknown
from harness.base.serialisation import encode
from harness.cli.options import AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.data.sources import Sources
from harness.workspace.store import Workspace
lazy from harness.bench import Measure, projection, steps, waits
lazy from harness.bench.measures import measure_candidates, measure_model
lazy from harness.bench.models import MODELS
lazy from harness.execution.tasks import WorkerContext
lazy from harness.runtime.environment import describe_environment
lazy from harness.runtime.gpus import usable_devices
lazy from harness.runtime.precision import compute_dtype

PARTS = "ssrl hiw-regdb hiw-sysu deen agw hct caj dns pmt training scoring data masks pictures commands tools verify"
ON_REQUEST = "candidates"


@command("profile device")
def bench(
    options: Options,
    parts: Annotated[
        list[str] | None, Argument(help=f"Default: all of {PARTS}. Or {ON_REQUEST}, which takes long.")
    ] = None,
    scale: Annotated[int, Option(min=1, max=10, help="Multiplies the inputs of the parts from scoring on.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Time the harness beside the field's plain loop. Models are full-size on a GPU, and the demo's on a CPU."""
    parts = parts or PARTS.split()
    known = [*PARTS.split(), ON_REQUEST]
    for part in parts:
        if part not in known:
            raise unknown("part", part, known)

    device = torch.device(usable_devices(options.device)[0])
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    profile = options.profile or ("paper" if on_gpu else "demo")
    skipped = {part: why for part, why in _unmeasurable(on_gpu).items() if part in parts}
    measures: list[Measure] = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        context = WorkerContext(Workspace(folder / "rungs"), Sources(folder / "rungs"))  # so its compile cache is cold
        measurers: dict[str, Callable[[], Iterable[Measure]]] = {
            **{part: partial(measure_model, context, part, profile, device) for part in MODELS},
            "training": partial(steps.measure_training, folder, device),
            ON_REQUEST: partial(measure_candidates, context, profile, device),
            "scoring": partial(waits.measure_scoring, scale),
            "data": partial(waits.measure_data, folder, scale),
            "masks": partial(waits.measure_masks, device),
            "pictures": partial(waits.measure_pictures, device, scale),
            "commands": partial(waits.measure_commands, folder, scale),
            "tools": partial(waits.measure_tools, folder, scale),
            "verify": partial(waits.measure_verify, folder, scale),
        }
        for part in parts:
            if part in skipped:
                say(f"{part}: not measured, as {skipped[part]}.")
            else:
                say(f"Measuring {part}.")
                measures += measurers[part]()
    if profile != "demo":
        measures += list(projection.project(measures))

    environment = describe_environment(device, compute_dtype("mixed", device))
    models = "demo" if profile == "demo" else "full-size"
    if as_json:
        listed = [measure._asdict() | {"speed_up": measure.speed_up} for measure in measures]
        print_json({"environment": encode(environment), "models": models, "measures": listed, "not_measured": skipped})
        return
    print(f"{environment.device}, torch {environment.torch}, {models} models.")
    print_table(["Part", "What", "Ours", "Baseline", "Speed-up", "Note"], map(_as_line, measures))


def _unmeasurable(on_gpu: bool) -> dict[str, str]:
    """Gives the reason for each part that cannot be measured here."""
    reasons = {}
    if not on_gpu:
        reasons["training"] = reasons[ON_REQUEST] = "the compiled step needs a GPU"
    if not find_spec("transformers"):
        reasons["masks"] = "the extra [sam] is not installed"
    return reasons


def _as_line(measure: Measure) -> list[str]:
    ours = f"{measure.ours:.4g} {measure.unit}"
    baseline = f"{measure.baseline:.4g} {measure.unit}" if measure.baseline else ""
    speed_up = f"{measure.speed_up:.1f}x" if measure.speed_up else ""
    return [measure.part, measure.what, ours, baseline, speed_up, measure.note]
