"""Finished weights: one safetensors file that carries its own spec, and the model that loads from it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from harness.base.console import with_progress
from harness.base.errors import InputError, some
from harness.base.processes import cpu_count
from harness.data.images import read_image, refuse_rainbow
from harness.data.index import DatasetIndex
from harness.evaluation.embedding import batch_size, embed_pixels
from harness.methods.build import build_network
from harness.methods.network import Network
from harness.runtime.tensor_files import check_layers
from harness.spec.dataset import Sizes
from harness.spec.run import RunSpec
from harness.workspace.checksums import write_weights
from harness.workspace.records import TrainedOn, WeightsRecord
from harness.workspace.run import Run


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    spec: RunSpec
    trained_on: TrainedOn

    def embed(self, files: Sequence[str | Path], *, infrared: bool) -> np.ndarray:
        """Returns unit-length float16 features of image files of one modality, a row each."""
        recipe = self.spec.recipe
        device = next(self.network.parameters()).device
        size = recipe.image_height, recipe.image_width
        as_gray = infrared and not self.spec.keeps_tint
        if as_gray:
            refuse_rainbow(files)
        read = partial(read_image, size=size, infrared=as_gray, resize_filter=recipe.resize_filter)
        count = batch_size(device, *size)
        blocks = []
        with ThreadPoolExecutor(cpu_count()) as pool:
            for start in with_progress(range(0, len(files), count), "Embedding"):
                pixels = torch.from_numpy(np.stack(list(pool.map(read, files[start : start + count]))))
                blocks.append(embed_pixels(self.network, pixels.to(device), infrared).cpu().numpy())
        return np.concatenate(blocks)


def save_weights(run: Run, network: Network, dataset: DatasetIndex) -> None:
    trial = run.record.spec.trial
    trained = dataset.trained_on(trial)
    tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in network.state_dict().items()}
    record = WeightsRecord(
        spec=run.record.spec,
        code=run.record.code,
        trained_people=trained.people,
        trained_images=trained.images,
        sizes=tuple(dataset.sizes(trial)),
    )
    write_weights(run.weights_file, save(tensors), record)


def load_weights(network: Network, content: bytes, file: Path) -> None:
    weights = load(content)
    check_layers(weights, network.state_dict(), f"{file} does not fit its model")
    if extra := network.load_state_dict(weights, strict=False).unexpected_keys:
        raise InputError(f"{file} has layers that its model lacks: {some(sorted(extra))}.")


def trained_model(file: Path, content: bytes, record: WeightsRecord, device: torch.device) -> TrainedModel:
    """Builds the model from what `read_weights` gives. The caller knows that the method's code is what trained it."""
    spec = RunSpec.from_stored(record.spec)
    sizes = Sizes(*record.sizes) if record.sizes else Sizes(len(record.trained_people))
    network = build_network(spec, sizes, device, None)
    load_weights(network, content, file)
    return TrainedModel(network.eval(), spec, record.trained_on)
