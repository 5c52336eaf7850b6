"""Random tables, through the real planner, verdicts, pages and exports. Their scores are made up."""

import json
import shlex
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from harness import AGW, DEEN, SSRL, AddedRow, Claim, Column, Imported, InputError, Paper, Row, Table, columns
from harness.cli.options import Options
from harness.planning import catalog
from harness.spec.published import Published
from harness.workflow.run import run
from reports import gather
from reports.render.exports import export
from tests.filled import trained_by_magic

TABLE = "any/table1"
LABELS = ("Base", "Base+A", "Base+A+B", "Base+Mine", "DNS", "epochs=5")
METHODS = (SSRL(), SSRL(stripes=2), SSRL(stripes=3), DEEN(), AGW())
COLUMNS = (
    *columns("sysu", "all all-reranked", "rank1"),
    *columns("regdb", "v2i", "rank1 map"),
    Column("", "", "params_m"),
)
# Each is a `--row`, `--dataset`, `--set` or `--seeds`. Most commands have none.
OPTIONS = (
    *[{}] * 6,
    {"row": "Base"},
    {"dataset": "llcm"},
    {"dataset": "regdb"},
    {"set": ["epochs=5"]},
    {"set": ["epochs=5,6"]},
    {"set": ["stripes=2,9"], "row": "Base+A"},
    {"reading": "ial-summed"},
    {"seeds": 1},
    {"seeds": 4},
)


@st.composite
def rows(draw):
    """Gives a row's arguments. An imported row's files are made later."""
    source = draw(st.sampled_from(["trained"] * 4 + ["transferred", "imported", "quoted"]))
    return {
        "method": draw(st.sampled_from(METHODS)) if source in ("trained", "transferred") else None,
        "trained_on": draw(st.sampled_from(["sysu", "regdb"])) if source == "transferred" else "",
        "files": (draw(st.sampled_from(["sysu", "regdb"])), draw(st.integers(0, 3))) if source == "imported" else None,
        "role": draw(st.sampled_from([None] * 5 + ["own", "control", "rival"])),
    }


@st.composite
def cases(draw):
    labels = draw(st.lists(st.sampled_from(LABELS), min_size=2, max_size=5, unique=True))
    shown = draw(st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=3, unique=True))
    claims = []
    for number in range(draw(st.integers(0, 2))):
        winner, *over = draw(st.permutations(labels))[: draw(st.integers(2, 3))]
        column, *also = draw(st.permutations(shown))[: draw(st.integers(1, 2))]
        more = {"place": draw(st.integers(1, len(over))), "also": also, "is_best": draw(st.integers(0, 3)) == 3}
        claims.append(((f"Claim {number}", winner, over, column), more))
    return SimpleNamespace(
        rows={label: draw(rows()) for label in labels},
        added=draw(st.none() | rows()),
        claims=claims,
        published=draw(st.dictionaries(st.sampled_from([*labels, "Added", "Supplied"]), st.integers(40, 95))),
        table={
            "columns": shown,
            "kind": draw(st.sampled_from(["ablation", "comparison"] * 4 + ["sweep", "readings", "cost"])),
            "ticks": draw(st.sampled_from([(), ("A", "B")])),
            "repeats_are_trials": draw(st.booleans()),
        },
        options=draw(st.sampled_from(OPTIONS)),
        has_spare_time=draw(st.integers(0, 3)) == 3,
    )


def row_from(folder, label, method, trained_on, files, role):
    if files:
        dataset, count = files
        for seed in range(count):
            for trial in range(1, 4):
                (folder / f"{label}-{seed}-{trial}.npz").write_text(f"{label} {seed} {trial}")
        method = Imported(dataset, [folder / f"{label}-{seed}-{{trial}}.npz" for seed in range(count)])
    return Row(label, method, trained_on=trained_on, role=role)


