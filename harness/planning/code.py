"""The code behind a user's method: its digest, which names its runs, and its files, which they keep.

The digest covers the method's file and the files beside it that it imports. It leaves out comments, and whatever only
tables or other methods use, so that adding a row retrains nothing. In doubt, a statement counts.
"""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.base.files import digest, replacing
from harness.spec.artifacts import AddedRow, Artifact, Claim, Column, Row
from harness.spec.dataset import Dataset
from harness.spec.method import Method
from harness.spec.paper import Paper
from harness.spec.protocol import Protocol

PACKAGE = Path(__file__).resolve().parents[1]
DECLARATIONS = (AddedRow, Artifact, Claim, Column, Dataset, Method, Paper, Protocol, Row)


@dataclass(frozen=True)
class Code:
    digest: str
    files: dict[Path, bytes]  # as they were read
    names: dict[Path, Path]  # each one's place under the folder that it is imported from

    def copy_to(self, folder: Path) -> None:
        for file, content in self.files.items():
            with replacing(folder / self.names[file]) as temporary:
                temporary.write_bytes(content)

    def edited_before_import(self) -> list[Path]:
        """A file that is imported inside a function would be run as it is then, not as it was digested."""
        imported = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        waiting = [file for file in self.files if str(file) not in imported]
        return [file for file in waiting if not file.exists() or file.read_bytes() != self.files[file]]


def source_file(kind: type) -> Path | None:
    """Gives None for our own classes, and for those typed at a prompt."""
    name = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not name or not name.endswith(".py"):
        return None
    file = Path(name)
    return file if file.is_file() and not _is_ours(file) else None


def read_code(method: type[Method]) -> Code:
    pending: list[tuple[Path, Path]] = []  # a file, and the folder that it is imported from
    namespaces = {}
    for kind in method.__mro__:
        if file := source_file(kind):
            namespaces[file] = vars(sys.modules[kind.__module__])
            pending.append((file, _import_root(file, kind.__module__)))

    files: dict[Path, bytes] = {}
    names: dict[Path, Path] = {}
    texts: list[list[str]] = []
    while pending:
        file, root = pending.pop()
        if file in files:
            continue
        files[file] = file.read_bytes()
        names[file] = file.relative_to(root)
        needed = _needed(_statements(files[file], file), method, namespaces.get(file, {}), file, root)
        texts.append([ast.unparse(statement) for statement in needed])
        for statement in needed:
            pending += [(imported, root) for imported in _imported(statement, file, root)]
    return Code(digest(sorted(texts)), files, names)


def _is_ours(file: Path) -> bool:
    return file.resolve().is_relative_to(PACKAGE)


def _import_root(file: Path, module: str) -> Path:
    """Gives the folder from which `file` is imported as `module`."""
    depth = module.count(".")
    if file.name == "__init__.py":
        depth += 1
    return file.parents[depth]


def _statements(source: bytes, file: Path) -> list[ast.stmt]:
    """Each imported name becomes a statement of its own, and the docstring is left out."""
    try:
        body = ast.parse(source, file).body
    except SyntaxError:  # importing it will say so
        return []
    statements: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.Import):
            statements += [ast.Import([name]) for name in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            statements += [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            statements.append(statement)
    return statements


def _needed(
    statements: list[ast.stmt], method: type, namespace: Mapping[str, object], file: Path, root: Path
) -> list[ast.stmt]:
    """Gives the statements of a file that may affect the method.

    Tables, other methods and the main block are foreign, and so is all that they use. A foreign statement is still
    needed if a needed one uses it.
    """
    bound = {statement: _bound_by(statement) for statement in statements}

    def reached_from(starts: Iterable[ast.stmt]) -> set[ast.stmt]:
        reached = set()
        pending = list(starts)
        while pending:
            statement = pending.pop()
            if statement not in reached:
                reached.add(statement)
                used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
                pending += [other for other in statements if bound[other] & used]
        return reached

    def values(statement: ast.stmt) -> list[object]:
        return [namespace.get(name) for name in bound[statement]]

    def is_foreign(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If):
            return ast.unparse(statement.test) == "__name__ == '__main__'"
        if isinstance(statement, ast.ClassDef):
            (value,) = values(statement)
            return isinstance(value, type) and issubclass(value, Method) and not issubclass(method, value)
        return isinstance(statement, ast.Assign | ast.AnnAssign) and _declares(values(statement))

    foreign = reached_from(filter(is_foreign, statements))

    def binds_the_method_or_a_base(statement: ast.stmt) -> bool:
        return any(value is kind for value in values(statement) for kind in method.__mro__)

    def counts_by_itself(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Import | ast.ImportFrom) and "*" not in bound[statement]:
            return statement not in foreign and any(_imported(statement, file, root))  # it may patch something
        return statement not in foreign or _may_register(statement) or binds_the_method_or_a_base(statement)

    needed = reached_from(filter(counts_by_itself, statements))
    return [statement for statement in statements if statement in needed]


def _may_register(statement: ast.stmt) -> bool:
    """Any decorator but `dataclass` may put what it decorates where a method finds it."""
    decorators = getattr(statement, "decorator_list", [])
    return any("dataclass" not in ast.unparse(decorator) for decorator in decorators)


def _declares(value: object) -> bool:
    if type(value) in (tuple, list) and isinstance(value, tuple | list):
        return bool(value) and all(map(_declares, value))
    return isinstance(value, DECLARATIONS)


def _bound_by(statement: ast.stmt) -> set[str]:
    """Gives the names that a statement binds. One that only changes a value binds none, and so always counts."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(name.asname or name.name).partition(".")[0] for name in statement.names}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    targets = [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", [])
    names = [part for target in targets for part in getattr(target, "elts", [target])]
    return {name.id for name in names if isinstance(name, ast.Name)}


def _imported(statement: ast.stmt, file: Path, root: Path) -> Iterator[Path]:
    """Gives the user's files that a statement imports, even inside a function or a class."""
    package = file.relative_to(root).parts[0]
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in node.names:
                imported = _first_module(_places_of(name.name, node, file, root))
                if imported and _is_the_users(imported, root, package):
                    yield imported


def _places_of(name: str, node: ast.Import | ast.ImportFrom, file: Path, root: Path) -> list[Path]:
    """In `from a import b`, `b` is either a module of its own or something in `a`."""
    if isinstance(node, ast.Import):
        return [root.joinpath(*name.split("."))]
    folder = file.parents[node.level - 1] if node.level else root
    module = folder.joinpath(*(node.module or "").split("."))
    return [module / name, module]


def _first_module(places: Iterable[Path]) -> Path | None:
    for place in places:
        for file in (place.with_name(f"{place.name}.py"), place / "__init__.py"):
            if file.is_file():
                return file
    return None


def _is_the_users(file: Path, root: Path, package: str) -> bool:
    """Where the user's `package` is installed, the packages beside it are other people's."""
    if not file.is_relative_to(root):
        return False
    if root.name.endswith("-packages") and file.relative_to(root).parts[0] != package:
        return False
    return not _is_ours(file)
