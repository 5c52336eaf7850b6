"""Users' own methods and tables: files named with --plugin, or modules under the `harness.plugins` entry point."""

import ast
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from harness.base.errors import InputError
from harness.base.files import digest
from harness.spec.artifacts import Table
from harness.spec.method import Method

ENTRY_POINTS = "harness.plugins"


def load_plugins(files: Sequence[Path]) -> list[Table]:
    """Registers their methods, and returns the tables at their top level."""
    modules = [*(entry.load() for entry in entry_points(group=ENTRY_POINTS)), *map(_load_file, files)]
    tables = {}
    for module in modules:
        for value in vars(module).values():
            if isinstance(value, Table):
                tables[id(value)] = value
            elif _is_unrevised_method(value, module):
                value.revision = digest([value.revision, _code_digest(Path(str(module.__file__)))])  # and its parent's
    return list(tables.values())


def _load_file(file: Path) -> ModuleType:
    name = f"harness_plugin_{digest(str(file.resolve()))}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise InputError(f"The plugin {file} is not a Python file. Check --plugin.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.resolve().parent))  # so that it can import the files beside it
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"The plugin {file}{where}: {type(error).__name__}: {error}") from error
    return module


def _is_unrevised_method(value: object, module: ModuleType) -> bool:
    if not (isinstance(value, type) and issubclass(value, Method) and value.__module__ == module.__name__):
        return False
    if "name" not in vars(value) or "__dataclass_fields__" not in vars(value):
        raise InputError(
            f'{value.__name__} needs @dataclass(frozen=True) and its own name = "...", or its runs could not be told '
            "from another method's."
        )
    return "revision" not in vars(value)


def _code_digest(file: Path) -> str:
    """Changes with the code, so that an edited method never reuses old runs, but not with comments or tables."""
    statements = ast.parse(file.read_bytes()).body
    declares_table = lambda s: isinstance(s, ast.Assign) and ast.unparse(s.value).startswith("Table(")  # noqa: E731
    return digest([ast.unparse(statement) for statement in statements if not declares_table(statement)])
