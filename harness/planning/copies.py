"""What a run keeps of its plugins: the whole of each one that its command needs."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from harness.planning.modules import Modules
from harness.planning.plugins import Plugin, artifacts_of
from harness.planning.revisions import REVISED, code_digest
from harness.spec.artifacts import AddedRow
from harness.spec.dataset import whole_dataset
from harness.spec.paper import Paper
from harness.spec.run import RunSpec
from harness.workspace.portable import portable_words
from harness.workspace.records import CodeRecord, StoredPlugin
from harness.workspace.run import Run
from harness.workspace.stored_code import checksums, store_code


def keep_copy(run: Run, spec: RunSpec, plugins: Sequence[Plugin]) -> None:
    """The method's own plugin lies at the top of code/, and each other in a folder that no import can name."""
    words = shlex.split(run.record.command)
    revised = REVISED.get(type(spec.method))
    needed = [plugin.modules for plugin in _needed(plugins, spec, words)]
    copied = dict.fromkeys([revised.modules, *needed] if revised else needed)
    if not copied:
        return
    folders = {modules: f"plugin-{number}/" if number > 1 else "" for number, modules in enumerate(copied, 1)}
    files = {folders[modules] + name: content for modules in copied for name, content in _files_of(modules).items()}
    stored = [StoredPlugin(folders[modules], modules.entry.place) for modules in needed]
    record = CodeRecord(command=_without_places(words), plugins=stored, files=checksums(files))
    if revised:
        code = revised.code
        record = replace(record, inherited=code.inherited, counted=code.counted, unnamed=code.unnamed)
    run.restate(code=code_digest(spec.method))
    store_code(run, files, record)


def _needed(plugins: Sequence[Plugin], spec: RunSpec, words: Sequence[str]) -> list[Plugin]:
    """Picks those that declare its method, its table, or a dataset that their tables name. No other is given away."""

    def declares_the_table(plugin: Plugin) -> bool:
        added_to = [value.table for value in vars(plugin.module).values() if isinstance(value, AddedRow)]
        return not {*added_to, *(artifact.id for artifact in artifacts_of(plugin.module))}.isdisjoint(words)

    needed = [plugin for plugin in plugins if type(spec.method) in plugin.methods or declares_the_table(plugin)]
    datasets = {
        whole_dataset(spec.dataset),
        *(*artifact.datasets for plugin in needed for artifact in artifacts_of(plugin.module)),
    }
    return [plugin for plugin in plugins if plugin in needed or datasets & set(plugin.datasets)]


def _files_of(modules: Modules) -> dict[str, bytes]:
    """A paper cannot be declared without its files of published numbers, so those in the plugin's folder come too."""
    files = {module.place: module.source for module in modules.by_file.values()}
    values = [*(module.namespace or {}).values() for module in modules.by_file.values()]
    for file in {*value.published for value in values if isinstance(value, Paper)}:
        if file.resolve().is_relative_to(modules.scope.root):
            files[file.resolve().relative_to(modules.scope.root).as_posix()] = file.read_bytes()
    return files


def _without_places(words: Sequence[str]) -> str:
    pairs = zip(["", *words], portable_words(words), strict=False)
    return shlex.join(word for option, word in pairs if "--plugin" not in (option, word))
