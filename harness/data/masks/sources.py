"""Shape masks: which source a dataset's come from, and the file that pairs with each image."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

lazy import numpy as np

from harness.base.errors import InputError, some
from harness.base.files import digest, write_text
from harness.base.folders import Folder, is_image
from harness.data.datasets.reading import letters
from harness.data.fingerprint import contents_of
from harness.data.index import DatasetIndex
from harness.data.sources import GENERATED, Sources
from harness.spec.dataset import Dataset, dataset_named, whole_dataset
from harness.spec.recipe import Recipe
lazy from harness.data.cache import cached_stack
lazy from harness.data.masks.decoding import is_read_as_in_format_1, read_mask
lazy from harness.data.masks.sam import ensure_masks

SAM = "sam-vit-base-1"  # raise the number when the prompts or the canvas change
NEEDS_SAM = 'Shape masks need SAM: run pip install ".[sam]" in the project\'s folder, or give your own with --masks.'


def mask_source(sources: Sources, name: str) -> str:
    """Names the masks by their content. It makes none, so SAM's are named by SAM alone until they are all there."""
    if sources.is_generated(name):
        return GENERATED
    dataset = sources.dataset(name)
    if not is_supplied(sources, dataset):
        return SAM if lacks_masks(sources, dataset) else f"{SAM}-{mask_content(sources, name)}"
    trained = dataset.trained_shots()
    files = mask_files(sources, dataset, trained)
    contents = contents_of(files, sources.cache)
    images = (dataset.contents or contents_of(dataset.files, sources.cache)).of_each
    same_as_image = sum(images[index] == mask for index, mask in zip(trained, contents.of_each, strict=True))
    if 2 * same_as_image > len(files):
        raise InputError(f"The masks of {dataset.title} are its images themselves. Give --masks the folder of masks.")
    mark = _misread_mark(files, sources.cache / "fingerprints" / f"{contents.of_all}.reading")
    return f"supplied-{contents.of_all}{mark}"


def is_from_sam(source: str) -> bool:
    return source.startswith(SAM)


def has_masks(sources: Sources, name: str, source: str) -> bool:
    """Says whether the dataset's masks are those that a spec names. Earlier formats did not name SAM's by content."""
    present = mask_source(sources, name)
    return source == present or (source == SAM and is_from_sam(present))


