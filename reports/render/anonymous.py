"""A workspace as an export sees it: local paths are taken out as its records are read, so no format can leak one."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from harness.base.serialisation import decode, encode
from harness.spec.published import Published
from harness.workspace.problems import Problems
from harness.workspace.store import Workspace

# Where a path that nobody typed can begin.
START = r"""
    (?<![^\s'"(=,\[])                # after a space, a quote, a bracket, = or a comma:
    (?: file:/*                      # an address,
      | ~[\w.-]* (?=[\\/])           # a home,
      | [A-Za-z]: (?=[\\/])          # a drive,
      | \\ (?=\\)                    # a network share,
      | (?= /[^\s/)] [^/)\n]* / )    # or the root, if two slashes follow
    )
"""
# The rest of a path.
REST = r"""
    (?: [\\/]                                    # any number of folders,
        (?: (?![.,][ ]) [^\\/\n:;'"()] )*        # whose names may hold spaces, but end no sentence,
        (?<![.,\s]) (?=[\\/])
    )*
    (?: [\\/]? [^\s'"(),;]* [^\s'"(),;.:] )?     # and a last name, which ends at a space
"""


class Scrubber(Problems):
    def __init__(self, known: list[str]) -> None:
        """`known` are paths that were typed. Only for those is it certain where a name with spaces ends."""
        super().__init__()
        starts = [*map(re.escape, sorted(filter(None, known), key=len, reverse=True)), START]
        self.pattern = re.compile(f"(?:{'|'.join(starts)}){REST}", re.VERBOSE)
        self.numbers: dict[str, int] = {}  # so that rows which differ only in a path stay apart

    def edited(self, value: object) -> object:
        if isinstance(value, str):
            return self.pattern.sub(lambda path: f"[local path {self._number(path[0])}]" if path[0] else "", value)
        if isinstance(value, list):
            return [self.edited(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "profile" in value and value.get("manifest"):  # a setting names it with its folder, which may be a home
            value = value | {"dataset": f"own data {self._number(value['manifest'])}"}
        return {self.edited(key): self.edited(item) for key, item in value.items()}

    def as_if_read(self, numbers: list[Published]) -> list[Published]:
        """A paper's own numbers come from its plugin, not from the workspace, and may name a file as their source."""
        return decode(list[Published], self.edited(encode(numbers)))

    def _number(self, path: str) -> int:
        return self.numbers.setdefault(path, len(self.numbers) + 1)


def scrubber_for(workspace: Workspace) -> Scrubber:
    typed = {str(workspace.root), str(Path.home()).rstrip("/")}
    for command in {run.record.command for run in workspace.runs()}:
        with suppress(ValueError):
            for word in shlex.split(command):
                value = word.partition("=")[2] or word
                if Path(value).is_absolute():
                    typed |= {value, str(Path(value).parent)}
    return Scrubber([path for path in typed if len(path) > 1])
