"""Named arrays from an .npz, .mat or .pt file. No code in the file is run."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
lazy import torch
lazy from scipy.io.matlab import MatReadError, loadmat

from harness.base.errors import InputError, require
from harness.base.folders import is_image
lazy from harness.runtime.tensor_files import read_tensors

LARGEST_BYTES = 8 * 10**9


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    """Returns the file's arrays by their names in lower case."""
    readers = {".npz": _from_numpy, ".mat": _from_matlab, ".pt": _from_torch, ".pth": _from_torch}
    require(file.suffix.lower() in readers, f"{file} must be an .npz, .mat or .pt file.")
    require(file.is_file(), f"{file} does not exist.")
    size = file.stat().st_size
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
    require(
        size <= LARGEST_BYTES, f"{file} unpacks to more than the limit of {LARGEST_BYTES // 10**9} GB. Use float16."
    )
    return {name.lower(): array for name, array in readers[file.suffix.lower()](file).items()}


def _from_numpy(file: Path) -> dict[str, np.ndarray]:
    require(zipfile.is_zipfile(file), f"Cannot read {file} as an .npz file. Write it with numpy.savez.")
    arrays = {}
    with np.load(file) as stored:
        for name in stored.files:
            try:
                arrays[name] = stored[name]
            except ValueError:  # pickled, which matters only if it is needed
                arrays[name] = np.array(None)
            except zipfile.BadZipFile as error:
                raise InputError(f"Cannot read an array of {file} ({error}). Copy the file again.") from error
    return arrays


def _from_matlab(file: Path) -> dict[str, np.ndarray]:
    try:
        stored = loadmat(file, squeeze_me=True)
    except NotImplementedError as error:
        raise InputError(f"{file} is in MATLAB's format 7.3. Save it with -v7, or with scipy.io.savemat.") from error
    except (MatReadError, OSError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"Cannot read {file} as a .mat file ({error}).") from error
    arrays = {}
    for name, value in stored.items():
        if name.startswith("__"):
            continue
        array = np.asarray(value)
        if array.dtype == object and all(isinstance(item, str) for item in array.flat):
            array = array.astype(str)
        arrays[name] = array
    return arrays


def _from_torch(file: Path) -> dict[str, np.ndarray]:
    return dict(_flattened(read_tensors(file)))


def _flattened(stored: dict, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The `features` of a dict `query` become `query_features`. An image's path stays as it is."""
    for key, value in stored.items():
        name = str(key) if is_image(str(key)) else f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _flattened(value, f"{name}_")
        else:
            yield name, _as_array(value)


def _as_array(value: Any) -> np.ndarray:
    """What is no array becomes one of None, which matters only if it is needed."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, list | tuple):
        value = [_as_array(item) if isinstance(item, torch.Tensor) else item for item in value]
    try:
        return np.asarray(value)
    except ValueError, TypeError, RuntimeError:
        return np.array(None)
