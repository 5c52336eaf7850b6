"""When a night ends."""

import math
import re
from datetime import datetime, timedelta

from harness.base.errors import require


def parse_deadline(text: str, now: datetime) -> float:
    """Finds the next time that the clock shows `text`, in seconds since the epoch. No text gives no end."""
    if not text:
        return math.inf
    require(
        bool(re.fullmatch(r"([01]?\d|2[0-3])(:[0-5]\d){1,2}", text)),
        f"--until takes a time such as 08:00, not {text!r}.",
    )
    hour, minute, second = [*map(int, text.split(":")), 0][:3]
    today = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
    return (today if today > now else today + timedelta(days=1)).timestamp()
