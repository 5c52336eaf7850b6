"""The type of each JSON file in a workspace. Writers and readers share them, and reading validates.

A field that a later format added has a default that says what the earlier ones meant, so reading a record migrates it.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness.spec.published import Published
from harness.spec.run import StoredSpec

FORMAT = 3
Percent = Annotated[float, Meta(ge=0, le=100.001)]
Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
State = Literal["pending", "running", "interrupted", "failed", "collapsed", "finished", "lost"]
SETTLED = ("finished", "collapsed")  # the states that are results, and are never trained again
TROUBLED = ("failed", "collapsed", "lost")  # those that withhold a verdict
NEAR_CHANCE = 1.5  # times the mAP of random features


class Record(Struct, frozen=True, gc=False):
    """No record refers back to another, so the garbage collector is spared a report's many thousands."""


class Marker(Record, frozen=True):
    """workspace.json"""

    format: int


class RunRecord(Record, frozen=True, kw_only=True):
    """spec.json: a run's spec and names, as they were when it was first asked for."""

    format: int = FORMAT
    group: str
    slot: str
    label: str
    command: str
    created: float
    spec: StoredSpec
    code: str = ""  # the digest of a user's method's code; format 2 kept none under a fixed revision
    steps: int = 0  # of an epoch, so that a report can tell its time without the data


class StoredPlugin(Record, frozen=True):
    folder: str  # within code/: its modules are imported from there
    file: str  # within that folder


class CodeRecord(Record, frozen=True, kw_only=True):
    """code/harness-code.json"""

    format: int = FORMAT
    command: str  # that repeats the run, but for its --plugin options
    plugins: list[StoredPlugin]
    files: dict[str, str]  # each one's SHA-256
    # The rest is what the digest of a user's method is made from.
    inherited: int | str = 1  # the nearest revision that was set by hand
    counted: dict[str, list[Annotated[int, Meta(ge=0)]]] = {}  # by file: the positions of the statements that count
    unnamed: list[str] = []  # the files whose names do not count


class LaterCode(Record, frozen=True, kw_only=True):
    """carried.json: how a run stands to later versions of its method's code."""

    format: int = FORMAT
    # By digest, the code that it was carried over to, with the files that differ. None differ where the digest is only
    # the present name of the code that an earlier format stored it under.
    carried_to: dict[str, list[str]] = {}
    edited: list[str] = []  # the files that have changed since, under a fixed revision


class CaptureFault(Record, frozen=True):
    """A crash that cost a run one rung."""

    rung: str
    reason: str
    machine: str  # the device and the version of torch
    when: float


class RunState(Record, frozen=True, kw_only=True):
    """state.json"""

    state: State = "pending"
    reason: str = ""
    epoch: int = 0  # those that are done
    epochs: int = 0
    step: int = 0  # within the next
    steps: int = 0  # of an epoch; 0 until training starts
    device: str = ""
    seconds_left: float | None = None
    seconds_per_step: float = 0
    other_seconds: float = 0  # start-up, evaluations and checkpoints
    rung: str = ""  # the one that is being tried or trained on, which a crash is put down to
    machine: str = ""  # as a CaptureFault has it
    fallback: str = ""
    capture_faults: tuple[CaptureFault, ...] = ()


class Environment(Record, frozen=True, kw_only=True, omit_defaults=True, rename={"harness": "vireid-harness"}):
    """An entry of environment.json: one machine or way that trained a part of the run."""

    device: str
    precision: str
    threads: int
    system: str
    python: str
    harness: str | None
    torch: str | None
    torchvision: str | None
    numpy: str | None
    pillow: str | None
    commit: str | None
    rung: str | None = None
    switches: tuple[str, ...] | None = None
    compiled: bool | None = None
    captured: bool | None = None
    fallback: str | None = None
    images_on_gpu: bool | None = None
    masks: str = ""  # their source, and how plausible they are
    mask_content: str = ""  # their digest, which the ids of format 2 lack if SAM made them


