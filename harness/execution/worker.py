"""A process that does tasks one after another, so that compiled code is reused and a crash ends one task only.

Every file is safe against a kill at any moment, so stopping a worker is simply killing it.
"""

import math
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from harness.base.errors import InputError, OutOfTime, WorkerDied
from harness.base.processes import SPAWN, follow_parent
from harness.execution.tasks import WorkerContext

STOP_SIGNALS = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")  # from a person or a scheduler


class Worker:
    def __init__(self, context: WorkerContext) -> None:
        self.connection, theirs = SPAWN.Pipe()
        self.process = SPAWN.Process(target=_serve, args=(theirs, context))
        self.process.start()
        theirs.close()

    def start(self, task: Callable[..., Any], *arguments: Any) -> None:
        """Calls `task(context, *arguments)` there."""
        self.connection.send((task, arguments))

    def result(self) -> Any:
        try:
            answer = self.connection.recv()
        except EOFError, OSError:
            self.process.join()
            code = self.process.exitcode or 0
            cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            hint = " The system does that when it runs out of memory." if code == -9 else ""
            is_a_crash = code >= 0 or signal.Signals(-code).name not in STOP_SIGNALS
            raise WorkerDied(f"The worker process {cause}.{hint}", is_a_crash=is_a_crash) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def call[T](self, task: Callable[..., T], *arguments: Any, deadline: float = math.inf) -> T:
        self.start(task, *arguments)
        while not self.connection.poll(0.5):
            if time.time() >= deadline:
                raise OutOfTime
        return self.result()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


class ThisProcess:
    """Stands in for a worker under --debug, so that a debugger has the terminal."""

    def __init__(self, context: WorkerContext) -> None:
        self.context = context

    def call[T](self, task: Callable[..., T], *arguments: Any, deadline: float = math.inf) -> T:
        return task(self.context, *arguments)


def _serve(connection: Connection, context: WorkerContext) -> None:
    follow_parent()
    context.enter()
    while True:
        try:
            task, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(task(context, *arguments))
        except (InputError, OSError) as error:
            connection.send(error)
