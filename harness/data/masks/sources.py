"""Shape masks: which source a dataset's come from, and the file that pairs with each image."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.errors import InputError, some
from harness.base.files import digest, write_text
from harness.base.folders import Folder, is_image
from harness.data.datasets.reading import letters
from harness.data.fingerprint import contents_of
from harness.data.index import DatasetIndex
from harness.data.sources import GENERATED, Sources
from harness.spec.dataset import Dataset
from harness.spec.recipe import Recipe

if TYPE_CHECKING:
    import numpy as np

SAM = "sam-vit-base-1"  # raise the number when the prompts or the canvas change
NEEDS_SAM = 'Shape masks need SAM: run pip install ".[sam]" in the project\'s folder, or give your own with --masks.'


def mask_source(sources: Sources, name: str) -> str:
    """Names the masks in a run's spec. It makes none."""
    if sources.is_generated(name):
        return GENERATED
    dataset = sources.dataset(name)
    if not is_supplied(sources, dataset):
        return SAM
    files = mask_files(sources, dataset, dataset.trained_shots())
    contents = contents_of(files, sources.cache)
    images = (dataset.contents or contents_of(dataset.files, sources.cache)).of_each
    if 2 * sum(images[i] == mask for i, mask in zip(dataset.trained_shots(), contents.of_each, strict=True)) > len(
        files
    ):
        raise InputError(f"The masks of {dataset.title} are its images themselves. Give --masks the folder of masks.")
    return (
        f"supplied-{contents.of_all}{_reading_of(files, sources.cache / 'fingerprints' / f'{contents.of_all}.reading')}"
    )


