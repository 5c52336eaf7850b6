"""Python source as a list of statements, in a form that no comment, docstring, layout or version of Python changes."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy

from harness.base.files import digest

IGNORED_FIELDS = ("ctx", "kind", "type_comment")


def parsed(source: bytes) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(source)
    return None


def statements_of(source: bytes) -> list[ast.stmt]:
    """Each imported name becomes a statement of its own. Source that cannot be parsed has none."""
    module = parsed(source)
    statements: list[ast.stmt] = []
    for statement in module.body if module else ():
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for name in statement.names:
                single = copy(statement)
                single.names = [name]
                statements.append(single)
        elif not _says_nothing(statement):
            statements.append(statement)
    return statements


def digest_of_statements(statements: Sequence[ast.stmt]) -> str:
    return digest(_plain(list(statements)))


def digest_of_code(inherited: int | str, digests: Mapping[str, str], unnamed: Sequence[str]) -> str:
    """`digests` are by file. The names of those in `unnamed` do not count, so that a plugin can be renamed."""
    return digest([inherited, sorted(["" if file in unnamed else file, part] for file, part in digests.items())])


def _says_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _plain(node: object) -> object:
    """Empty fields are left out, because each version of Python adds some."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _says_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions put empty strings between the parts
        return {"f": [_plain(part) for part in node.values if not (isinstance(part, ast.Constant) and not part.value)]}
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node) if name not in IGNORED_FIELDS}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    return node
