"""The command line. Commands import torch, MLflow and matplotlib only when they need them."""

import signal
import sys
from bdb import BdbQuit
from types import FrameType

from harness.base.console import say
from harness.base.errors import InputError, RunFailed
from harness.base.processes import collect_garbage_less_often
from harness.cli import (  # noqa: F401  (they register)
    bench,
    compare,
    data,
    doctor,
    housekeeping,
    inspect,
    models,
    report,
    run,
    search,
    sharing,
    tracking,
)
from harness.cli.options import app
lazy from harness.execution.tasks import explain


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def main() -> None:
    collect_garbage_less_often()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    for name in ("SIGTERM", "SIGHUP"):  # unless nohup has set it to be ignored
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), _interrupt)
    try:
        app()
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except BdbQuit:
        sys.exit(130)
    except (RunFailed, OSError) as error:
        say(f"Error: {explain(error)}")
        sys.exit(1)
