"""Mirrors run folders into MLflow. Repeating it changes only what differs, so it can be cut off at any point."""

import platform
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from harness.base.console import plural, say, with_progress
from harness.base.errors import InputError
from harness.base.files import digest
from harness.base.serialisation import encode
from harness.spec.overrides import as_typed
from harness.spec.run import StoredSpec
from harness.tracking.store import TrackingStore, explain_failure, without_credentials
from harness.workspace.records import SETTLED, Epoch, Metrics, MirrorLink, Result, RunState
from harness.workspace.requests import all_requests, requests_by_group
from harness.workspace.run import Run
from harness.workspace.store import Workspace

STATUSES = {"running": "RUNNING", "finished": "FINISHED", "interrupted": "KILLED"}  # any other has FAILED
LOGGED_FILES = ("spec.json", "environment.json", "history.json", "result.json", "log.txt")
BATCH = 900  # metrics in one call
MOST_FAILURES = 5  # in a row, after which the store itself is taken to be at fault


class Mirror:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.store = workspace, TrackingStore(workspace)
        self.experiment = ""  # its id, once it has been opened
        self._home = digest([platform.node(), str(workspace.root.resolve())])  # tells workspaces apart on one server
        self._warned = False
        self._settled: dict[str, int] = {}  # by id, `_scored_at`: a night does not go over these again and again

    def try_sync(self) -> bool:
        """A tracking failure loses nothing, so it only warns."""
        try:
            self.sync()
        except Exception as error:
            if not self._warned:
                say(f"Warning: MLflow is behind. Nothing is lost. {explain_failure(error)}")
            self._warned = True
            return False
        return True

    def sync(self) -> None:
        with self.workspace.lock("mlflow", timeout=120):
            is_first = not self.experiment
            client, experiment = self.store.open()
            runs = [
                (run, run.status()) for run in self.workspace.runs() if self._settled.get(run.id) != _scored_at(run)
            ]
            runs = [(run, status) for run, status in runs if status.state != "pending"]
            mirrored = _find_runs(client, experiment, None if is_first else [run.id for run, _ in runs])
            for name in mirrored.keys() - {run.id for run, _ in runs} - self._settled.keys() if is_first else []:
                for found in mirrored[name]:  # its folder is gone, and so its numbers go
                    if not self.store.remote or found.data.tags.get("harness.workspace") == self._home:
                        client.delete_run(found.info.run_id)
            self.experiment = experiment
            self._sync_runs(client, runs, mirrored)

    def _sync_runs(self, client: Any, runs: list[tuple[Run, RunState]], mirrored: Mapping[str, list[Any]]) -> None:
        tags, failed, in_a_row = self._tags_by_group(), [], 0
        for run, status in with_progress(runs, "Mirroring to MLflow"):
            scored_at = _scored_at(run)
            try:
                self._sync_run(client, run, status, tags.get(run.record.group, {}), mirrored.get(run.id, []))
            except Exception as error:  # MLflow's stores have no common base for their errors
                failed.append(f"{run.id}: {explain_failure(error)}")
                if (in_a_row := in_a_row + 1) >= MOST_FAILURES:
                    raise
                continue
            in_a_row = 0
            self._settled |= {run.id: scored_at} if status.state in SETTLED else {}
        if failed:
            raise InputError(f"{plural(len(failed), 'run')} of {len(runs)} could not be mirrored. {failed[0]}")

    def _tags_by_group(self) -> dict[str, dict[str, str]]:
        return {
            group: {
                "harness.artifacts": " ".join(sorted({request.artifact.id for request in own})),
                "harness.reproduction": str(any(request.setting.is_reproduction for request in own)).lower(),
                "harness.notice": min(request.setting.notice for request in own),
            }
            for group, own in requests_by_group(all_requests(self.workspace)).items()
        }

    def _sync_run(self, client: Any, run: Run, status: RunState, tags: dict[str, str], earlier: list[Any]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        history, spec = run.history(), run.record.spec
        points = {(name, step): value for name, step, value in _points(history, run.result())}
        version = digest([status.state, sorted(points.items()), tags])
        if len(earlier) == 1 and earlier[0].data.tags.get("harness.mirrored") == version:
            return
        found, logged = _still_true(client, earlier, points)
        ended = int(1000 * (run.log_file.stat().st_mtime if run.log_file.exists() else run.record.created))
        took = int(1000 * (sum(epoch.seconds for epoch in history) + status.other_seconds))
        if not found:
            name = run.label if tags.get("harness.reproduction") == "true" else f"{run.label} [not a reproduction]"
            own = {"harness.run": run.id, "harness.workspace": self._home}
            found = client.create_run(self.experiment, ended - took, own, name)
        mirror_id, remote = found.info.run_id, self.store.remote
        url = f"{without_credentials(remote).rstrip('/')}/#/experiments/{self.experiment}/runs/{mirror_id}"
        run.write("mlflow", MirrorLink(mirror_id, url if remote.startswith("http") else ""))

        new = [Metric(key, value, ended, step) for (key, step), value in points.items() if (key, step) not in logged]
        for start in range(0, len(new), BATCH):
            client.log_batch(mirror_id, metrics=new[start : start + BATCH])
        tags = tags | {f"environment.{name}": str(v) for name, v in (encode(run.environments()) or [{}])[-1].items()}
        tags |= {"harness.state": status.state, "harness.reason": status.reason, "harness.profile": spec.profile}
        client.log_batch(
            mirror_id,
            params=[Param(name, value) for name, value in _parameters(spec).items() if name not in found.data.params],
            tags=[RunTag(name, value) for name, value in tags.items()],
        )
        if status.state == "running":
            client.update_run(mirror_id, "RUNNING")
        else:
            client.set_terminated(mirror_id, STATUSES.get(status.state, "FAILED"), found.info.start_time + took)
            with tempfile.TemporaryDirectory() as folder:  # one call for all
                for file in filter(lambda file: file.exists(), (run.folder / name for name in LOGGED_FILES)):
                    shutil.copy(file, folder)
                client.log_artifacts(mirror_id, folder)
        client.set_tag(mirror_id, "harness.mirrored", version)


def _scored_at(run: Run) -> int:
    """A finished run's result can still gain a protocol."""
    file = run.folder / "result.json"
    return file.stat().st_mtime_ns if file.exists() else 0


def _still_true(
    client: Any, earlier: list[Any], points: Mapping[tuple[str, int], float]
) -> tuple[Any, set[tuple[str, int]]]:
    """The mirror that can be added to, and its points. MLflow cannot take a number back, so any other is deleted."""
    kept, logged = None, set()
    for found in earlier:
        metrics = [m for key in found.data.metrics for m in client.get_metric_history(found.info.run_id, key)]
        if kept is None and all(abs(points.get((m.key, m.step), float("inf")) - m.value) < 1e-6 for m in metrics):
            kept, logged = found, {(m.key, m.step) for m in metrics}
        else:
            client.delete_run(found.info.run_id)
    return kept, logged


def _find_runs(client: Any, experiment: str, run_ids: list[str] | None) -> dict[str, list[Any]]:
    """By our id. A few are asked for one by one, and many by listing all."""
    found = defaultdict(list)
    for query in (
        [f"tags.`harness.run` = '{name}'" for name in run_ids] if run_ids is not None and len(run_ids) <= 16 else [""]
    ):
        page = None
        while page is None or page.token:
            page = client.search_runs([experiment], query, page_token=page.token if page else None)
            for run in (run for run in page if "harness.run" in run.data.tags):
                found[run.data.tags["harness.run"]].append(run)
    return found


def valid_name(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII)


def _parameters(spec: StoredSpec) -> dict[str, str]:
    values = encode(spec) | encode(spec.recipe) | {"method": spec.method.name, "revision": spec.method.revision}
    values |= {valid_name(f"method.{name}"): value for name, value in spec.method.fields.items()}
    return {name: as_typed(value) for name, value in values.items() if name != "recipe"}


def _points(history: list[Epoch], result: Result | None) -> Iterator[tuple[str, int, float]]:
    """Name, epoch and value."""
    for entry in history:
        values = {valid_name(f"loss/{name}"): value for name, value in entry.losses.items()} | _named(
            "test", entry.scores
        )
        speeds = {"learning_rate": entry.learning_rate, "images_per_second": entry.images_per_second}
        yield from ((name, entry.epoch, value) for name, value in (values | speeds).items() if value is not None)
    if result:
        final = _named("last_epoch", result.scores) | _named("best_on_test", result.best_on_test)
        yield from ((name, history[-1].epoch if history else 0, value) for name, value in final.items())


def _named(prefix: str, by_protocol: Mapping[str, Metrics]) -> dict[str, float]:
    return {f"{prefix}/{p}/{metric}": v for p, scores in by_protocol.items() for metric, v in scores.by_name().items()}
