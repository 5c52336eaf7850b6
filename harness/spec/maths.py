r"""Maths in a label, between \( and \). It is parsed and written anew, so no other command can reach LaTeX."""

import re
import unicodedata
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import NamedTuple

from harness.base.errors import InputError, require

MARKED = re.compile(r"\\\((.*?)\\\)", re.DOTALL)
LONGEST = 200  # characters, which also bounds the nesting
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
SIGNS = "times cdot pm leq geq neq approx sim infty to uparrow downarrow ell dagger"
SYMBOLS = frozendict(
    zip(
        (f"\\{name}" for name in f"{GREEK} {SIGNS}".split()),
        "αβγδϵζηθικλμνξπρστυϕχψωΓΔΘΛΞΠΣΥΦΨΩ×·±≤≥≠≈∼∞→↑↓ℓ†",
        strict=True,
    )
)
FONTS = (r"\mathcal", r"\mathrm", r"\mathbf")
SCRIPTS = frozendict({"_": "sub", "^": "sup"})


class Formula(NamedTuple):
    tex: str  # which LaTeX and matplotlib both read
    html: str


def has_maths(text: str) -> bool:
    return MARKED.search(text) is not None


def check_maths(text: str) -> None:
    for source in MARKED.findall(text):
        try:
            _parse(source)
        except InputError as error:
            raise InputError(f"The maths in “{text}” {error}.") from error


def typeset(text: str, plain: Callable[[str], str], maths: Callable[[Formula], str]) -> str:
    """Writes each part in its own way. What is marked but is no formula stays text."""
    parts, start = [], 0
    for marked in MARKED.finditer(text):
        with suppress(InputError):
            parts += [plain(text[start : marked.start()]), maths(_parse(marked[1]))]
            start = marked.end()
    return "".join([*parts, plain(text[start:])])


def _parse(source: str) -> Formula:
    require(len(source) <= LONGEST, f"is longer than {LONGEST} characters")
    require(source.isprintable(), 'has a tab or another control character. Write r before its quotes, as in r"..."')
    tokens = deque(re.findall(r"\\[A-Za-z]+|\S", source))
    formula = _sequence(tokens, "")
    require(not tokens, "has a } too many")
    return formula


def _sequence(tokens: deque[str], font: str) -> Formula:
    tex = html = ""
    while not tex or (tokens and tokens[0] != "}"):
        atom = _atom(tokens, font)
        tex, html = tex + atom.tex, html + atom.html
        unused = dict(SCRIPTS)
        while tokens and tokens[0] in unused:
            sign = tokens.popleft()
            tag, script = unused.pop(sign), _atom(tokens, font)
            tex, html = f"{tex}{sign}{{{script.tex}}}", f"{html}<{tag}>{script.html}</{tag}>"
    return Formula(tex, html)


def _atom(tokens: deque[str], font: str) -> Formula:
    require(bool(tokens), "ends too early")
    token = tokens.popleft()
    if token == "{":
        group = _sequence(tokens, font)
        require(bool(tokens), "lacks a }")
        tokens.popleft()
        return Formula(f"{{{group.tex}}}", group.html)
    if token in FONTS:
        styled = _atom(tokens, token)
        return Formula(f"{token}{{{styled.tex}}}", f"<b>{styled.html}</b>" if token == r"\mathbf" else styled.html)
    if token in SYMBOLS:
        return Formula(f"{token} ", SYMBOLS[token])
    require(
        re.fullmatch(r"[A-Za-z0-9+\-=<>/*.,:()\[\]|]", token) is not None,
        f"cannot have {token} there. It takes letters, digits, _, ^, Greek letters, "
        f"{', '.join([*FONTS, *(f'\\{name}' for name in SIGNS.split())])}",
    )
    if font == r"\mathcal":
        require(token.isupper(), r"has \mathcal of something other than capitals")
        return Formula(token, unicodedata.lookup(f"MATHEMATICAL BOLD SCRIPT CAPITAL {token}"))
    return Formula(token, f"<i>{token}</i>" if token.isalpha() and not font else escape(token))