def _reading_of(files: list[str], memo: Path) -> str:
    """A mark for masks that format 1 misread, from a sample. It is remembered, so that `plan` need not decode any."""
    with suppress(OSError):
        return memo.read_text(encoding="ascii")
    from harness.data.masks.decoding import is_read_as_in_format_1

    mark = "" if all(map(is_read_as_in_format_1, files[:: len(files) // 64 + 1])) else "-2"
    with suppress(OSError):
        write_text(memo, mark)
    return mark


def lacks_masks(sources: Sources, dataset: DatasetIndex) -> bool:
    """Whether SAM has still to make some."""
    made = (_sam_file(sources, dataset, index) for index in reversed(dataset.trained_shots()))
    return not is_supplied(sources, dataset) and not all(file.exists() for file in made)


def _sam_file(sources: Sources, dataset: DatasetIndex, shot: int) -> Path:
    return sam_folder(sources, dataset) / f"{_inside(dataset.shots[shot].path)}.png"


def mask_content(sources: Sources, name: str, device: str = "cpu") -> str:
    """The digest of the training masks as they are now."""
    dataset = sources.dataset(name)
    return contents_of(mask_files(sources, dataset, dataset.trained_shots(), device), sources.cache).of_all


def describe_source(source: str) -> str:
    if source.startswith("generated"):
        return "the generator's true masks"
    return "SAM (facebook/sam-vit-base), prompted automatically" if source.startswith("sam") else "supplied by the user"


def is_supplied(sources: Sources, dataset: DatasetIndex) -> bool:
    return bool(dataset.masks) or _own_folder(sources, dataset) is not None


def supplied_masks(sources: Sources, dataset: DatasetIndex, shots: Sequence[int]) -> list[str | None]:
    """Paired by path, with any image suffix. None where there is no such file."""
    folder = _own_folder(sources, dataset)
    if folder is None:
        named = [dataset.masks.get(index) for index in shots]
        return [str(file) if file and file.is_file() else None for file in named]
    tree = Folder(folder)
    stems = [posixpath.splitext(_inside(dataset.shots[index].path))[0] for index in shots]
    by_stem = {}
    for parent in {posixpath.dirname(stem) for stem in stems}:
        for name in filter(is_image, tree.names(parent)):
            path = posixpath.join(parent, name)
            by_stem[path] = by_stem[posixpath.splitext(path)[0]] = tree.find(path)
            by_stem.setdefault(posixpath.splitext(posixpath.splitext(path)[0])[0], tree.find(path))  # a.jpg.png
    return [
        by_stem.get(f"{_inside(dataset.shots[i].path)}.png") or by_stem.get(s)
        for i, s in zip(shots, stems, strict=True)
    ]


def mask_files(sources: Sources, dataset: DatasetIndex, shots: Sequence[int], device: str = "cpu") -> list[str]:
    """The user's or the generator's files; else SAM's, which are made now if need be."""
    if not is_supplied(sources, dataset):
        from harness.data.masks.sam import ensure_masks

        files = [_sam_file(sources, dataset, index) for index in shots]
        ensure_masks(dataset, dict(zip(shots, files, strict=True)), device)
        return list(map(str, files))
    found = supplied_masks(sources, dataset, shots)
    if missing := [dataset.shots[index].path for index, file in zip(shots, found, strict=True) if file is None]:
        folder = _own_folder(sources, dataset)
        if folder and len(missing) == len(shots) and (array := next(folder.rglob("*.np[yz]"), None)):
            raise InputError(f"The masks in {folder} are NumPy arrays, such as {array.name}. Save each as a PNG image.")
        raise InputError(
            f"{len(shots):,} masks are needed and {len(shots) - len(missing):,} were found in "
            f"{folder or 'the manifest'}. None for: {some(missing)}. "
            "Give each training image a mask, or supply none and SAM will make them."
        )
    return [file for file in found if file]


def sam_folder(sources: Sources, dataset: DatasetIndex) -> Path:
    return sources.cache / "masks" / f"{dataset.name}-{sources.fingerprint(dataset.name)}-{SAM}"


def training_masks(sources: Sources, name: str, recipe: Recipe, device: str = "cpu") -> np.ndarray:
    """(shots, H, W, 1) uint8, in step with the image cache. Images that no trial trains on get a blank."""
    import numpy as np

    from harness.data.cache import cached_stack
    from harness.data.masks.decoding import read_mask

    dataset, size = sources.dataset(name), (recipe.image_height, recipe.image_width)
    trained = dataset.trained_shots()
    files = dict(zip(trained, mask_files(sources, dataset, trained, device), strict=True))
    key = digest([sources.fingerprint(name), contents_of(list(files.values()), sources.cache).of_all, size])

    def read(index: int) -> np.ndarray:
        return (read_mask(files[index], size) if index in files else np.zeros(size, np.uint8))[..., None]

    file = sources.cache / "images" / f"{name}-masks-{key}.v2.npy"
    return cached_stack(file, len(dataset.shots), read, f"Decoding {dataset.title}'s masks")


def _own_folder(sources: Sources, dataset: DatasetIndex) -> Path | None:
    """`--masks` mirrors the data root or one dataset's folder. None if it holds only other datasets' masks."""
    if sources.is_generated(dataset.name):
        return dataset.folder / "masks"
    if sources.masks is None:
        return None
    names = Folder(sources.masks).names("")

    def named_for(*titles: str) -> list[str]:  # SGIEL's folder is SYSU_MM01_SHAPE
        return [name for name in names if letters(name).startswith(tuple(filter(None, map(letters, titles))))]

    tops = {_inside(shot.path).partition("/")[0].lower() for shot in dataset.shots}
    if nested := [name for name in named_for(dataset.title, dataset.folder.name) if name.lower() not in tops]:
        return sources.masks / min(nested, key=len)
    present = {name.lower() for name in names}
    others = (other for other in Dataset.known.values() if other.name != dataset.name)
    is_anothers = any(named_for(other.title) or present & set(other.landmarks) for other in others)
    return None if is_anothers and not present & tops else sources.masks


def _inside(path: str) -> str:
    """A manifest's path may be absolute or climb out of its folder. Its mask's may not."""
    return "/".join("_" if part == ".." else part.removesuffix(":") for part in path.split("/") if part)
