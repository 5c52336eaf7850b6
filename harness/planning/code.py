"""Which statements of a plugin's files count for one of its methods.

All count in the files that the method uses, but for what only tables or other methods use, so that adding a row
retrains nothing. In the plugin's other files, only what changes something outside them counts. In doubt, it counts.
"""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from harness.planning.modules import Module, Modules, imports_by_name, is_main_block, strings_in
from harness.spec.artifacts import AddedRow, Artifact, Claim, Column, Row
from harness.spec.dataset import Dataset
from harness.spec.method import Method
from harness.spec.paper import Paper
from harness.spec.protocol import Protocol
from harness.spec.statements import digest_of_code, digest_of_statements

DECLARATIONS = (AddedRow, Artifact, Claim, Column, Dataset, Method, Paper, Protocol, Row)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Code:
    inherited: int | str
    counted: dict[str, list[int]]  # by file: the positions of the statements that count
    digests: dict[str, str]  # by file: of those statements
    unnamed: list[str]

    @cached_property
    def digest(self) -> str:
        return digest_of_code(self.inherited, self.digests, self.unnamed)


def read_code(method: type[Method], modules: Modules, inherited: int | str) -> Code:
    files = {module: _File(module, method) for module in modules.by_file.values()}
    homes = {module for module, file in files.items() if file.defines_the_method_or_a_base}
    used = homes | set(modules.unexplained)
    borrowed: dict[Module, set[str]] = {module: set() for module in files}  # the names that other files may take
    needed: dict[Module, list[ast.stmt]] = {}
    while True:
        earlier = needed
        needed = {module: file.needed(borrowed[module], is_used=module in used) for module, file in files.items()}
        if needed == earlier:
            break
        for module, statements in needed.items():
            if statements == earlier.get(module):
                continue
            used |= {*module.imports[statement] for statement in statements}
            if imports_by_name(statements):
                used |= files.keys() - {modules.entry}
            names = _borrowed_by(statements)
            for other in files.keys() - {module}:
                borrowed[other] |= names

    needed = {module: statements for module, statements in needed.items() if statements}
    return Code(
        inherited,
        counted={module.place: list(map(module.statements.index, needed[module])) for module in needed},
        digests={module.place: digest_of_statements(needed[module]) for module in needed},
        unnamed=sorted(module.place for module in {*homes, modules.entry} if "/" not in module.place),
    )


class _File:
    """One file, as one method sees it."""

    def __init__(self, module: Module, method: type[Method]) -> None:
        self.module = module
        self.method = method
        self.namespace = module.namespace or {}
        self.statements = [statement for statement in module.statements if not is_main_block(statement)]
        self.bound = {statement: _bound_by(statement) for statement in self.statements}
        for statement in self.statements:  # what fills a list of declarations is needed wherever that list is
            self.bound[statement] |= {name for name in map(_root_of, _changed_by(statement)) if self._is_filled(name)}
        self.uses = {statement: _names_in(statement) for statement in self.statements}
        self.foreign = self._reached_from(filter(self._is_foreign, self.statements))
        self.helpers = {*self.bound[statement] for statement in self.statements if self._imports_a_helper(statement)}
        self.defines_the_method_or_a_base = any(map(self._defines_the_method_or_a_base, self.statements))

    def needed(self, borrowed: set[str], *, is_used: bool) -> list[ast.stmt]:
        if is_used:
            starts = [each for each in self.statements if self._may_matter(each) or self.bound[each] & borrowed]
        else:
            starts = list(filter(self._acts, self.statements)) if self.module.namespace is not None else []
        if starts:
            starts += [statement for statement in self.statements if "*" in self.bound[statement]]
        needed = self._reached_from(starts)
        return [statement for statement in self.statements if statement in needed]

    def _reached_from(self, starts: Iterable[ast.stmt]) -> set[ast.stmt]:
        reached = set()
        pending = list(starts)
        while pending:
            statement = pending.pop()
            if statement not in reached:
                reached.add(statement)
                pending += [other for other in self.statements if self.bound[other] & self.uses[statement]]
        return reached

    def _values(self, statement: ast.stmt) -> list[object]:
        return [self.namespace.get(name) for name in self.bound[statement]]

    def _is_foreign(self, statement: ast.stmt) -> bool:
        """These are the declarations, other methods, and changes to `sys.path`, which show in the files found."""
        if isinstance(statement, ast.ClassDef):
            (value,) = self._values(statement)
            return isinstance(value, type) and issubclass(value, Method) and not issubclass(self.method, value)
        if changed := _changed_by(statement):
            return all(map(self._is_harmless_to_change, changed))
        return isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) and declares(self._values(statement))

    def _is_harmless_to_change(self, target: ast.expr) -> bool:
        return ast.unparse(target).startswith("sys.path") or self._is_filled(_root_of(target))

    def _is_filled(self, name: str) -> bool:
        value = self.namespace.get(name)
        return isinstance(value, list | dict) and declares(value)

    def _imports_a_helper(self, statement: ast.stmt) -> bool:
        return isinstance(statement, ast.Import | ast.ImportFrom) and bool(self.module.imports[statement])

    def _defines_the_method_or_a_base(self, statement: ast.stmt) -> bool:
        bases = [value for value in self._values(statement) if any(value is kind for kind in self.method.__mro__)]
        return any(base.__module__ == self.namespace.get("__name__") for base in bases)

    def _acts(self, statement: ast.stmt) -> bool:
        """Says whether running it may change something outside its file."""
        if not all(map(self._is_harmless_to_change, _changed_by(statement))):
            return True
        if isinstance(statement, DEFINITIONS):
            return any(_root_of(decorator) in self.helpers for decorator in statement.decorator_list)
        called = {_root_of(node) for node in _run_at_once(statement) if isinstance(node, ast.Call)}
        return statement not in self.foreign and bool(called & self.helpers)

    def _may_matter(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            return statement not in self.foreign and self._imports_a_helper(statement)
        if statement not in self.foreign or may_register(statement):
            return True
        return self._acts(statement) or self._defines_the_method_or_a_base(statement)


def may_register(statement: ast.stmt) -> bool:
    """Any decorator but `dataclass` may put what it decorates where a method finds it."""
    decorators = getattr(statement, "decorator_list", [])
    return any("dataclass" not in ast.unparse(decorator) for decorator in decorators)


def declares(value: object) -> bool:
    if isinstance(value, dict):
        return declares(list(value.values()))
    if type(value) in (tuple, list) and isinstance(value, tuple | list):
        return bool(value) and all(map(declares, value))
    return isinstance(value, DECLARATIONS)


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes of a statement that belong to the file's own level, so none inside a definition."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _run_at_once(child)


def _bound_by(statement: ast.stmt) -> set[str]:
    names = set()
    for node in _run_at_once(statement):
        if isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
    return names


def _changed_by(statement: ast.stmt) -> list[ast.expr]:
    """Gives the attributes and items that it sets, and the calls that it makes only for their effect."""
    changed: list[ast.expr] = []
    for node in _run_at_once(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed.append(node)
        elif isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant):
            changed.append(node.value)
    return changed


def _root_of(node: ast.expr) -> str:
    """In `a.b[0](c)`, that is `a`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _names_in(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _borrowed_by(statements: list[ast.stmt]) -> set[str]:
    nodes = [*ast.walk(statement) for statement in statements]
    names = {node.name for node in nodes if isinstance(node, ast.alias)}
    if "*" in names:
        names |= {*_names_in(statement) for statement in statements}
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute)} | strings_in(statements)
