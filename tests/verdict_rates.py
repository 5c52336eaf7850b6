"""What the verdicts decide, and how often they err, by seeded simulation: python -m tests.verdict_rates [NIGHTS]

A night is what the planner gives for `ablations`, with made-up scores, through the verdict code. The noise is that of
the logs released with DNS (Jiang et al., ECCV 2024; github.com/Joey623/DNS, MIT licence).
"""

import sys
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np

from harness.bench.projection import RELEASED
from harness.data.sources import Sources
from harness.planning.estimates import steps_per_epoch
from harness.planning.resolve import Choices
from harness.scores.runs import Group
from harness.scores.versions import Version
from harness.spec.published import by_key
from harness.verdicts.judging import TOLERANCE, judge
from harness.workflow.command import Command
from harness.workflow.reporting import Reporter
from harness.workspace.store import Workspace
from tests.helpers import CATALOG

NOISE = 0.6  # the standard deviation of one run
TRIAL_DIFFICULTY = 0.9  # that of RegDB's trials, which every row shares
# That of a run's best epoch less its last, among runs of one recipe: 0.26 over RegDB's twenty, 0.28 in SYSU-MM01's two.
GAIN_NOISE = 0.27
UNPUBLISHED = {"rank1": 92.0, "rank10": 95.0, "map": 83.5}  # the truth, where a paper prints none
STEP_SECONDS = {"ssrl": 0.014, "hiw": 0.045, "dns": 0.014}
NUMBERS = by_key(CATALOG.published())


@cache
def night(target="ablations", seeds=None):
    reporter = Reporter(Workspace(Path("no workspace")))
    choices, sources = Choices(seeds=seeds), Sources(Path(), generated=True)
    return Command(targets=(target,), choices=choices, arguments={}, sources=sources, reporter=reporter).resolve()


@cache
def runs_of(target="ablations", seeds=None):
    return list({spec.id: spec for job in night(target, seeds) for _, _, spec in job.runs()}.values())


@cache
def requests_of(target, seeds):
    return [job.request() for job in night(target, seeds)]


def hours():
    seconds = (
        spec.recipe.epochs * steps_per_epoch(spec, RELEASED) * STEP_SECONDS[spec.method.name] for spec in runs_of()
    )
    return sum(seconds) / 3600


@dataclass
class MadeUpRun:
    spec: SimpleNamespace
    seed: int
    trial: int
    last: dict  # by metric
    gain: float
    state = "finished"
    relapse = None
    scores = frozenset({"all", "i2v"})

    def has_score(self, column):
        return True

    def score(self, column):
        return self.last[column.metric]

    def gain_at_best_epoch(self, column):
        return self.gain

    def active_share(self, term):
        return None


def versions_of(runs_by_group, target="ablations", seeds=None):
    def group(name):
        return Group(name, len(runs_by_group[name]), tuple(runs_by_group[name]))

    versions = []
    for request in requests_of(target, seeds):
        groups = {
            (dataset, label): [group(name) for name in trials]
            for dataset, rows in request.groups.items()
            for label, trials in rows.items()
        }
        versions.append(Version(request, CATALOG.papers[request.artifact.paper], groups, None, NUMBERS, ()))
    return versions


@cache
def printed():
    """Gives each row's published numbers, by its method and dataset, and then by metric."""
    numbers = defaultdict(dict)
    for version in versions_of(defaultdict(list)):
        for cell in version.measured.cells.values():
            if cell.published:
                numbers[cell.row.method, cell.column.dataset][cell.column.metric] = cell.published.value
    return numbers


@dataclass(frozen=True)
class World:
    gain: float = 0.6  # of the best epoch, which the papers printed, over the last
    papers_off: float = 0  # the papers' rows score this much more than is printed
    controls_off: float = 0
    truths: dict = field(default_factory=dict)  # by method: other printed numbers than the real ones
    noisy: object = None  # a method whose runs are three times as noisy
    has_heavy_tails: bool = False
    seeds_share: float = 0  # of the variance, which rows with one seed have in common

    def runs(self, specs, random):
        difficulty = random.normal(0, TRIAL_DIFFICULTY, 10)
        difficulty -= difficulty.mean()  # a published number is a mean of these ten
        of_seeds = random.standard_normal(20)
        runs = {}
        for spec in specs:
            level = UNPUBLISHED | printed()[spec.method, spec.dataset] | self.truths.get(spec.method, {})
            error = random.standard_t(4, 3) / 2**0.5 if self.has_heavy_tails else random.standard_normal(3)
            error = (1 - self.seeds_share) ** 0.5 * error + self.seeds_share**0.5 * of_seeds[spec.seed]
            error *= 3 * NOISE if spec.method == self.noisy else NOISE
            error += self.controls_off if spec.method.name == "dns" else self.papers_off
            error += difficulty[spec.trial - 1] if spec.dataset == "regdb" else 0
            last = {metric: level[metric] - self.gain + off for metric, off in zip(UNPUBLISHED, error, strict=True)}
            gain = random.gamma((self.gain / GAIN_NOISE) ** 2, GAIN_NOISE**2 / self.gain) if self.gain else 0
            method = SimpleNamespace(name=spec.method.name, revision=1)
            stored = SimpleNamespace(method=method, dataset=spec.dataset, data="", weights="")
            runs[spec.id] = MadeUpRun(stored, spec.seed, spec.trial, last, gain)
        return runs


