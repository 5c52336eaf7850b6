"""The options that commands share, and the TOML file that can hold them."""

import inspect
import os
import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from harness.base.errors import InputError, require, unknown
from harness.base.sheets import read_text
from harness.data.datasets.manifest import located
from harness.data.sources import Sources
from harness.planning.catalog import GATHERING_TARGETS, Catalog
from harness.planning.plugins import load_plugins
from harness.spec.artifacts import LAST_SEED, MOST_SEEDS
from harness.spec.dataset import MANIFEST, Dataset, dataset_typed_as
from harness.verdicts.judging import TOLERANCE
from harness.workspace.requests import Arguments
from harness.workspace.store import Workspace
lazy from harness.planning.resolve import Choices
lazy from harness.runtime.devices import gpu_indices
lazy from harness.workflow.command import Command
lazy from harness.workflow.deadline import parse_deadline
lazy from harness.workflow.reporting import Reporter

SETTINGS_FILE = Path("harness.toml")
PATH_SETTINGS = ("workspace", "data_root", "masks", "weights", "plugin", "published")
# Users type these each time: in a file they would silently narrow or alter every later command.
NOT_SETTINGS = {"targets", "row", "set", "reading", "validate", "as_json", "debug", "yes", "with_people", "with_paths"}

app = typer.Typer(
    help="Retrains the tables and figures of SSRL and HIW-Net, and reports whether their numbers hold.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Until = Annotated[str, Option(metavar="HH:MM", help="Stop at this time of day. Repeat the command to go on.")]
Targets = Annotated[
    list[str],
    typer.Argument(
        help=f"ssrl/table3, hiw/fig9, ...; table3 for both papers; or ssrl, hiw, {', '.join(GATHERING_TARGETS)}.",
        autocompletion=lambda incomplete: [name for name in Catalog().targets() if name.startswith(incomplete)],
    ),
]


@dataclass
class Options:
    workspace: Annotated[Path, Option(envvar="HARNESS_WORKSPACE", help="Holds runs, caches and reports.")] = Path(
        "workspace"
    )
    data_root: Annotated[
        Path | None, Option(envvar="HARNESS_DATA_ROOT", help="Holds SYSU-MM01/, RegDB/ and LLCM/.")
    ] = None
    dataset: Annotated[str | None, Option(help="sysu, regdb, llcm, a plugin's, or the path of a manifest CSV.")] = None
    profile: Annotated[
        Literal["paper", "quick", "demo"] | None,
        Option(case_sensitive=False, help="Default: paper with data, demo without."),
    ] = None
    masks: Annotated[Path | None, Option(help="Your own shape masks, in a folder that mirrors the dataset's.")] = None
    weights: Annotated[Path | None, Option(help="A local ResNet-50 file, instead of downloading one.")] = None
    device: Annotated[str, Option(help="auto, cpu, or GPUs such as cuda:0,cuda:2.")] = "auto"
    plugin: Annotated[list[Path] | None, Option(help="A Python file that declares your own methods and tables.")] = None
    row: Annotated[str, Option(help="Only the row with this label.")] = ""
    seeds: Annotated[
        int | None,
        Option(min=1, max=MOST_SEEDS, help="Repeats of each row. Default: the fewest that can give verdicts."),
    ] = None
    first_seed: Annotated[
        int, Option(min=0, max=LAST_SEED, help="With --seeds: begin at this one, to share a table with others.")
    ] = 0
    reading: Annotated[str, Option(help="Run under another reading of a paper: see `list`.")] = ""
    set: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Change a field. NAME=A,B,C makes a sweep.")] = (
        None
    )
    validate: Annotated[
        bool, Option("--validate", help="Score on identities held out of the training set, and read no test image.")
    ] = False
    precision: Annotated[
        Literal["mixed", "fp32"], Option(help="On a GPU: mixed is the compiled step, and fp32 the plain one.")
    ] = "mixed"
    picture_seed: Annotated[int, Option(min=0, help="Picks the examples that pictures show.")] = 0
    published: Annotated[list[Path] | None, Option(help="A CSV of published numbers to add to the workspace.")] = None
    tolerance: Annotated[float, Option(min=0.01, max=100, help="Points within which a number is reproduced.")] = (
        TOLERANCE
    )

    def __post_init__(self) -> None:
        gpu_indices(self.device)
        require(bool(self.seeds) or not self.first_seed, "--first-seed needs --seeds, to say how many are yours.")
        for option, folder in {"--data-root": self.data_root, "--masks": self.masks}.items():
            require(folder is None or _absolute(folder).is_dir(), f"{option} {folder} is not a folder. Check the path.")

    @cached_property
    def opened_workspace(self) -> Workspace:
        return Workspace(_absolute(self.workspace))

    @cached_property
    def plugins(self) -> list[Path]:
        return [_absolute(file) for file in self.plugin or []]

    @cached_property
    def reporter(self) -> Reporter:
        return Reporter(self.opened_workspace, self.plugins, self.tolerance)

    @property
    def catalog(self) -> Catalog:
        return self.reporter.catalog

    @cached_property
    def dataset_name(self) -> str:
        if self.dataset is None:
            return ""
        load_plugins(self.plugins)
        if declared := dataset_typed_as(self.dataset):
            return declared.name
        if _absolute(Path(self.dataset)).is_file():
            return MANIFEST
        names = ", ".join(name for name in Dataset.known if name != MANIFEST)
        raise InputError(f"--dataset takes {names} or a manifest CSV, and {self.dataset!r} is no such file.")

    @property
    def chosen_profile(self) -> str:
        return self.profile or ("paper" if self.data_root or self.dataset else "demo")

    @cached_property
    def sources(self) -> Sources:
        manifest = located(_absolute(Path(str(self.dataset)))) if self.dataset_name == MANIFEST else None
        data_root = _absolute(self.data_root) if self.data_root else None
        masks = _absolute(self.masks) if self.masks else None
        weights = _absolute(self.weights) if self.weights else None
        generated = self.chosen_profile == "demo" and not manifest and not (self.dataset and data_root)
        return Sources(self.opened_workspace.cache, data_root, manifest, masks, weights, generated)

    def command(self, targets: list[str], until: str) -> Command:
        deadline = parse_deadline(until, datetime.now())
        choices = Choices(
            profile=self.chosen_profile,
            dataset=self.dataset_name,
            row=self.row,
            overrides=self.set or (),
            precision=self.precision,
            picture_seed=self.picture_seed,
            seeds=self.seeds,
            first_seed=self.first_seed,
            reading=self.reading.lower(),
            validates=self.validate,
        )
        return Command(
            targets=tuple(targets),
            choices=choices,
            arguments=self._arguments(),
            sources=self.sources,
            reporter=self.reporter,
            device=self.device,
            deadline=deadline,
        )

    def _arguments(self) -> Arguments:
        sources = self.sources
        values: dict[str, Sequence[object]] = {
            "profile": [self.chosen_profile],
            "data-root": [None if sources.generated else sources.data_root],
            "dataset": [sources.manifest or self.dataset_name],
            "masks": [sources.masks],
            "weights": [sources.weights],
            "precision": [None if self.precision == "mixed" else self.precision],
            "reading": [self.reading],
            "validate": [self.validate],
            "row": [self.row],
            "seeds": [self.seeds],
            "first-seed": [self.first_seed],
            "picture-seed": [self.picture_seed],
            "plugin": self.plugins,
            "set": self.set or [],
        }
        return {name: tuple(map(str, given)) for name, given in values.items() if any(given)}


