"""results.json, which programs read. docs/reports.md gives each key's meaning."""

from msgspec import Struct

from harness.workspace.records import FORMAT


class CellResult(Struct, kw_only=True):
    artifact: str
    row: str
    dataset: str | None
    protocol: str | None
    metric: str
    profile: str
    setting: str
    reproduction: bool
    state: str
    published: float | None
    reproduced: float | None
    gap: float | None
    verdict: str | None
    caveats: list[str]
    evidence: str
    seeds: int
    values: list[float]
    low: float | None
    high: float | None
    seed_deviation: float | None
    trial_deviation: float | None
    draw_deviation: float | None
    best_on_test: float | None
    untrained: float | None
    chance: float | None
    provenance: str | None
    source: str | None
    runs: list[str]
    inputs: str | None
    qualifier: str | None


class ClaimResult(Struct, kw_only=True):
    artifact: str
    claim: str
    profile: str
    setting: str
    metric: str
    verdict: str | None
    published_effect: float | None
    effect: float | None
    low: float | None
    high: float | None
    against: str | None
    more_seeds: str | None
    caveats: list[str]
    inputs: str | None
    qualifier: str | None
    resampled: float | None


class PictureResult(Struct):
    artifact: str
    profile: str
    numbers: dict[str, dict[str, float]]
    inputs: str | None


class Results(Struct, kw_only=True):
    format: int = FORMAT
    tolerance: float
    cells: list[CellResult]
    claims: list[ClaimResult]
    pictures: list[PictureResult]
    problems: list[str]
