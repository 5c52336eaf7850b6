"""How a night is spent: when it ends, what its runs can decide, and where spare time goes."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

from typer import Option

from harness.base.errors import require
from harness.cli.options import Options
from harness.planning.plan import Plan
from harness.planning.resolve import Job
from harness.spec.published import by_key
from harness.workspace.published import supplied_published
from harness.workspace.requests import MOST_REPEATS
from reports.outlook import Outlook, outlook

if TYPE_CHECKING:
    from reports.pages import Page

Until = Annotated[str, Option(metavar="HH:MM", help="Stop at this time of day. Repeat the command to go on.")]
MOST_ROUNDS = 3  # of all of a dataset's trials


def parse_deadline(text: str, now: datetime) -> float:
    """The next time that the clock shows `text`, in seconds since the epoch."""
    if not text:
        return math.inf
    require(
        bool(re.fullmatch(r"([01]?\d|2[0-3])(:[0-5]\d){1,2}", text)),
        f"--until takes a time such as 08:00, not {text!r}.",
    )
    hour, minute, second = [*map(int, text.split(":")), 0][:3]
    today = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
    return (today if today > now else today + timedelta(days=1)).timestamp()


def outlook_of(plan: Plan, options: Options) -> Outlook:
    requests = [job.request() for job in plan.jobs if job.setting.is_reproduction]
    numbers = by_key([*options.catalog.published(), *supplied_published(options.store)]) if requests else {}
    return outlook(requests, options.catalog.papers, numbers)


def ask_for_more(jobs: Sequence[Job], pages: Sequence[Page]) -> bool:
    """Adds one repeat to each row in which it could still decide a number or a claim. False if there is none."""
    added = False
    for job in jobs:
        groups = job.request().own_groups()
        own = [p for p in pages if (p.request.setting, p.artifact.id) == (job.setting, job.artifact.id)]
        for page in (page for page in own if groups <= page.request.all_groups()):
            cells = [cell for cell in page.cells if cell.is_open]
            for contestants in (judged.open_cells for judged in page.judgements):  # its rows take turns
                cells += [c for c in contestants if len(c.counted) == min(len(other.counted) for other in contestants)]
            for cell in cells:
                key, by_round = (cell.column.dataset, cell.row.label), not job.artifact.repeats_are_trials
                done = len(cell.seeds if by_round else cell.counted)
                most = MOST_ROUNDS if by_round and cell.trials > 1 else MOST_REPEATS
                if key in job.repeats and job.repeats[key] <= done < most:
                    job.repeats[key], added = done + 1, True
    return added
