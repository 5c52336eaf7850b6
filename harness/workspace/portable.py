"""Records without what only their machine should know: its folders, and the text that it made."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace as replace_fields
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from harness.base.files import digest
from harness.spec.imported import Imported
from harness.spec.run import StoredSpec
from harness.workspace.records import Environment, RunRecord, RunState
from harness.workspace.requests import Request

CONTEXT_CHARACTERS = 40
LEFT_OUT = "The reason stays in the workspace, as it may name files."


def portable_spec(spec: StoredSpec) -> StoredSpec:
    """A run's id has the names and the content of its files, but not their folders."""
    if _is_local(spec.recipe.backbone):
        spec = replace(spec, recipe=replace_fields(spec.recipe, backbone=PureWindowsPath(spec.recipe.backbone).name))
    if spec.method.name == Imported.name:
        fields = spec.method.fields | {"files": spec.method.fields.get("names")}
        spec = replace(spec, method=replace(spec.method, fields=fields))
    return spec


def portable_environment(environment: Environment) -> Environment:
    return replace(environment, fallback=None)  # an error's text, which names files


def portable_state(state: RunState) -> RunState:
    return replace(state, reason=LEFT_OUT if state.reason else "", fallback="", capture_faults=())


def portable_record(record: RunRecord) -> RunRecord:
    command = shlex.join(portable_words(shlex.split(record.command)))
    return replace(record, spec=portable_spec(record.spec), command=command)


def portable_words(command: Sequence[str]) -> list[str]:
    return [_placeholder(before, word) for before, word in zip(["", *command], command, strict=False)]


def portable_request(request: Request) -> Request:
    setting = request.setting
    if setting.manifest:  # it is shown with its folder, which may be a home
        setting = replace_fields(setting, dataset=f"own data {digest(setting.manifest)[:4]}")
    arguments = {
        name: tuple(_placeholder(f"--{name}", value) for value in values) for name, values in request.arguments.items()
    }
    blocked = dict.fromkeys(request.blocked, LEFT_OUT)
    return replace_fields(request, setting=setting, arguments=arguments, blocked=blocked)


def _placeholder(before: str, word: str) -> str:
    """A path becomes the name of its option, such as DATA_ROOT. One in --set keeps its file's name."""
    name, _, value = word.partition("=")
    if before == "--set" and _is_local(value):
        return f"{name}={PureWindowsPath(value).name}"
    if not _is_local(word):
        return word
    if before == "--dataset":
        return "MANIFEST"
    return before.removeprefix("--").replace("-", "_").upper() if before.startswith("--") else "FILE"


def _is_local(text: str) -> bool:
    return text.startswith(("/", "~")) or PureWindowsPath(text).is_absolute()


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
