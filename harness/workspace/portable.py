"""Records without what only their machine should know: its folders, and the text that it made."""

import re
from dataclasses import replace as replace_fields
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from harness.spec.imported import Imported
from harness.spec.run import StoredSpec
from harness.workspace.records import Environment

CONTEXT_CHARACTERS = 40


def portable_spec(spec: StoredSpec) -> StoredSpec:
    """A run's id has the names and the content of its files, but not their folders."""
    if spec.recipe.backbone.startswith(("/", "~")) or PureWindowsPath(spec.recipe.backbone).drive:
        spec = replace(spec, recipe=replace_fields(spec.recipe, backbone=PureWindowsPath(spec.recipe.backbone).name))
    if spec.method.name == Imported.name:
        fields = spec.method.fields | {"files": spec.method.fields.get("names")}
        spec = replace(spec, method=replace(spec.method, fields=fields))
    return spec


def portable_environment(environment: Environment) -> Environment:
    return replace(environment, fallback=None)  # an error's text, which names files


def find_home(text: str) -> re.Match[str] | None:
    """Finds the user's home folder, which usually has their name in it."""
    home = Path.home()
    if home == home.parent:
        return None
    start = r"(?<!\w)" if len(home.parts) == 2 else ""  # or /root would be found in "rgb/root mean"
    folders = r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", str(home))))
    return re.search(rf"{start}{folders}(?![\w-])", text)


def in_context(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - CONTEXT_CHARACTERS) : match.start()]
    after = match.string[match.end() : match.end() + CONTEXT_CHARACTERS]
    return (re.split(r"[\n>]", before)[-1] + match[0] + re.split(r"[\n<]", after)[0]).strip()