def judged(runs, target="ablations", seeds=None):
    by_group = defaultdict(list)
    for spec in runs_of(target, seeds):
        by_group[spec.group].append(runs[spec.id])
    return judge([version.measured for version in versions_of(by_group, target, seeds)], TOLERANCE)


def nights(world, count):
    random = np.random.default_rng(0)
    return (judged(world.runs(runs_of(), random)) for _ in range(count))


def main_tables(verdicts):
    return [table for table in verdicts if table.measured.artifact.kind == "ablation"]


def share(verdicts, wanted):
    return fmean(verdict == wanted for verdict in verdicts)


def numbers_and_claims(world, count):
    """Gives the verdicts on the main tables' numbers, and on their claims of a point or more."""
    numbers, claims = [], []
    for verdicts in nights(world, count):
        tables = main_tables(verdicts)
        distinct = {(cell.group, cell.column): number for table in tables for cell, number in table.numbers.items()}
        numbers += [number.verdict for number in distinct.values() if number.verdict]
        claims += [claim.verdict for table in tables for claim in table.claims if (claim.published_effect or 0) >= 1]
    return numbers, claims


def absent_effects(count):
    """Gives the verdicts on each effect of three points or more, in a world where its winner equals its rival."""
    verdicts = []
    for table in main_tables(next(nights(World(), 1))):
        artifact = table.measured.artifact
        for position, large in enumerate(table.claims):
            if (large.published_effect or 0) >= 3:
                winner = large.lineup.winner
                truths = {winner.row.method: {winner.column.metric: winner.published.value - large.published_effect}}
                random = np.random.default_rng([position, len(verdicts)])
                for _ in range(count):
                    tables = judged(World(truths=truths).runs(runs_of(), random))
                    verdicts += [t.claims[position].verdict for t in tables if t.measured.artifact == artifact]
    return verdicts


def set_up_blamed(world, count):
    """Gives the share of nights in which every control misses, and no paper's number does."""

    def is_blamed(verdicts):
        numbers = [number.verdict for table in verdicts for number in table.numbers.values()]
        return "missed" in numbers and not {"passed", "lower", "higher"} & set(numbers)

    return fmean(map(is_blamed, nights(world, count)))


def false_verdicts(count, target="ssrl/table3", *, has_a_noisy_row=False, **noise):
    """Gives the share of each verdict that comes at any of ten looks, while the truth lies on its very edge.

    In one world, every number is too high by the tolerance. In another, the claim of least effect has none. In a third
    it has exactly its published size. A noisy row is that claim's winner, and only its numbers are then counted.
    """
    (table,) = judged(World().runs(runs_of(target), np.random.default_rng(0)), target)
    effects = {
        position: claim.published_effect for position, claim in enumerate(table.claims) if claim.published_effect
    }
    least = min(effects, key=effects.get)
    winner = table.claims[least].lineup.winner
    world = World(gain=0, noisy=winner.row.method if has_a_noisy_row else None, **noise)
    without_effect = {winner.row.method: {winner.column.metric: winner.published.value - effects[least]}}
    random = np.random.default_rng(0)

    def looks(world):
        runs = world.runs(runs_of(target, 11), random)
        return [judged(runs, target, seeds)[0] for seeds in (None, *range(3, 12))]

    wrong = defaultdict(list)
    for _ in range(count):
        numbers = defaultdict(set)
        for verdicts in looks(replace(world, papers_off=-TOLERANCE)):
            for cell, number in verdicts.numbers.items():
                if number.tolerance == TOLERANCE and world.noisy in (None, cell.row.method):
                    numbers[cell.row.label, cell.column].add(number.verdict)
        for verdict in ("reproduced", "lower"):
            wrong[verdict] += [verdict in seen for seen in numbers.values()]
        seen = {verdicts.claims[least].verdict for verdicts in looks(replace(world, truths=without_effect))}
        for verdict in ("holds", "contradicted"):
            wrong[verdict].append(verdict in seen)
        wrong["not reproduced"].append(any(v.claims[least].verdict == "not reproduced" for v in looks(world)))
    return {verdict: fmean(flags) for verdict, flags in wrong.items()}


EDGES = {
    "normal noise": {},
    "on RegDB": {"target": "hiw/table3"},
    "heavy tails": {"has_heavy_tails": True},
    "seeds explain half the variance": {"seeds_share": 0.5},
    "a row three times as noisy": {"has_a_noisy_row": True},
}


def main(count):
    print(f"A night is {len(runs_of())} runs, and {hours():.1f} hours.")
    for gain in (0, 0.6, 1.26):
        numbers, claims = numbers_and_claims(World(gain), count)
        print(f"Right, gain {gain}: {share(numbers, 'reproduced'):.1%} reproduced, {share(claims, 'holds'):.1%} hold")
        numbers, _ = numbers_and_claims(World(gain, papers_off=-3), count)
        print(f"  3 too high: {share(numbers, 'lower'):.1%} lower, {share(numbers, 'reproduced'):.1%} reproduced")
    print(f"Absent effects: {share(absent_effects(count // 4), 'not reproduced'):.1%} not reproduced")
    print(f"All 3 low: the set-up is blamed in {set_up_blamed(World(papers_off=-3, controls_off=-3), count):.1%}")
    for name, noise in EDGES.items():
        print(
            f"{name}:", ", ".join(f"{verdict} {rate:.1%}" for verdict, rate in false_verdicts(count, **noise).items())
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000)
