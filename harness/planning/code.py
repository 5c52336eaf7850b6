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
        waiting = (file for file in self.files if str(file) not in imported)
        return [file for file in waiting if not file.exists() or file.read_bytes() != self.files[file]]


def source_file(kind: type) -> Path | None:
    """None for our own classes, and for those typed at a prompt."""
    name = getattr(sys.modules.get(kind.__module__), "__file__", None)
    file = Path(name) if name and name.endswith(".py") else None
    return file if file and file.is_file() and not file.resolve().is_relative_to(PACKAGE) else None


def read_code(method: type[Method]) -> Code:
    pending: list[tuple[Path, Path]] = []  # a file, and the folder that it is imported from
    namespaces = {}
    for kind in method.__mro__:
        if file := source_file(kind):
            namespaces[file] = vars(sys.modules[kind.__module__])
            pending.append((file, file.parents[kind.__module__.count(".") + (file.name == "__init__.py")]))
    files, names, texts = {}, {}, []
    while pending:
        file, root = pending.pop()
        if file not in files:
            files[file], names[file] = file.read_bytes(), file.relative_to(root)
            needed = _needed(_statements(files[file], file), method, namespaces.get(file, {}), file, root)
            texts.append([ast.unparse(statement) for statement in needed])
            pending += [(other, root) for statement in needed for other in _imported(statement, file, root)]
    return Code(digest(sorted(texts)), files, names)


def _statements(source: bytes, file: Path) -> list[ast.stmt]:
    """With each imported name as a statement of its own, and without the docstring."""
    found: list[ast.stmt] = []
    try:
        body = ast.parse(source, file).body
    except SyntaxError:  # importing it will say so
        return []
    for statement in body:
        if isinstance(statement, ast.Import):
            found += [ast.Import([name]) for name in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            found += [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            found.append(statement)
    return found


def _needed(
    statements: list[ast.stmt], method: type, namespace: Mapping[str, object], file: Path, root: Path
) -> list[ast.stmt]:
    bound = {statement: _bound_by(statement) for statement in statements}

    def reached_from(starts: Iterable[ast.stmt]) -> set[ast.stmt]:
        reached, pending = set(), list(starts)
        while pending:
            if (statement := pending.pop()) not in reached:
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

    def counts_by_itself(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Import | ast.ImportFrom) and "*" not in bound[statement]:
            return statement not in foreign and any(_imported(statement, file, root))  # it may patch something
        decorators = getattr(statement, "decorator_list", [])
        may_register = any("dataclass" not in ast.unparse(decorator) for decorator in decorators)
        return (
            statement not in foreign
            or may_register
            or any(v is kind for v in values(statement) for kind in method.__mro__)
        )

    foreign = reached_from(filter(is_foreign, statements))
    needed = reached_from(filter(counts_by_itself, statements))
    return [statement for statement in statements if statement in needed]


def _declares(value: object) -> bool:
    if type(value) in (tuple, list) and isinstance(value, tuple | list):
        return bool(value) and all(map(_declares, value))
    return isinstance(value, DECLARATIONS)


def _bound_by(statement: ast.stmt) -> set[str]:
    """The names that it gives a value. One that only changes a value binds none, and so always counts."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(name.asname or name.name).partition(".")[0] for name in statement.names}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    targets = [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", [])
    names = [part for target in targets for part in getattr(target, "elts", [target])]
    return {name.id for name in names if isinstance(name, ast.Name)}


def _imported(statement: ast.stmt, file: Path, root: Path) -> Iterator[Path]:
    """The user's own files that it imports, at any depth."""
    own_package = file.relative_to(root).parts[0]
    for node in ast.walk(statement):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        start = (file.parents[level - 1] if level else root).joinpath(*module.split("."))
        for name in node.names:
            places = [start.joinpath(*name.name.split(".")), *([start] if isinstance(node, ast.ImportFrom) else [])]
            files = (
                found for place in places for found in (place.with_name(f"{place.name}.py"), place / "__init__.py")
            )
            if (found := next(filter(Path.is_file, files), None)) and found.is_relative_to(root):
                is_installed = root.name.endswith("-packages") and found.relative_to(root).parts[0] != own_package
                if not is_installed and not found.resolve().is_relative_to(PACKAGE):
                    yield found