class Metrics(Record, frozen=True, kw_only=True):
    rank1: Percent
    rank5: Percent
    rank10: Percent
    rank20: Percent
    map: Percent
    minp: Percent

    def __getitem__(self, metric: str) -> float:
        return getattr(self, metric)

    def by_name(self) -> dict[str, float]:
        return {metric: self[metric] for metric in Metrics.__struct_fields__}


class Scores(Metrics, frozen=True, kw_only=True):
    """The scores under one protocol, averaged over its gallery draws."""

    queries: int
    gallery: int
    draws: str
    cmc: list[Percent]
    draw_deviation: dict[str, Finite]  # the standard deviation over the draws, by metric; empty with one gallery
    chance: Metrics | None = None  # of random features
    near_chance: bool = False


class BestEpoch(Metrics, frozen=True, kw_only=True):
    epoch: int


class Epoch(Record, frozen=True, kw_only=True, omit_defaults=True):
    """An entry of history.json. Epoch 0 is the untrained model."""

    epoch: int
    steps: int = 0
    seconds: Finite = 0
    images_per_second: Finite | None = None
    learning_rate: Finite | None = None
    losses: dict[str, Finite] = {}
    active: dict[str, Finite] = {}  # each term's share of the steps in which it was not zero
    scores: dict[str, Metrics] = {}  # by protocol


class Result(Record, frozen=True, kw_only=True):
    """result.json, each part by protocol."""

    scores: dict[str, Scores]
    best_on_test: dict[str, BestEpoch]
    untrained: dict[str, Metrics]


class IdentityScores(Record, frozen=True):
    """people.json has these for each main protocol, so that a report can resample the test identities."""

    people: list[str]
    queries: list[Finite]  # of each identity, over all gallery draws
    scores: dict[str, list[Percent]]  # by metric, each identity's mean


class MirrorLink(Record, frozen=True):
    """mlflow.json"""

    run: str
    url: str  # empty in a local store, whose pages have an address only while `ui` runs

    @property
    def is_on_a_server(self) -> bool:
        return bool(self.url) and not self.url.startswith("http://127.0.0.1:5000/")  # format 1's guess at that address


class SlurmJob(Record, frozen=True):
    """slurm.json"""

    job: str


class DrawingRecord(Record, frozen=True, kw_only=True):
    """pictures/KEY/record.json: what was drawn or counted."""

    format: int = FORMAT
    caption: str
    numbers: dict[str, dict[str, Finite]]


class SuppliedNumbers(Record, frozen=True, kw_only=True):
    """A file in published/."""

    format: int = FORMAT
    given: float
    numbers: list[Published]


class StepTime(Record, frozen=True, kw_only=True):
    """A file in timings/: what `doctor` measured."""

    format: int = FORMAT
    given: float
    device: str
    spec: StoredSpec
    long: bool  # whether its step was compiled as a long run's is
    seconds_per_step: float
    other_seconds: float


class RungTimes(Record, frozen=True, kw_only=True):
    """A file in rungs/: what timing found for one method on one kind of card and version of torch, by rung."""

    format: int = FORMAT
    machine: str
    seconds: dict[str, Finite]  # of a step
    switches: dict[str, tuple[str, ...]] = {}  # those that `doctor` found to gain


class TrainedOn(Record, frozen=True):
    """What a model has seen, and so must not be tested on."""

    dataset: str
    people: list[str]
    images: list[str] = []  # digests; kept only for a manifest, whose identities are named as its writer pleases


class WeightsRecord(Record, frozen=True, kw_only=True):
    """The record in the header of a weights file."""

    format: int = FORMAT
    spec: StoredSpec
    code: str = ""
    carried_to: list[str] = []  # the digests of later code, as in LaterCode
    trained_people: list[str]
    trained_images: list[str] = []
    sizes: tuple[int, ...] = ()  # of the training set, as `Sizes` has them
    sha256: str = ""  # of the tensors' bytes

    @property
    def trained_on(self) -> TrainedOn:
        return TrainedOn(self.spec.dataset, self.trained_people, self.trained_images)
