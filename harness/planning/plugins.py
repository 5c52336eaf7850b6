"""Users' own declarations: files named with --plugin, or modules under the `harness.plugins` entry point."""

import importlib.util
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from harness.base.errors import InputError
from harness.base.files import digest
from harness.planning.revisions import revise_methods

ENTRY_POINTS = "harness.plugins"


def load_plugins(files: Sequence[Path]) -> list[ModuleType]:
    """Running a plugin registers its methods and datasets."""
    modules = [entry.load() for entry in entry_points(group=ENTRY_POINTS)]
    modules += [_load_file(file) for file in files]
    revise_methods([module.__name__ for module in modules])
    return modules


def _load_file(file: Path) -> ModuleType:
    name = f"harness_plugin_{digest(str(file.resolve()))}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file.resolve())
    if not file.is_file() or spec is None or spec.loader is None:
        raise InputError(f"The plugin {file} is not a Python file. Check --plugin.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    sys.path.append(str(file.resolve().parent))  # so that it can import the files beside it
    try:
        # This avoids the bytecode cache, which misses an edit of the same length within the same second.
        exec(compile(file.read_bytes(), str(spec.origin), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"The plugin {file}{where}: {type(error).__name__}: {error}") from error
    return module
