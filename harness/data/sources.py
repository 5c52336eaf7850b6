"""Where this machine finds the data, masks and pretrained weights, and the fingerprints that name them in a spec."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

lazy import numpy as np

from harness.base.errors import InputError, MissingData, require, some
from harness.base.files import digest, file_digest, write_text
from harness.data.datasets.manifest import read_manifest
from harness.data.datasets.reading import read_folder, read_released
from harness.data.demo.stand_in import generate
from harness.data.fingerprint import contents_of
from harness.data.index import DatasetIndex
from harness.data.validation import for_validation
from harness.runtime.hub import hub_weights
from harness.spec.dataset import MANIFEST, Counts, dataset_named, is_validation, whole_dataset
from harness.spec.imported import Imported
from harness.spec.recipe import Recipe
from harness.spec.run import IMAGENET
lazy from harness.data.cache import cached_stack
lazy from harness.data.images import has_raw_counts, read_image

GENERATED = "generated-1"  # raise the number when the generator draws anything differently
STRETCH = "stretch-2"  # likewise when raw counts become other grays
DEEP_SUFFIXES = (".png", ".tif", ".tiff")  # only these can hold them
# How the SHA-256 of IMAGENET1K_V1 begins, as the hub and as torchvision distribute it.
IMAGENET_DIGESTS = ("5d061a3c593d795b", "0676ba61")


@dataclass(frozen=True)
class Sources:
    cache: Path
    data_root: Path | None = None
    manifest: Path | None = None
    masks: Path | None = None
    weights: Path | None = None
    generated: bool = False  # the demo's pedestrians stand in for each dataset that has a demo
    _datasets: dict[str, DatasetIndex] = field(default_factory=dict, compare=False, repr=False, init=False)
    _fingerprints: dict[str, str] = field(default_factory=dict, compare=False, repr=False, init=False)

    def __reduce__(self) -> tuple:
        """Another process reads the files afresh."""
        return Sources, (self.cache, self.data_root, self.manifest, self.masks, self.weights, self.generated)

    def dataset(self, name: str) -> DatasetIndex:
        if name not in self._datasets:
            self._datasets[name] = self._read(name)
        return self._datasets[name]

    def _read(self, name: str) -> DatasetIndex:
        declared = dataset_named(name)
        if whole_dataset(name) == MANIFEST:
            if self.manifest is None:
                raise MissingData("This table is declared on your own data. Name its manifest with --dataset.")
            return read_manifest(self.manifest, self.cache, validates=is_validation(name))
        if is_validation(name):
            return for_validation(self.dataset(whole_dataset(name)))
        if self.generated and declared.write_demo:
            root = self.cache / "demo" / GENERATED / name
            generate(declared.write_demo, root)
            return read_folder(declared, root, "demo")
        if self.data_root is None:
            needed = f"{declared.title} is needed: give --data-root, the folder that holds it. {declared.obtain}"
            raise MissingData(needed.strip())
        return read_released(declared, self.data_root)

    def is_generated(self, name: str) -> bool:
        return self.generated and dataset_named(name).write_demo is not None

    def counts(self, name: str, trial: int) -> Counts:
        """The dataset is not read if its counts are declared."""
        declared = None if self.is_generated(name) else dataset_named(name).counts
        return Counts(*declared) if declared else self.dataset(name).counts(trial)

    def fingerprint(self, name: str) -> str:
        if self.is_generated(name):
            return GENERATED
        if name not in self._fingerprints:
            dataset = self.dataset(name)
            contents = dataset.contents or contents_of(dataset.files, self.cache)
            parts: list[object] = [dataset.shots, dataset.splits, contents.of_all]
            if dataset.declared.revision != 1:
                parts.append(dataset.declared.revision or _rules(dataset))
            parts += sorted(dataset.only.items())
            if self._has_raw_counts(dataset, contents.of_all):
                parts.append(STRETCH)
            self._fingerprints[name] = digest(parts)
        return self._fingerprints[name]

    def _has_raw_counts(self, dataset: DatasetIndex, contents: str) -> bool:
        memo = self.cache / "fingerprints" / f"{contents}-depth.txt"
        if memo.is_file():
            return memo.read_text(encoding="ascii") == "raw"
        is_raw = any(has_raw_counts(file) for file in dataset.files if file.lower().endswith(DEEP_SUFFIXES))
        with suppress(OSError):  # `plan` works on a read-only workspace
            write_text(memo, "raw" if is_raw else "8 bits")
        return is_raw

    def backbone_file(self, backbone: str) -> Path:
        """`backbone` is a file, or a hub model as OWNER/NAME or OWNER/NAME@REVISION, which is downloaded if need be."""
        file = Path(backbone).expanduser()
        if file.is_file():
            return file
        model, _, revision = backbone.partition("@")
        has_a_models_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", model) is not None
        require(
            has_a_models_name and file.suffix not in (".pt", ".pth", ".safetensors"),
            f"The backbone {backbone!r} is neither a file nor a hub model such as timm/resnet18.a1_in1k.",
        )
        return hub_weights(model, revision or "main", "Or name a local file as the backbone.")

    def weights_name(self, backbone: str = "") -> str:
        if re.search(r"@[0-9a-f]{40}$", backbone):  # a commit names its content, so nothing need be downloaded yet
            return f"hub-{digest(backbone)}"
        if backbone:
            return f"file-{contents_of([str(self.backbone_file(backbone))], self.cache).of_all}"
        if self.weights is None:
            return IMAGENET
        if not self.weights.is_file():
            raise InputError(f"The pretrained weights {self.weights} do not exist. Check --weights.")
        sha256 = file_digest(self.weights)
        return IMAGENET if sha256.startswith(IMAGENET_DIGESTS) else f"file-{sha256[:16]}"

    def features_name(self, method: Imported, trial: int) -> str:
        contents = contents_of(method.files_of(trial), self.cache)
        require(
            len(set(contents.of_each)) == len(method.files),
            f"Two of {some(method.names)} are the same. Each must be a seed of its own.",
        )
        return f"features-{contents.of_all}"

    def images_file(self, name: str, recipe: Recipe, *, keeps_tint: bool = False) -> Path:
        size = f"{recipe.image_height}x{recipe.image_width}-{recipe.resize_filter}"
        if keeps_tint:
            size += "-tinted"
        return self.cache / "images" / f"{name}-{self.fingerprint(name)}-{size}.v1.npy"

    def images(self, name: str, recipe: Recipe, *, keeps_tint: bool = False) -> np.ndarray:
        """Gives every image as (shots, H, W, 3) uint8. They are decoded and resized only once."""
        dataset = self.dataset(name)
        size = recipe.image_height, recipe.image_width

        def read(index: int) -> np.ndarray:
            as_gray = dataset.shots[index].infrared and not keeps_tint
            return read_image(dataset.files[index], size, infrared=as_gray, resize_filter=recipe.resize_filter)

        file = self.images_file(name, recipe, keeps_tint=keeps_tint)
        return cached_stack(file, len(dataset.shots), read, f"Decoding {dataset.title}")


def _rules(dataset: DatasetIndex) -> list[object]:
    """Lists what the protocols do on these images. Scores are stored with a run, so other rules give other runs."""
    cameras = sorted({shot.camera for shot in dataset.shots})
    cases = list(product(cameras, cameras, (False, True)))  # all that a camera rule can be asked
    rules: list[object] = []
    for protocol in dataset.declared.protocols:
        rule: list[object] = [
            protocol.name,
            protocol.infrared_queries,
            protocol.draws,
            protocol.cameras,
            protocol.ranks_people,
            protocol.transposed,
        ]
        rule += [protocol.ignores is not None and bool(protocol.ignores(*case)) for case in cases]
        if protocol.official_draws:
            rule += [dataset.galleries(trial, protocol) for trial in dataset.splits]
        rules.append(rule)
    return rules
