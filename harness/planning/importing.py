"""Runs each plugin's code apart from every other's, from source that is read once.

Python keeps one table of modules, so a plugin's helpers are put into it whenever its code imports, and taken out when
another's does. Every file of the user's passes through `Scope.run`, so what is digested and copied is what runs.
"""

import builtins
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, ClassVar

from harness.base.errors import InputError

OUR_FOLDERS = [
    Path(__file__).resolve().parents[2] / name for name in ("harness", "reports", "paper_tables", "ablations")
]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
BY_PATH = "by-path"  # the folder of a run's copy for files that were loaded by their path, from outside the plugin's


def is_ours(file: Path) -> bool:
    return any(map(file.resolve().is_relative_to, OUR_FOLDERS))


def import_root(file: Path, module: str) -> Path:
    """Gives the folder from which `file` is imported as `module`."""
    depth = module.count(".")
    if file.name == "__init__.py":
        depth += 1
    return file.parents[depth]


def _is_installed(file: Path) -> bool:
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    folders = [Path(entry) for entry in sys.path if file.parent.is_relative_to(entry)]
    return any(file.relative_to(folder).parts[0] in _installed_in(folder) for folder in folders)


@cache
def _installed_in(folder: Path) -> set[str]:
    """Names what `pip install --target` put there."""
    records = [record.read_text(errors="replace") for record in folder.glob("*.dist-info/RECORD")]
    return {line.partition(",")[0].partition("/")[0] for record in records for line in record.splitlines()}


class Scope:
    """What one plugin imports. `package` is given for one that is imported by name, whose modules all may share."""

    all: ClassVar[list[Scope]] = []  # the one whose helpers are in `sys.modules` comes first

    def __init__(self, root: Path, *, package: str = "", is_copy: bool = False) -> None:
        self.root = root
        self.package = package
        self.is_copy = is_copy  # a run's, whose files stand in for those that they were copied from
        self.names = {package} - {""}  # of its top-level modules
        self.sources: dict[Path, bytes] = {}
        self.ran: dict[Path, ModuleType] = {}
        self.is_digested = False
        self.owns = cache(self._owns)
        self._search_path = sys.path
        self._first_of_ours = sys.path[0]
        self._set_aside: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self.import_, "__scope__": self}

    @contextmanager
    def loading(self) -> Iterator[None]:
        """What the plugin does to `sys.path` meanwhile holds for its own imports, and no others."""
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
            SourceFileLoader.exec_module = _exec_module  # type: ignore[method-assign,assignment]
        Scope.all.append(self)
        self.enter()
        self._hide_namesakes()
        before = list(sys.path)
        try:
            yield
        finally:
            self._search_path = list(sys.path)
            if not self.package:
                sys.path[:] = before

    def enter(self) -> None:
        if self.package or Scope.all[0] is self:
            return
        leaving = Scope.all[0]
        if not leaving.package:
            leaving._set_aside = _take_out(leaving.names)
        sys.modules.update(self._set_aside)
        Scope.all.sort(key=lambda scope: scope is not self)

    def _hide_namesakes(self) -> None:
        """The program that loads a plugin may have imported a `cfg` of its own."""
        beside = {file.stem for file in self.root.iterdir()} if not self.package else set()
        for name in beside & sys.modules.keys() - {"__main__"}:
            imported = getattr(sys.modules[name], "__spec__", None)
            if imported and self.owns_module(imported) and (spec := self.find(name)) and spec.origin != imported.origin:
                _take_out({name})

    def _owns(self, file: Path) -> bool:
        """A file is the user's unless it is ours, Python's or an installed library's."""
        if _is_installed(file):
            home = self.root / self.package
            return file.with_suffix("") == home or (_is_installed(home) and file.is_relative_to(home))
        return not is_ours(file) and not file.resolve().is_relative_to(STANDARD_LIBRARY)

    def owns_module(self, spec: ModuleSpec) -> bool:
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        return any(self.owns(Path(str(place))) for place in places)

    def folders(self) -> list[str]:
        """As for a script, its own folder comes first, after those that it put at the front itself."""
        path = self._search_path
        added = path.index(self._first_of_ours) if self._first_of_ours in path else 0
        return [*path[:added], str(self.root), *path[added:]]

    def find(self, name: str) -> ModuleSpec | None:
        """Finds a top-level module. A file beside the plugin never hides a library."""
        spec = find_in(name, [str(self.root)]) if self.is_copy else None
        if spec is None:
            usual = find_in(name, self._search_path)
            is_library = usual and usual.has_location and not self.owns_module(usual)
            spec = usual if is_library else find_in(name, self.folders())
        for finder in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]:  # as of editable installs
            spec = spec or finder.find_spec(name, None)
        if spec and self.owns_module(spec) and name not in sys.modules:
            self.names.add(name)
        return spec

    def read(self, file: Path) -> bytes:
        if file not in self.sources:
            self.sources[file] = file.read_bytes()
        return self.sources[file]

    def run(self, module: ModuleType, file: Path) -> None:
        """This also avoids the bytecode cache, which misses an edit of the same length within the same second."""
        stand_in = self.root / BY_PATH / file.name
        if self.is_copy and not (file.is_relative_to(self.root) and file.exists()) and stand_in.exists():
            file = stand_in
        if self.is_digested and file not in self.sources:
            raise InputError(
                f"{file} is imported in a way that cannot be seen before training, so no run's id or copy would "
                f"cover it. Name it at the top of your plugin, as in `lazy import {module.__name__}`."
            )
        self.ran[file] = module
        vars(module)["__builtins__"] = self._builtins
        exec(compile(self.read(file), str(file), "exec", dont_inherit=True), vars(module))

    def import_(self, *arguments: Any, **options: Any) -> ModuleType:
        self.enter()
        return builtins.__import__(*arguments, **options)


def find_in(name: str, folders: list[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.submodule_search_locations:  # a namespace package would otherwise follow `sys.path`
        spec.submodule_search_locations = list(spec.submodule_search_locations)
    return spec


def _take_out(names: set[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}


def _calling_scope() -> tuple[Scope | None, bool]:
    """Gives the plugin whose code led to an import, and whether no library stands between the two."""
    frame: FrameType | None = sys._getframe()
    is_direct = True
    while frame:
        if frame.f_code is Scope.import_.__code__:
            return frame.f_locals["self"], is_direct
        if scope := frame.f_builtins.get("__scope__"):
            return scope, is_direct
        is_direct &= str(frame.f_globals.get("__name__")).startswith(("importlib", __name__))
        frame = frame.f_back
    return None, False


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """What a library finds for itself, such as code that it generates, is none of the user's."""
        if path is not None:
            return None
        scope, is_direct = _calling_scope()
        if not (scope and (is_direct or name in scope.names or not PathFinder.find_spec(name))):
            scope = next((other for other in Scope.all if name in other.names and not scope), None)
        if scope is None:
            return None
        scope.enter()
        return scope.find(name)


def _exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
    """A finder would miss a file that is loaded by its path."""
    file = Path(loader.path)
    scope, is_direct = _calling_scope()
    if not is_direct:
        top = module.__name__.partition(".")[0]
        scopes = [scope] if scope else [other for other in Scope.all if file in other.sources or not other.is_digested]
        scope = next((other for other in scopes if top in other.names), None)
    if scope and scope.owns(file):
        scope.run(module, file.absolute())
    else:
        super(SourceFileLoader, loader).exec_module(module)
