"""Workspaces whose scores are made up, to test what the reports do with them."""

from dataclasses import replace

from harness.base.serialisation import encode
from harness.bench.stand_ins import fill
from harness.spec.artifacts import Row
from reports.gather import gather
from tests.helpers import CATALOG, jobs_for

AWKWARD = ("<script>alert(1)</script>", "=1+1", "a_b&c%", "[x]|$\\{~^#")
RANK_1 = {"Base": 58.7, "Base+DB": 68.8, "Base+DB+IAL": 65.0, "Base+DB+ISL": 68.9, "Base+DB+IAL+ISL": 80.0}


def made_up(job, label, spec):
    known = RANK_1.get(label) if job.artifact.paper == "ssrl" else None
    return (known or 70 + len(label)) + (0, 0.2, -0.2, 0.1)[spec.seed] + (spec.trial - 1) / 3


def filled(workspace, *targets, seeds=3, **choices):
    jobs = jobs_for(*targets, **choices)
    fill(workspace, jobs, seeds, made_up)
    return jobs


def with_awkward_names(workspace):
    (job,) = jobs_for("ssrl/table3")
    rows = tuple(Row(label, row.method) for label, row in zip(AWKWARD, job.artifact.rows, strict=False))
    job.specs = {"sysu": dict(zip(AWKWARD, job.specs["sysu"].values(), strict=False))}
    job.repeats = {("sysu", label): 1 for label in AWKWARD}
    job.artifact = replace(job.artifact, id="mine/table1", title=AWKWARD[0], rows=rows, claims=(), ticks=())
    job.setting = replace(job.setting, dataset=" ".join(AWKWARD))
    fill(workspace, [job], 2, made_up)


def spoil(workspace, spec, state="pending", reason=""):
    """Takes a run's result away."""
    run = workspace.run(spec.id)
    (run.folder / "result.json").unlink()
    run.note(state=state, reason=reason)


def with_troubles(workspace):
    """Three of ten trials, a failed row, a collapsed one and one that was never run."""
    regdb, ablation = filled(workspace, "hiw/table1", "ssrl/table3", seeds=1)
    for spec in regdb.specs["regdb"]["HIW-Net"][3:] + regdb.specs["regdb"]["AGW"]:
        spoil(workspace, spec)
    specs = ablation.first_specs()
    spoil(workspace, specs["Base+DB"], "failed", f"Cannot read the image {workspace.root}/my data/1.jpg (truncated).")
    spoil(workspace, specs["Base+DB+IAL"], "collapsed", "Every visible test image has the same feature.")


def report_of(workspace):
    return gather(workspace, CATALOG.papers.values(), CATALOG.published(), 1.5)


def results_of(workspace):
    return encode(report_of(workspace).results())