def _misread_mark(files: list[str], memo: Path) -> str:
    """Marks masks that format 1 misread, from a sample. The mark is remembered, so that `plan` need not decode any."""
    with suppress(OSError):
        return memo.read_text(encoding="ascii")
    sample = files[:: len(files) // 64 + 1]
    mark = "" if all(is_read_as_in_format_1(file) for file in sample) else "-2"
    with suppress(OSError):
        write_text(memo, mark)
    return mark


def lacks_masks(sources: Sources, dataset: DatasetIndex) -> bool:
    """Says whether SAM has still to make some of the dataset's masks."""
    if is_supplied(sources, dataset):
        return False
    return not all(_sam_file(sources, dataset, index).exists() for index in reversed(dataset.trained_shots()))


def _sam_file(sources: Sources, dataset: DatasetIndex, shot: int) -> Path:
    return sam_folder(sources, dataset) / f"{_inside(dataset.shots[shot].path)}.png"


def mask_content(sources: Sources, name: str, device: str = "cpu") -> str:
    """Returns the digest of the training masks as they are now."""
    dataset = sources.dataset(name)
    return contents_of(mask_files(sources, dataset, dataset.trained_shots(), device), sources.cache).of_all


def describe_source(source: str) -> str:
    if source.startswith("generated"):
        return "the generator's true masks"
    if source.startswith("sam"):
        return "SAM (facebook/sam-vit-base), prompted automatically"
    return "supplied by the user"


def is_supplied(sources: Sources, dataset: DatasetIndex) -> bool:
    return bool(dataset.masks) or _supplied_folder(sources, dataset) is not None


def supplied_masks(sources: Sources, dataset: DatasetIndex, shots: Sequence[int]) -> list[str | None]:
    """Pairs each shot with its mask by path, with any image suffix. A shot that has no such file gets None."""
    folder = _supplied_folder(sources, dataset)
    if folder is None:
        named = [dataset.masks.get(index) for index in shots]
        return [str(file) if file and file.is_file() else None for file in named]
    tree = Folder(folder)
    image_paths = [_inside(dataset.shots[index].path) for index in shots]
    by_name = {}
    for parent in {posixpath.dirname(path) for path in image_paths}:
        for name in filter(is_image, tree.names(parent)):
            path = posixpath.join(parent, name)
            file = tree.find(path)
            by_name[path] = file
            by_name[_without_suffix(path)] = file
            by_name.setdefault(_without_suffix(_without_suffix(path)), file)  # a.jpg.png
    return [by_name.get(f"{path}.png") or by_name.get(_without_suffix(path)) for path in image_paths]


def _without_suffix(path: str) -> str:
    return posixpath.splitext(path)[0]


def mask_files(sources: Sources, dataset: DatasetIndex, shots: Sequence[int], device: str = "cpu") -> list[str]:
    """Returns the user's or the generator's files, or else SAM's, which are made now if need be."""
    if not is_supplied(sources, dataset):
        files = [_sam_file(sources, dataset, index) for index in shots]
        if not all(map(Path.exists, files)):  # so that `plan` imports no torch
            ensure_masks(dataset, dict(zip(shots, files, strict=True)), device)
        return list(map(str, files))
    supplied = supplied_masks(sources, dataset, shots)
    missing = [dataset.shots[index].path for index, file in zip(shots, supplied, strict=True) if file is None]
    if missing:
        folder = _supplied_folder(sources, dataset)
        if folder and len(missing) == len(shots):
            _refuse_arrays(folder)
        raise InputError(
            f"{len(shots):,} masks are needed and {len(shots) - len(missing):,} were found in "
            f"{folder or 'the manifest'}. None for: {some(missing)}. "
            "Give each training image a mask, or supply none and SAM will make them."
        )
    return [file for file in supplied if file]


def _refuse_arrays(folder: Path) -> None:
    if array := next(folder.rglob("*.np[yz]"), None):
        raise InputError(f"The masks in {folder} are NumPy arrays, such as {array.name}. Save each as a PNG image.")


def sam_folder(sources: Sources, dataset: DatasetIndex) -> Path:
    return sources.cache / "masks" / f"{dataset.name}-{sources.fingerprint(dataset.name)}-{SAM}"


def training_masks(sources: Sources, name: str, recipe: Recipe, device: str = "cpu") -> np.ndarray:
    """Returns (shots, H, W, 1) uint8, in step with the image cache. Images that no trial trains on get a blank."""
    dataset = sources.dataset(name)
    size = (recipe.image_height, recipe.image_width)
    trained = dataset.trained_shots()
    files = dict(zip(trained, mask_files(sources, dataset, trained, device), strict=True))
    key = digest([sources.fingerprint(name), contents_of(list(files.values()), sources.cache).of_all, size])

    def read(index: int) -> np.ndarray:
        mask = read_mask(files[index], size) if index in files else np.zeros(size, np.uint8)
        return mask[..., None]

    file = sources.cache / "images" / f"{name}-masks-{key}.v2.npy"
    return cached_stack(file, len(dataset.shots), read, f"Decoding {dataset.title}'s masks")


def _supplied_folder(sources: Sources, dataset: DatasetIndex) -> Path | None:
    """`--masks` mirrors the data root or one dataset's folder. Returns None if it holds only other datasets' masks."""
    if sources.is_generated(dataset.name):
        return dataset.folder / "masks"
    if sources.masks is None:
        return None
    names = Folder(sources.masks).names("")

    def named_for(*titles: str) -> list[str]:  # SGIEL's folder is SYSU_MM01_SHAPE
        prefixes = tuple(letters(title) for title in titles if letters(title))
        return [name for name in names if letters(name).startswith(prefixes)]

    whole = dataset_named(whole_dataset(dataset.name))
    top_folders = {_inside(shot.path).partition("/")[0].lower() for shot in dataset.shots}
    nested = [name for name in named_for(whole.title, dataset.folder.name) if name.lower() not in top_folders]
    if nested:
        return sources.masks / min(nested, key=len)
    present = {name.lower() for name in names}
    if present & top_folders:
        return sources.masks
    for other in Dataset.known.values():
        if other.name != whole.name and (named_for(other.title) or present & set(other.landmarks)):
            return None
    return sources.masks


def _inside(path: str) -> str:
    """A manifest's path may be absolute or climb out of its folder. Its mask's may not."""
    return "/".join("_" if part == ".." else part.removesuffix(":") for part in path.split("/") if part)
