"""The papers behind other people's rows, and their BibTeX. Each line of references.csv says where it was checked."""

import csv
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from harness.spec.artifacts import Row, label_key
from harness.spec.published import LITERATURE

BIBLIOGRAPHY = "references"
PLACE_FIELDS = frozendict(article="journal", inproceedings="booktitle")


class Citation(NamedTuple):
    key: str = ""
    venue: str = ""  # with its year
    bibtex: str = ""  # empty if the key is of the user's own bibliography


@cache
def _checked() -> dict[str, Citation]:
    """Gives them by each label that the method goes by."""
    citations: dict[str, Citation] = {}
    text = files("paper_tables").joinpath("references.csv").read_text(encoding="utf-8")
    for line in csv.DictReader(text.splitlines()):
        labels = list(map(label_key, line["labels"].split()))
        key = f"vireid:{labels[0]}"
        fields = {"author": line["author"], "title": f"{{{line['title']}}}", PLACE_FIELDS[line["kind"]]: line["in"]}
        fields |= {name: line[name] for name in ("volume", "pages", "year") if line[name]}
        body = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
        citation = Citation(key, f"{line['venue']} {line['year']}", f"@{line['kind']}{{{key},\n{body}}}\n")
        citations |= dict.fromkeys(labels, citation)
    return citations


def citation_of(row: Row) -> Citation:
    """A row that names its own key may be another method of the same name, so it takes nothing of ours."""
    if row.cite or row.role == "own":
        return Citation(row.cite, row.venue)
    labels = [label for place, label in row.printed_in if place == LITERATURE]
    if row.role != "added":
        labels.append(row.label)
    # A mark or a remark, as in "AGW*" and "CAJ (revised LLCM)", is about the number and not the method.
    keys = [label_key(re.sub(r"\*$| \(.*\)$", "", label)) for label in labels]
    ours = next((_checked()[key] for key in keys if key in _checked()), Citation())
    return ours._replace(venue=row.venue or ours.venue)


def bibtex_of(rows: Iterable[Row]) -> str:
    return "\n".join(sorted({citation_of(row).bibtex for row in rows} - {""}))