DATA = "workspace data_root dataset profile plugin"
REPORTING = "workspace plugin tolerance"  # every command that writes the report takes these
PLANNING = f"{DATA} masks weights device row seeds first_seed reading set validate precision picture_seed"


def _absolute(path: Path) -> Path:
    return path.expanduser().absolute()


def command(shared: str, name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers a command whose first parameter, `options`, stands for the shared options named here."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        declared = list(inspect.signature(function).parameters.values())[1:]
        added = [
            inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type)
            for f in fields(Options)
            if f.name in shared.split()
        ]

        @wraps(function)
        def expanded(**values: Any) -> None:
            function(Options(**{parameter.name: values.pop(parameter.name) for parameter in added}), **values)

        expanded.__signature__ = inspect.Signature([*declared, *added])  # type: ignore[attr-defined]
        expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in (*declared, *added)}
        return app.command(name)(expanded)

    return register


@app.callback()
def read_settings(
    context: typer.Context,
    config: Annotated[
        Path | None, Option(envvar="HARNESS_CONFIG", help="Settings in TOML. Default: ./harness.toml.")
    ] = None,
) -> None:
    file = config or SETTINGS_FILE
    if config is None and not file.exists():
        return
    try:
        stored = tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is not valid TOML: {error}. Put text in quotes, and text with a backslash in single ones."
        ) from error
    commands = context.command.commands  # type: ignore[attr-defined]
    parameters = [*commands["run"].params, *commands["report"].params]
    known = {parameter.name: parameter for parameter in parameters if parameter.name not in NOT_SETTINGS}
    settings = {}
    for typed, value in stored.items():
        name = typed.lower().replace("-", "_")
        if name not in known:
            raise unknown(f"setting of {file} called", typed, known)
        require(name not in settings, f"{file} sets {name} twice.")
        values = value if isinstance(value, list) else [value]
        require(known[name].multiple or len(values) == 1, f"{typed} in {file} takes one value.")
        values = [str(item) for item in values]
        if name in PATH_SETTINGS or (name == "dataset" and _path_in(file, values[0]).is_file()):
            values = [str(_path_in(file, item)) for item in values]
        settings[name] = values if known[name].multiple else values[0]
    context.default_map = dict.fromkeys(commands, settings)


def _path_in(settings: Path, typed: str) -> Path:
    """Reads a path as a shell would, from the settings file's folder."""
    for name in re.findall(r"\$\{?(\w+)", typed):
        require(bool(os.environ.get(name)), f"{settings} has the path {typed}, and ${name} is not set.")
    is_for_windows = re.search(r"^[A-Za-z]:|\\|%\w+%", typed) is not None
    require(os.name == "nt" or not is_for_windows, f"{settings} has the Windows path {typed!r}. Write this machine's.")
    return settings.parent / Path(os.path.expandvars(typed)).expanduser()
