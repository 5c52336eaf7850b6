"""What to cite for some results."""

from collections.abc import Iterable, Sequence

from harness.spec.citations import citations_of
from harness.spec.paper import Paper
from harness.workspace.requests import Request
from harness.workspace.run import Run

SOFTWARE = "vireid-harness"


def citations(requests: Sequence[Request], runs: Iterable[Run], papers: Iterable[Paper]) -> list[str]:
    """Lists the methods and real datasets that were run, the papers whose tables were, and this software."""
    runs = list(runs)
    texts = [*citations_of(run.record.spec for run in runs), *(*request.citations for request in requests)]
    in_use = {request.artifact.paper for request in requests}
    for paper in papers:
        if paper.id in in_use and paper.doi and not any(paper.doi in text for text in texts):
            texts.append(f"{paper.title}. doi:{paper.doi}")
    if runs:
        versions = sorted({environment.harness or "" for run in runs for environment in run.environments()} - {""})
        texts.append(f"{SOFTWARE}, version {' and '.join(versions)}." if versions else f"{SOFTWARE}.")
    return list(dict.fromkeys(texts))
