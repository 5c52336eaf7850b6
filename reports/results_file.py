"""results.json, which programs read. docs/reports.md gives each key's meaning."""

from msgspec import Struct

from harness.spec.artifacts import Picture
from reports.cells import Cell
from reports.claims import ShownClaim
from reports.pages import Report

FORMAT = 2  # of this file, which is not that of the workspace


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
    best_low: float | None
    best_high: float | None
    tolerance: float | None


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


def results_of(report: Report) -> Results:
    pages = report.exported_pages
    return Results(
        tolerance=report.tolerance,
        cells=[_cell_result(cell) for page in pages for cell in page.cells],
        claims=[_claim_result(claim) for page in pages for claim in page.claims],
        pictures=[
            PictureResult(page.artifact.id, page.request.setting.profile, page.record.numbers, page.inputs or None)
            for page in pages
            if page.record and isinstance(page.artifact, Picture)
        ],
        problems=report.problems,
    )


def _cell_result(cell: Cell) -> CellResult:
    setting, ours, published = cell.request.setting, cell.ours, cell.published
    _, low, high = cell.judged.last or (None, None, None)
    _, best_low, best_high = cell.judged.best or (None, None, None)
    return CellResult(
        artifact=cell.request.artifact.id,
        row=cell.row.label,
        dataset=(setting.dataset if setting.manifest else cell.column.dataset) or None,
        protocol=cell.column.protocol or None,
        metric=cell.column.metric,
        profile=setting.profile,
        setting=setting.title,
        reproduction=setting.is_reproduction,
        state=cell.state,
        published=published.value if published else None,
        reproduced=cell.mean,
        gap=cell.gap,
        verdict=cell.verdict,
        caveats=cell.caveats,
        evidence=cell.evidence,
        seeds=len(ours.seeds),
        values=ours.values,
        low=low,
        high=high,
        seed_deviation=ours.standard_deviation,
        trial_deviation=cell.standard_deviation_over_trials,
        draw_deviation=cell.standard_deviation_over_draws,
        best_on_test=cell.best_on_test,
        untrained=cell.untrained,
        chance=cell.chance,
        provenance=published.provenance if published else None,
        source=published.source if published else None,
        runs=[run.id for run in ours.runs or cell.all_runs],
        inputs=cell.version.inputs or None,
        qualifier=cell.judged.qualifier or None,
        best_low=best_low,
        best_high=best_high,
        tolerance=cell.judged.tolerance,
    )


def _claim_result(claim: ShownClaim) -> ClaimResult:
    effect, low, high = claim.effect or (None, None, None)
    return ClaimResult(
        artifact=claim.request.artifact.id,
        claim=claim.text,
        profile=claim.request.setting.profile,
        setting=claim.request.setting.title,
        metric=claim.metric,
        verdict=claim.verdict,
        published_effect=claim.judged.published_effect,
        effect=effect,
        low=low,
        high=high,
        against=claim.judged.against or None,
        more_seeds=claim.more_runs or None,
        caveats=claim.caveats,
        inputs=claim.version.inputs or None,
        qualifier=claim.judged.qualifier or None,
        resampled=claim.resampled,
    )
