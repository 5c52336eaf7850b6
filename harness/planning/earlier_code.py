"""How formats 1 and 2 digested a user's method, so that their runs and weights are still known by their code.

Nothing here may change what it computes. Both formats digested `ast.unparse`, whose quotes differ between versions of
Python, so a run of format 2 is also known by its copy of the code.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from harness.base.files import digest
from harness.planning.code import DECLARATIONS, may_register
from harness.planning.importing import import_root, is_ours
from harness.spec.method import Method
from harness.spec.statements import digest_of_statements, statements_of

Homes = Mapping[type, Mapping[str, object]]  # the namespace of each of the user's classes that a method is made of


def digest_in_format_2(method: type[Method], homes: Homes, inherited: int | str) -> str:
    texts = [list(map(ast.unparse, needed)) for needed in _read(method, homes, None).values()]
    return digest([inherited, digest(sorted(texts))])


def digests_by_file(method: type[Method], homes: Homes, copy: Path | None = None) -> dict[str, str]:
    """Digests, in today's way, what format 2 counted: of the method's present files, or else of a run's copy."""
    return {name: digest_of_statements(needed) for name, needed in _read(method, homes, copy).items()}


def revision_in_format_1(file: Path, inherited: int | str) -> str:
    """Format 1 digested the plugin's own file, less its tables, and nothing that it imports."""
    statements = ast.parse(file.read_bytes()).body
    texts = [ast.unparse(statement) for statement in statements if not _assigns_a_table(statement)]
    return digest([inherited, digest(texts)])


def _assigns_a_table(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and ast.unparse(statement.value).startswith("Table(")


def _read(method: type[Method], homes: Homes, copy: Path | None) -> dict[str, list[ast.stmt]]:
    pending: list[tuple[Path, Path]] = []  # a file, and the folder that it is imported from
    namespaces = {}
    for kind, namespace in homes.items():
        file = Path(str(namespace["__file__"]))
        root = import_root(file, kind.__module__)
        if copy:
            file = copy / file.relative_to(root)
        namespaces[file] = namespace
        pending.append((file, copy or root))

    counted: dict[str, list[ast.stmt]] = {}
    while pending:
        file, root = pending.pop()
        name = file.relative_to(root).as_posix()
        if name in counted or not file.is_file():
            continue
        counted[name] = _needed(statements_of(file.read_bytes()), method, namespaces.get(file, {}), file, root)
        for statement in counted[name]:
            pending += [(imported, root) for imported in _imported(statement, file, root)]
    return counted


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
        return statement not in foreign or may_register(statement) or binds_the_method_or_a_base(statement)

    needed = reached_from(filter(counts_by_itself, statements))
    return [statement for statement in statements if statement in needed]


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
    return not is_ours(file)
