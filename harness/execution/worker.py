"""A process that does tasks one after another, so that compiled code is reused and a crash ends one task only.

Every file is safe against a kill at any moment, so stopping a worker is simply killing it.
"""

import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from harness.base.errors import InputError, OutOfTime, RunFailed
from harness.execution.tasks import WorkerContext

T = TypeVar("T")


class Worker:
    def __init__(self, context: WorkerContext) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.connection, theirs = spawn.Pipe()
        self.process = spawn.Process(target=_serve, args=(theirs, context))
        self.process.start()
        theirs.close()

    def start(self, task: Callable[..., Any], *arguments: Any) -> None:
        """Calls `task(context, *arguments)` there."""
        self.connection.send((task, arguments))

    def result(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            code = self.process.exitcode or 0
            cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            hint = " The system does that when it runs out of memory." if code == -9 else ""
            raise RunFailed(f"The worker process {cause}.{hint}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def call(self, task: Callable[..., T], *arguments: Any, deadline: float = math.inf) -> T:
        self.start(task, *arguments)
        while not self.connection.poll(0.5):
            if time.time() >= deadline:
                raise OutOfTime
        return self.result()

    def __enter__(self) -> "Worker":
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

    def call(self, task: Callable[..., T], *arguments: Any, deadline: float = math.inf) -> T:
        return task(self.context, *arguments)


def _serve(connection: Connection, context: WorkerContext) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_end_with_parent, daemon=True).start()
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


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
