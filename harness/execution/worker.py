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
        self.connection, workers_end = SPAWN.Pipe()
        self.process = SPAWN.Process(target=_serve, args=(workers_end, context))
        self.process.start()
        workers_end.close()

    def start(self, task: Callable[..., Any], *arguments: Any) -> None:
        """Calls `task(context, *arguments)` in the worker's process."""
        self.connection.send((task, arguments))

    def result(self) -> Any:
        try:
            answer = self.connection.recv()
        except EOFError, OSError:
            self.process.join()
            raise _died(self.process.exitcode or 0) from None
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


def _died(exit_code: int) -> WorkerDied:
    if exit_code >= 0:
        return WorkerDied(f"The worker process exited with code {exit_code}.", is_a_crash=True)
    name = signal.Signals(-exit_code).name
    message = f"The worker process was killed by {name}."
    if name == "SIGKILL":
        message += " The system does that when it runs out of memory."
    return WorkerDied(message, is_a_crash=name not in STOP_SIGNALS)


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
