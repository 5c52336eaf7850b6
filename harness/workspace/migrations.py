"""Brings the requests of formats 1 and 2 up to date as they are read. Their files stay as they are.

Those formats described rows and tables by flags. Every other record of theirs lacks only fields that have a default.
"""

from typing import Any

from harness.spec.artifacts import COST_TITLES

Stored = dict[str, Any]

# Only these papers' tables put their own method last, or could claim "is best", or had drawers that show no image.
BUILT_IN_PAPERS = ("ssrl/", "hiw/")
ADDED_BY_FORMAT_2 = frozendict(seeds={}, departures={}, readings={}, targets=[], options={}, is_spare=False, asked=0)
RENAMED = frozendict(picture="drawing", options="arguments", asked="given")
KINDS = frozendict(compares_methods="comparison", against_first_row="readings", is_sweep="sweep")


def upgrade_request(stored: Stored) -> Stored:
    stored = {"first_seeds": {}, "citations": []} | stored
    if stored["format"] >= 3:
        return stored
    request = {RENAMED.get(name, name): value for name, value in (ADDED_BY_FORMAT_2 | stored).items()}
    return request | {"artifact": _artifact(stored["artifact"])}


def _artifact(old: Stored) -> Stored:
    is_built_in = old["id"].startswith(BUILT_IN_PAPERS)
    new = {name: value for name, value in old.items() if name not in KINDS}
    new["kind"] = next((kind for flag, kind in KINDS.items() if old.get(flag)), "ablation")
    declared = [row["label"] for row in old["rows"] if not row.get("is_added")]
    others = declared[:-1] if is_built_in and new["kind"] == "comparison" else []
    new["rows"] = [_row(row, is_anothers=row["label"] in others) for row in old["rows"]]
    new["claims"] = [claim for claim in old["claims"] if claim["column"]["metric"] not in COST_TITLES]
    if others:
        new["claims"] = [claim | {"over": others, "is_best": True} for claim in new["claims"]]
    if "draw" in old and not (is_built_in or old.get("shows_people")):
        new["shows_people"] = None  # False was only the default
    return new


def _row(old: Stored, *, is_anothers: bool) -> Stored:
    if not old["rerun"]:
        source = "quoted"
    elif old.get("is_imported"):
        source = "imported"
    elif old.get("trained_on"):
        source = "transferred"
    else:
        source = "trained"

    if old.get("is_added"):
        role = "added"
    elif source == "quoted" or old.get("on_request"):
        role = "rival"
    elif is_anothers or old.get("printed_in"):
        role = "control"
    else:
        role = "own"
    return old | {"source": source, "role": role, "trained_on": old["trained_on"] if source == "transferred" else ""}
