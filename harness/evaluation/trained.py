"""Finished weights: one safetensors file that carries its own spec, and the model that loads from it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from harness.base.console import counted
from harness.base.errors import InputError, some
from harness.base.files import replacing
from harness.data.images import read_image
from harness.evaluation.embedding import embed_pixels
from harness.methods.build import build_network
from harness.methods.network import Network
from harness.planning.plugins import load_plugins
from harness.runtime.tensor_files import check_layers, read_tensors
from harness.spec.run import RunSpec
from harness.workspace.run import FORMAT

FILES_AT_ONCE = 32


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    spec: RunSpec
    trained_people: list[str]

    def embed(self, files: Sequence[str | Path], *, infrared: bool) -> np.ndarray:
        """Unit-length float16 features of image files of one modality, a row each."""
        recipe, device = self.spec.recipe, next(self.network.parameters()).device
        size = recipe.image_height, recipe.image_width
        blocks = []
        for start in counted(range(0, len(files), FILES_AT_ONCE), "Embedding"):
            batch = files[start : start + FILES_AT_ONCE]
            pixels = np.stack(
                [read_image(f, size, infrared=infrared, resize_filter=recipe.resize_filter) for f in batch]
            )
            blocks.append(embed_pixels(self.network, torch.from_numpy(pixels).to(device), infrared).cpu().numpy())
        return np.concatenate(blocks)


def load_model(file: str | Path, *, device: str = "cpu", plugins: Sequence[str | Path] = ()) -> TrainedModel:
    """From a file that `export-weights` wrote. `plugins` are the files that declare a method of your own."""
    file = Path(file)
    try:
        with safe_open(file, "pt") as opened:
            stored = json.loads((opened.metadata() or {})["harness"])
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{file} is missing, cut off, or was not written by `export-weights`.") from error
    if stored["format"] > FORMAT:
        raise InputError(f"{file} has format {stored['format']}, and this release reads up to {FORMAT}. Upgrade it.")
    load_plugins([Path(plugin) for plugin in plugins])
    spec = RunSpec.from_json(stored["spec"])
    if spec.method.revision != stored["spec"]["method"]["revision"]:
        raise InputError(
            f"{file} was trained with revision {stored['spec']['method']['revision']} of {spec.method.name!r}, and the "
            f"code is now at {spec.method.revision}. Load it with the code that trained it."
        )
    network = build_network(spec, len(stored["trained_people"]), torch.device(device), None)
    load_weights(network, file)
    return TrainedModel(network.eval(), spec, stored["trained_people"])


def save_weights(file: Path, network: Network, spec: RunSpec, trained_people: Sequence[str]) -> None:
    record = {"format": FORMAT, "spec": spec.to_json(), "trained_people": list(trained_people)}
    tensors = {name: t.to("cpu", copy=True).contiguous() for name, t in network.state_dict().items()}
    with replacing(file) as temporary:
        temporary.write_bytes(save(tensors, {"harness": json.dumps(record)}))


def load_weights(network: Network, file: Path) -> None:
    weights = read_tensors(file)
    check_layers(weights, network.state_dict(), f"{file} does not fit its model")
    if extra := network.load_state_dict(weights, strict=False).unexpected_keys:
        raise InputError(f"{file} has layers that its model lacks: {some(sorted(extra))}.")
