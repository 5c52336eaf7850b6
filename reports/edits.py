"""What the pages say of runs that were trained with other code than their method's latest."""

from collections.abc import Iterable

from harness.base.console import plural
from harness.base.errors import some
from harness.scores.runs import CARRIED, EDITED, StoredRun

EXPLAINED = frozendict(
    {
        CARRIED: "Carried over an edit to {files}: {runs} of {methods}. A few steps under the code that trained and "
        "under the edited code gave the same weights and features.",
        EDITED: "The code changed in {files} under a fixed revision, after {runs} of {methods}. The scores are those "
        "of the earlier code.",
    }
)


def edits_in_brief(runs: Iterable[StoredRun]) -> list[str]:
    return sorted({*run.edits for run in runs})


def edits_in_full(runs: Iterable[StoredRun]) -> list[str]:
    edited = [run for run in runs if run.edits]
    sentences = []
    for how in edits_in_brief(edited):
        these = [run for run in edited if how in run.edits]
        files = some(sorted({*run.edits[how] for run in these}), 6)
        methods = some(sorted({run.spec.method.name for run in these}))
        sentences.append(EXPLAINED[how].format(files=files, runs=plural(len(these), "run"), methods=methods))
    return sentences