def declare(case, folder):
    """Gives the plugin's names. Beside the table is a twin with the first claim, and no row that it need not have."""
    claims = [Claim(*given, **more) for given, more in case.claims]
    declared = [row_from(folder, label, **arguments) for label, arguments in case.rows.items()]
    table = Table(id=TABLE, title="Any", rows=declared, claims=claims, **case.table)
    tables = [table]
    if claims and not claims[0].is_best and not case.options and not case.has_spare_time:
        named = [table.row(label) for label in claims[0].labels]
        # Rows of one method lend each other their noise, by design, so those stay.
        lending = {type(row.method) for row in named if row.source in ("trained", "transferred")}
        kept = [row for row in declared if row in named or type(row.method) in lending]
        tables.append(replace(table, id="any/table2", rows=kept, claims=claims[:1]))
    names = {"PAPER": Paper(id="any", title="Any", artifacts=tables)}
    if case.added:
        added = row_from(folder, "Added", **case.added)
        names["ADDED"] = AddedRow(TABLE, added)
        if len(tables) > 1 and type(added.method) in lending:
            names["ADDED_TO_THE_TWIN"] = AddedRow("any/table2", added)
    return names


def published(case, paper):
    """The twin is given the numbers of the rows that its claim names, and no others."""
    return [
        Published(table.id, label, column.dataset, column.protocol, column.metric, str(value), "table", "made up")
        for table in paper.artifacts
        for label, value in case.published.items()
        for column in table.columns
        if table.id == TABLE or label in table.claims[0].labels
    ]


def score_of(spec):
    return (
        50 + zlib.crc32(spec.method.name.encode() + spec.slot.encode()) % 30 + zlib.crc32(spec.id.encode()) % 100 / 50
    )


@pytest.fixture(scope="module")
def plugin():
    """Stands in for a plugin's module. Of the papers' 32 empty pages, which are slow, the report shows one."""
    module = SimpleNamespace()
    requests_for = gather._requests_for
    with pytest.MonkeyPatch.context() as monkeypatch:
        trained_by_magic(monkeypatch, score_of)
        monkeypatch.setattr(catalog, "load_plugins", lambda files: [module])
        monkeypatch.setattr("harness.planning.resolve.trials", lambda dataset, _: range(1, 1 + min(3, dataset.trials)))
        monkeypatch.setattr("os.fsync", lambda file: None)
        monkeypatch.setattr(gather, "_requests_for", lambda artifacts, *rest: requests_for(artifacts[:1], *rest))
        yield module


@settings(max_examples=50)
@given(cases())
def test_a_table_is_refused_with_the_reason_or_goes_all_the_way(plugin, case):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        options = Options(workspace=folder / "workspace", data_root=folder, device="cpu", **case.options)
        try:
            vars(plugin).clear()
            vars(plugin).update(declare(case, folder))
            command = options.command(["any"], until="")
            command.resolve()
        except InputError as error:
            event(f"refused: {str(error)[-30:]}")
            assert any(name in str(error) for name in (TABLE, "The row", "The claim", "--set", "There is no"))
            assume(False)

        if case.has_spare_time:
            command = replace(command, deadline=time.time() + 3600)
        plan, failures, report, index = run(command, {folder / "numbers.csv": published(case, plugin.PAPER)})
        assert failures == []
        export(report, folder / "export", with_people=False)

        claims = json.loads(index.with_name("results.json").read_text())["claims"]
        if twin := [claim for claim in claims if claim["artifact"] == "any/table2"]:
            event(f"twin: {twin[0]['verdict']}")
            whole = next(claim for claim in claims if claim["artifact"] == TABLE)
            assert whole == twin[0] | {"artifact": TABLE}

        for planned in plan.runs[:: max(1, len(plan.runs) // 3)]:
            assert planned.spec.id in runs_of(planned.run.record.command, folder / "fresh")


def runs_of(command, workspace):
    """Gives the ids of the runs that a recorded command asks for."""
    target, *words = shlex.split(command)[4:]
    typed = {"set": [], "workspace": workspace, "device": "cpu"}
    for name, value in zip(words[::2], words[1::2], strict=True):
        if name == "--set":
            typed["set"].append(value)
        else:
            typed[name[2:].replace("-", "_")] = {"--seeds": int, "--data-root": Path}.get(name, str)(value)
    return {spec.id for job in Options(**typed).command([target], until="").resolve() for _, _, spec in job.runs()}
