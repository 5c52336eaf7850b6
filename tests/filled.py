"""Workspaces whose scores are made up, to test what the reports do with them."""

import html
import math
import re
from contextlib import nullcontext
from dataclasses import replace

from ablations.ssrl import TABLE_3
from harness.base.files import write_text
from harness.base.serialisation import encode
from harness.bench.stand_ins import fill, finish_with
from harness.data.sources import Sources
from harness.spec.artifacts import Row
from harness.workflow.reporting import Reporter
from reports import results_file
from tests.helpers import jobs_for, jobs_of

AWKWARD = ("<script>alert(1)</script>", "=1+1", "a_b&c%", "[x]|$\\{~^#")
RANK_1 = {"Base": 58.7, "Base+DB": 68.8, "Base+DB+IAL": 65.0, "Base+DB+ISL": 68.9, "Base+DB+IAL+ISL": 80.0}
NOISE_BY_SEED = (0, 0.2, -0.2, 0.1)


def made_up(job, label, spec):
    score = 70 + len(label)
    if job.artifact.paper == "ssrl":
        score = RANK_1.get(label, score)
    return score + NOISE_BY_SEED[spec.seed] + (spec.trial - 1) / 3


def with_seeds(jobs, seeds):
    return [replace(job, repeats=dict.fromkeys(job.repeats, seeds)) for job in jobs]


def filled(workspace, *targets, seeds=3, **choices):
    jobs = with_seeds(jobs_for(*targets, **choices), seeds)
    fill(workspace, jobs, made_up)
    return jobs


def with_awkward_names(workspace):
    rows = tuple(Row(label, row.method) for label, row in zip(AWKWARD, TABLE_3.rows, strict=False))
    (job,) = jobs_of(replace(TABLE_3, id="mine/table1", title=AWKWARD[0], rows=rows, claims=(), ticks=()), seeds=2)
    fill(workspace, [replace(job, setting=replace(job.setting, dataset=" ".join(AWKWARD)))], made_up)


def spoil(workspace, spec, state="pending", reason=""):
    """Takes a run's result away."""
    run = workspace.run(spec.id)
    (run.folder / "result.json").unlink()
    run.note(state=state, reason=reason)


def with_troubles(workspace):
    """Leaves a row with three of ten trials, a failed row, a collapsed one and one that was never run."""
    regdb, ablation = filled(workspace, "hiw/table1", "ssrl/table3", seeds=1)
    for spec in regdb.specs["regdb"]["HIW-Net"][3:] + regdb.specs["regdb"]["AGW"]:
        spoil(workspace, spec)
    specs = ablation.first_specs()
    spoil(workspace, specs["Base+DB"], "failed", f"Cannot read the image {workspace.root}/my data/1.jpg (truncated).")
    spoil(workspace, specs["Base+DB+IAL"], "collapsed", "Every visible test image has the same feature.")


def trained_by_magic(monkeypatch, score=lambda spec: 70.0, most=math.inf):
    """Makes `run` need no data, and finish its first `most` runs at once."""

    def execute(plan, *_):
        for number, entry in enumerate(plan.to_train):
            if number < most:
                finish_with(entry.run, entry.spec, score(entry.spec), epochs=10)
                entry.run.note(device="a GPU", seconds_per_step=0.01)
        return []

    def save_blank(charts):
        for file in charts:
            write_text(file, "")

    monkeypatch.setattr(Sources, "fingerprint", lambda *_: "data")
    monkeypatch.setattr("harness.planning.inputs.mask_source", lambda *_: "supplied")
    monkeypatch.setattr("harness.execution.execute.execute", execute)
    monkeypatch.setattr("harness.execution.execute.prepared_lanes", lambda *_, **__: nullcontext([]))
    monkeypatch.setattr("harness.tracking.mirror.Mirror.try_sync", lambda self: True)
    monkeypatch.setattr("reports.render.plots.save_all", save_blank)


def text_of(file):
    """Gives a page's words, with single spaces between them."""
    without_tags = re.sub(r"<style>.*?</style>|<[^>]*>", " ", file.read_text(), flags=re.S)
    return " ".join(html.unescape(without_tags).split())


def report_of(workspace):
    return Reporter(workspace).report()


def results_of(workspace):
    return encode(results_file.results_of(report_of(workspace)))


def matching(entries, **wanted):
    """Gives the cells or claims that have all these values."""
    return [entry for entry in entries if all(entry[key] == value for key, value in wanted.items())]


def cells_of(workspace, **wanted):
    return matching(results_of(workspace)["cells"], **wanted)
