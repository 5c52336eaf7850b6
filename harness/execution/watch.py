"""Keeps one Slurm job in the queue for each piece of work, says why they wait, and stops when none can move."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from harness.base.console import duration, say
from harness.base.errors import InputError
from harness.execution import waits
from harness.execution.cluster import Cluster, ListedJob, SlurmError
from harness.execution.waits import Wait

POLL_SECONDS = 5
LIMIT_SECONDS = 60  # between tries at a submit limit, unless one of the user's Slurm jobs ends
CANCEL_TRIES = 3
MOST_FRUITLESS_JOBS = 5
FORGOTTEN = "unknown"  # the state of a Slurm job that squeue no longer lists
FINAL_STATES = ("CANCELLED", "DEADLINE", "FAILED")  # a new Slurm job would end the same way, or is not wanted


@dataclass
class Errand:
    work: Callable[[], None]
    job_id: str = ""  # empty while it is to be submitted
    progress: int = 0  # when its last Slurm job ended
    fruitless_jobs: int = 0


class Watch:
    """Each round is `look`, then the caller's `drop` and `try_again`, then `submit` and `wait`."""

    def __init__(self, cluster: Cluster, work: Mapping[str, Callable[[], None]]) -> None:
        self.cluster = cluster
        self.errands = {name: Errand(call) for name, call in work.items()}
        self._listed: list[ListedJob] = []
        self._ours: dict[tuple[str, str], ListedJob] = {}  # by name and id
        self._has_listed = False
        self._fault: Wait | None = None  # of this round's squeue
        self._refusal: Wait | None = None  # of the last sbatch
        self._refused_at = 0.0
        self._jobs_at_refusal = 0
        self._said: set[str] = set()
        self._patience = 0.0
        self._patient_since = 0.0

    def look(self) -> dict[str, str]:
        """Takes over the Slurm jobs of an earlier command, and returns the state of each that has ended, by name."""
        try:
            self._list()
        except SlurmError as error:
            if not self._has_listed and not waits.is_passing(str(error)):
                raise InputError(f"squeue failed, so no job could be watched: {error}") from error
            self._fault = waits.for_fault("squeue", str(error))
            return {}
        self._fault = None
        for stranger in [job for job in self._alive() if job.id != self.errands[job.name].job_id]:
            if not self.cluster.has_its_work(stranger):
                self._cancel([stranger])
            elif not self.errands[stranger.name].job_id:
                self.errands[stranger.name].job_id = stranger.id
        endings = {}
        for name, errand in self.errands.items():
            job = self._ours.get((name, errand.job_id))
            if errand.job_id and (job is None or job.has_ended):
                endings[name] = job.state if job else FORGOTTEN
        return endings

    def drop(self, name: str) -> None:
        del self.errands[name]

    def try_again(self, name: str, state: str, *, label: str, progress: int = 0) -> str:
        """Has unfinished work submitted again, or else returns why not."""
        errand = self.errands[name]
        ending = f"Slurm job {errand.job_id} ended early, in the state {state}."
        log = "Its log is in the workspace's slurm folder."
        if state == "OUT_OF_MEMORY":
            return f"{ending} Give more --memory."
        if state in FINAL_STATES:
            return f"{ending} {log}"
        errand.fruitless_jobs = 0 if progress > errand.progress else errand.fruitless_jobs + 1
        errand.progress = progress
        if errand.fruitless_jobs >= MOST_FRUITLESS_JOBS:
            return f"{ending} {MOST_FRUITLESS_JOBS} jobs in a row have made no progress. {log}"
        say(f"{label}: {ending} It is submitted again.")
        errand.job_id = ""
        return ""

    def submit(self) -> dict[str, str]:
        """Submits as much as Slurm takes, and returns the new ids by name."""
        alive = [job for job in self._listed if not job.has_ended]
        is_still_full = 0 < self._jobs_at_refusal <= len(alive) and time.monotonic() < self._refused_at + LIMIT_SECONDS
        if self._fault or is_still_full:
            return {}
        self._refusal = None
        self._jobs_at_refusal = 0
        submitted: dict[str, str] = {}
        for name in self.unsubmitted():
            try:
                submitted[name] = self.cluster.submit(name, self.errands[name].work)
            except SlurmError as error:
                self._refusal = waits.for_refusal(str(error), has_other_jobs=len(alive) > len(self._alive()))
                if self._refusal is None:
                    raise InputError(f"Slurm refused the job: {error}") from error
                if not waits.is_passing(str(error)):
                    self._refused_at = time.monotonic()
                    self._jobs_at_refusal = len(alive) + len(submitted)
                break
            self.errands[name].job_id = submitted[name]
        return submitted

    def unsubmitted(self) -> list[str]:
        return [name for name, errand in self.errands.items() if not errand.job_id]

    def wait(self) -> None:
        """Sleeps until the next round. It raises InputError once all that is left has waited for too long."""
        if not self.errands:
            return
        current = [self._fault] if self._fault else [self._wait_of(name) for name in self.errands]
        patience = max(wait.seconds for wait in current)
        if patience != self._patience:
            self._patience = patience
            self._patient_since = time.monotonic()
        if time.monotonic() - self._patient_since >= patience:
            raise InputError(self._give_up(current))
        for wait in current:
            if wait.words and wait.words not in self._said:
                self._said.add(wait.words)
                say(wait.words)
        time.sleep(POLL_SECONDS)

    def cancel(self) -> None:
        for _ in range(CANCEL_TRIES):
            try:
                self._list()
                self.cluster.cancel(self._alive())
            except SlurmError as error:
                fault = error
                time.sleep(POLL_SECONDS)
            else:
                return
        say(f"The Slurm jobs could not be cancelled, so they go on: {fault}")

    def _list(self) -> None:
        self._listed = self.cluster.jobs()
        self._ours = {(job.name, job.id): job for job in self._listed if self.cluster.is_ours(job)}
        self._has_listed = True

    def _alive(self) -> list[ListedJob]:
        return [job for job in self._ours.values() if job.name in self.errands and not job.has_ended]

    def _wait_of(self, name: str) -> Wait:
        job_id = self.errands[name].job_id
        if not job_id:
            return self._refusal or waits.UNEXPLAINED
        job = self._ours.get((name, job_id))
        return waits.for_job(job, self._listed) if job else waits.MOVING

    def _cancel(self, jobs: list[ListedJob]) -> bool:
        try:
            self.cluster.cancel(jobs)
        except SlurmError as error:
            say(f"scancel failed: {error}")
            return False
        return True

    def _give_up(self, current: list[Wait]) -> str:
        sentences = [f"Nothing has moved for {duration(self._patience)}."]
        sentences += dict.fromkeys(text for wait in current for text in (wait.words, wait.remedy) if text)
        left = self._alive()
        hopeless = [job for job in left if waits.for_job(job, self._listed).is_hopeless]
        if hopeless and self._cancel(hopeless):
            sentences.append("The jobs that could never start are cancelled.")
            left = [job for job in left if job not in hopeless]
        if left:
            sentences.append(f"These jobs stay in the queue: {' '.join(job.id for job in left)}.")
        return " ".join([*sentences, "Repeat the command to go on."])
