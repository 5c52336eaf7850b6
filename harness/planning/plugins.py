"""Users' own declarations: files named with --plugin, or modules under the `harness.plugins` entry point."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.base.errors import InputError, require
from harness.base.files import digest
from harness.planning.revisions import REVISED, revise, source_file
from harness.spec.artifacts import Declared, Picture, Table
from harness.spec.dataset import Dataset
from harness.spec.method import Method
from harness.spec.paper import Paper
from harness.spec.statements import digest_of_statements
lazy from harness.planning.importing import Scope, import_root
lazy from harness.planning.modules import Modules
lazy from harness.workspace.stored_code import copy_holding

ENTRY_POINTS = "harness.plugins"


@dataclass(frozen=True, eq=False)
class Plugin:
    module: ModuleType
    modules: Modules
    methods: list[type[Method]]  # those that loading it registered
    datasets: list[str]  # likewise


LOADED: dict[Path | str, Plugin] = {}  # by its file, or the name of its module


def load_plugins(files: Sequence[Path]) -> list[ModuleType]:
    """Running a plugin registers its methods and datasets."""
    return [plugin.module for plugin in plugins_named(files)]


def plugins_named(files: Sequence[Path]) -> list[Plugin]:
    """Each is loaded once, and the installed ones come first. A run's copy of an installed plugin takes its place."""
    paths = [file.resolve() for file in files]
    copied = {_name_in(file, root) for file in paths if (root := copy_holding(file))}
    installed = [entry.module for entry in entry_points(group=ENTRY_POINTS) if entry.module not in copied]
    for name in installed:
        if name not in LOADED:
            LOADED[name] = _load_installed(name)
    for file, path in zip(files, paths, strict=True):
        if path not in LOADED:
            LOADED[path] = _load_file(file)
    _revise_undeclared()
    return [*(LOADED[name] for name in installed), *(LOADED[path] for path in dict.fromkeys(paths))]


def artifacts_of(module: ModuleType) -> list[Declared]:
    declared = list(vars(module).values())
    of_papers = [*(*paper.listed, *paper.unlisted) for paper in declared if isinstance(paper, Paper)]
    return [value for value in (*declared, *of_papers) if isinstance(value, Table | Picture)]


def drawer_digest(picture: Picture) -> str:
    """Digests all the code of the plugins that hold its drawing function. It is of nothing for one of ours."""
    located = importlib.util.find_spec(picture.drawer[0])
    file = Path(located.origin or "").absolute() if located else None
    holders = [plugin.modules.by_file for plugin in LOADED.values() if file in plugin.modules.by_file]
    return digest(sorted({digest_of_statements(module.statements) for files in holders for module in files.values()}))


def _name_in(file: Path, root: Path) -> str:
    return ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _load_installed(name: str) -> Plugin:
    package = name.partition(".")[0]
    spec = importlib.util.find_spec(package)
    if spec is None:
        raise InputError(f"An installed package names the plugin {name}, which does not exist. Install it again.")
    root = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent
    scope = Scope(root, package=package)
    return _load(scope, lambda: _imported(scope, name))


def _load_file(file: Path) -> Plugin:
    path = file.resolve()
    spec = importlib.util.spec_from_file_location(f"harness_plugin_{digest(str(path))}", path)
    if not path.is_file() or spec is None:
        raise InputError(f"The plugin {file} is not a Python file. Check --plugin.")
    copy = copy_holding(path)
    scope = Scope(copy or path.parent, is_copy=copy is not None)

    def run() -> ModuleType:
        try:
            if path.parent != scope.root:  # the copy of a package
                return _imported(scope, _name_in(path, scope.root))
            module = importlib.util.module_from_spec(spec)
            sys.modules[spec.name] = module
            scope.run(module, path)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            where = f", line {lines[-1]}" if lines else ""
            raise InputError(f"The plugin {file}{where}: {type(error).__name__}: {error}") from error
        return module

    return _load(scope, run)


def _imported(scope: Scope, name: str) -> ModuleType:
    scope.import_(name)
    return sys.modules[name]


def _load(scope: Scope, run: Callable[[], ModuleType]) -> Plugin:
    methods_before = dict(Method.known)
    datasets_before = dict(Dataset.known)
    with scope.loading():
        module = run()
    drawers = [artifact.drawer[0] for artifact in artifacts_of(module) if isinstance(artifact, Picture)]
    modules = Modules(scope, module, drawers)
    scope.is_digested = True

    methods = [method for name, method in Method.known.items() if methods_before.get(name) is not method]
    for method in methods:
        if source_file(method) in modules.by_file:
            revise(method, modules)
            method.build = _within(scope, method.build)  # type: ignore[method-assign]
            _refuse_two_versions(method, methods_before.get(method.name), LOADED.values())
    datasets = [name for name, dataset in Dataset.known.items() if datasets_before.get(name) is not dataset]
    return Plugin(module, modules, methods, datasets)


def _within(scope: Scope, build: Callable[..., Any]) -> Callable[..., Any]:
    """`import_module` and torch's compiler look straight into `sys.modules`, so a network is built in its scope."""

    @wraps(build)
    def building(*arguments: Any, **options: Any) -> Any:
        scope.enter()
        return build(*arguments, **options)

    return building


def _refuse_two_versions(method: type[Method], earlier: type[Method] | None, plugins: Iterable[Plugin]) -> None:
    """Two plugins may import one method, if neither changes what it does."""
    for plugin in plugins:
        if earlier in plugin.methods and earlier in REVISED:
            require(
                REVISED[earlier].code.digest == REVISED[method].code.digest,
                f"{plugin.modules.entry.file} and {REVISED[method].modules.entry.file} give the method {method.name!r} "
                "different code. Give each version a name of its own, or use one plugin at a time.",
            )


def _revise_undeclared() -> None:
    """These are the methods of an installed library, or of the program that imports us."""
    for method in list(Method.known.values()):
        if method not in REVISED and (file := source_file(method)):
            scope = Scope(import_root(file, method.__module__), package=method.__module__.partition(".")[0])
            revise(method, Modules(scope, sys.modules[method.__module__]))
