"""The user's files behind one plugin: those that ran when it was loaded, and those that it may import later."""

import ast
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from harness.base.errors import require
from harness.planning.importing import BY_PATH, Scope, find_in
from harness.spec.statements import statements_of

MOST_FILES = 2000
IMPORTS_BY_NAME = frozenset({"import_module", "__import__"})


@dataclass(eq=False)
class Module:
    place: str  # in a run's copy, where it is found under the name that it is imported by
    file: Path
    source: bytes
    package: str
    namespace: Mapping[str, object] | None  # None until it has run
    statements: list[ast.stmt]
    imports: dict[ast.stmt, list[Module]] = field(default_factory=dict)  # even inside a function or a class


class Modules:
    def __init__(self, scope: Scope, entry: ModuleType, drawers: Iterable[str] = ()) -> None:
        self.scope = scope
        self.by_file: dict[Path, Module] = {}
        self._waiting: list[Module] = []
        file = Path(str(entry.__file__))
        place = file.relative_to(scope.root).as_posix()
        self.entry = self._add(file, place, entry.__package__ or "", entry)
        self._named(entry.__package__ or "")
        self._follow_imports()
        # These ran although no import statement names them, so nothing tells who needs them.
        self.unexplained = [self._that_ran(file) for file in list(scope.ran) if file not in self.by_file]
        for name in drawers:
            self._named(name)
        self._follow_imports()
        if any(imports_by_name(module.statements) for module in self.by_file.values()):
            self._follow_strings()
        self._check_places()

    def _add(self, file: Path, place: str, package: str, ran: ModuleType | None) -> Module:
        if file not in self.by_file:
            require(
                len(self.by_file) < MOST_FILES,
                f"The plugins in {self.scope.root} import more than {MOST_FILES:,} files that are not installed, and "
                "each run would keep a copy. Install the libraries among them with pip, without -e.",
            )
            source = self.scope.read(file)
            self.by_file[file] = Module(place, file, source, package, vars(ran) if ran else None, statements_of(source))
            self._waiting.append(self.by_file[file])
        return self.by_file[file]

    def _that_ran(self, file: Path) -> Module:
        module = self.scope.ran[file]
        if module.__name__.partition(".")[0] in self.scope.names:
            self._named(module.__name__)
        is_beside = file.is_relative_to(self.scope.root) and ".." not in file.parts
        place = file.relative_to(self.scope.root).as_posix() if is_beside else f"{BY_PATH}/{file.name}"
        return self._add(file, place, "", module)

    def _specs(self, name: str) -> Iterator[tuple[str, ModuleSpec]]:
        """Yields the user's modules that importing this name runs, from its top package down. It runs none."""
        parts = name.split(".")
        spec = None
        for depth, part in enumerate(parts, 1):
            dotted = ".".join(parts[:depth])
            if not part.isidentifier():
                return
            if dotted in sys.modules:
                spec = getattr(sys.modules[dotted], "__spec__", None)
            else:
                spec = find_in(part, list(spec.submodule_search_locations or [])) if spec else self.scope.find(part)
            if spec is None or not self.scope.owns_module(spec):
                return
            yield dotted, spec

    def _named(self, name: str) -> list[Module]:
        modules = []
        for dotted, spec in self._specs(name):
            file = Path(spec.origin or "").absolute()
            if file.suffix == ".py":
                is_package = spec.submodule_search_locations is not None
                place = dotted.replace(".", "/") + ("/__init__.py" if is_package else ".py")
                package = dotted if is_package else dotted.rpartition(".")[0]
                modules.append(self._add(file, place, package, sys.modules.get(dotted)))
        return modules

    def _follow_imports(self) -> None:
        while self._waiting:
            module = self._waiting.pop()
            for statement in module.statements:
                names = [] if is_main_block(statement) else _imported_names(statement, module.package)
                module.imports[statement] = [*self._named(name) for name in names]

    def _follow_strings(self) -> None:
        """Any string may name a module, and one such as "nets." or "loss_{}" may begin the names of several."""
        searched: set[Module] = set()
        while waiting := [module for module in self.by_file.values() if module not in searched]:
            searched.update(waiting)
            for module in waiting:
                for text in strings_in(module.statements):
                    start = re.split(r"[{%:]", text)[0]
                    for name in self._beginning_with(_absolute_name(start, module.package)):
                        self._named(name)
            self._follow_imports()

    def _beginning_with(self, start: str) -> list[str]:
        package, dot, _ = start.rpartition(".")
        if not (package or (start.endswith("_") and start.strip("._"))):
            return [start]
        folders = self.scope.folders()
        if package:
            folders = list(getattr(dict(self._specs(package)).get(package), "submodule_search_locations", None) or [])
        names = [module.name for module in pkgutil.iter_modules(folders, package + dot)]
        return [start, *(name for name in names if name.startswith(start))]

    def _check_places(self) -> None:
        others = [module for module in self.by_file.values() if module is not self.entry]
        if any(module.place == self.entry.place for module in others):
            self.entry.place = f"plugin-{self.entry.place}"
        by_place: dict[str, Module] = {}
        for module in others:
            first = by_place.setdefault(module.place, module)
            require(first is module, f"{first.file} and {module.file} would be one file in a run's copy. Rename one.")


def is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def imports_by_name(statements: Iterable[ast.stmt]) -> bool:
    nodes = (*ast.walk(statement) for statement in statements if not is_main_block(statement))
    return any(getattr(node, part, None) in IMPORTS_BY_NAME for node in nodes for part in ("id", "attr", "name"))


def strings_in(statements: Iterable[ast.stmt]) -> set[str]:
    """Docstrings are left out."""
    nodes = [*ast.walk(statement) for statement in statements]
    alone = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in alone]
    return {constant for constant in constants if isinstance(constant, str)}


def _imported_names(statement: ast.stmt, package: str) -> list[str]:
    """In `from a import b`, `b` may be a module of its own."""
    names = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            names += [_absolute_name(start + alias.name, package) for alias in node.names]
    return names


def _absolute_name(name: str, package: str) -> str:
    relative = name.lstrip(".")
    level = len(name) - len(relative)
    return f"{package.rsplit('.', level - 1)[0]}.{relative}" if level else name
