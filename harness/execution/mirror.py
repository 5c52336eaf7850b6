"""Mirrors run folders into MLflow. Repeating it adds only what is missing, so it can be cut off at any point."""

import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.base.console import say
from harness.base.files import digest, discard_partial, replacing
from harness.base.serialisation import encode
from harness.spec.overrides import as_typed
from harness.spec.run import StoredSpec
from harness.workspace.records import SETTLED, Epoch, Metrics, MirrorLink, Result, RunState
from harness.workspace.requests import all_requests, requests_by_group
from harness.workspace.run import Run
from harness.workspace.store import Workspace

EXPERIMENT = "vireid-harness"
STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
    "collapsed": "FAILED",
    "lost": "FAILED",
}
LOGGED_FILES = ("spec.json", "environment.json", "history.json", "result.json", "log.txt")
CLIENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a dead server would block each call for minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
LOCAL_UI = "http://127.0.0.1:5000"


def sqlite_uri(file: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(file.resolve())).render_as_string()


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class Mirror:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.remote = os.environ.get("MLFLOW_TRACKING_URI", "")
        self.database = workspace.root / "mlflow.db"
        self.artifacts = (workspace.root / "mlflow-artifacts").resolve().as_uri()
        self._warned = False
        self._settled: set[str] = set()  # so that a night does not go over its finished runs again and again
        for name, value in CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)

    @cached_property
    def uri(self) -> str:
        return self.remote or sqlite_uri(self.database)

    def try_sync(self) -> bool:
        """A tracking failure loses nothing, so it only warns."""
        try:
            self.sync()
        except Exception as error:
            if not self._warned:
                cause = without_credentials(f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")[:200]
                say(f"Warning: MLflow is behind ({cause}). Nothing is lost: `python -m harness sync` catches it up.")
            self._warned = True
            return False
        return True

    def sync(self) -> None:
        with self.workspace.lock("mlflow", timeout=120):
            client, experiment = self._connect()
            tags = self._tags_by_group()
            runs = [(run, run.status()) for run in self.workspace.runs() if run.id not in self._settled]
            runs = [(run, status) for run, status in runs if status.state != "pending"]
            mirrored = _find_runs(client, experiment, [run.id for run, _ in runs])
            for run, status in runs:
                own = tags.get(run.record.group, {})
                self._sync_run(client, experiment, run, status, own, mirrored.get(run.id))
                if status.state in SETTLED:
                    self._settled.add(run.id)

    def _connect(self) -> tuple[Any, str]:
        from mlflow import MlflowClient

        artifacts = None if self.remote.startswith(("http", "databricks")) else self.artifacts
        if not self.remote and not self.database.exists():
            self._create_database()
        client = MlflowClient(self.uri)
        experiment = client.get_experiment_by_name(EXPERIMENT)
        if experiment is None:
            return client, client.create_experiment(
                EXPERIMENT, artifacts, {"mlflow.experimentKind": "custom_model_development"}
            )
        if not self.remote and experiment.artifact_location != artifacts:
            self._follow_move(experiment.artifact_location, self.artifacts)
        return client, experiment.experiment_id

    def _create_database(self) -> None:
        """Under another name, because a kill during creation would leave it corrupt."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        discard_partial(self.workspace.root)
        with replacing(self.database) as temporary:
            SqlAlchemyStore(sqlite_uri(temporary), self.artifacts).engine.dispose()

    def _follow_move(self, old: str, new: str) -> None:
        """MLflow stores artifact paths absolute, and has no call that changes them."""
        with closing(sqlite3.connect(self.database)) as database, database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, new))

    def _tags_by_group(self) -> dict[str, dict[str, str]]:
        return {
            group: {
                "harness.artifacts": " ".join(sorted({request.artifact.id for request in own})),
                "harness.reproduction": str(any(request.setting.is_reproduction for request in own)).lower(),
                "harness.notice": min(request.setting.notice for request in own),
            }
            for group, own in requests_by_group(all_requests(self.workspace)).items()
        }

    def _sync_run(
        self, client: Any, experiment: str, run: Run, status: RunState, tags: dict[str, str], found: Any
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        if found and found.info.lifecycle_stage == "deleted":  # by the user, in MLflow
            return
        history, result = run.history(), run.result()
        version = digest([status.state, len(history), encode(result), tags])
        if found and found.data.tags.get("harness.mirrored") == version:
            return
        spec = run.record.spec
        if not found:
            name = run.label if tags.get("harness.reproduction") == "true" else f"{run.label} [not a reproduction]"
            found = client.create_run(experiment, tags={"harness.run": run.id}, run_name=name)
        mirror_id = found.info.run_id
        server = without_credentials(self.remote).rstrip("/") if self.remote.startswith("http") else LOCAL_UI
        run.write("mlflow", MirrorLink(mirror_id, f"{server}/#/experiments/{experiment}/runs/{mirror_id}"))

        logged = {(key, m.step) for key in found.data.metrics for m in client.get_metric_history(mirror_id, key)}
        now = int(run.log_file.stat().st_mtime * 1000) if run.log_file.exists() else 0
        points = [
            Metric(key, value, now, step) for key, step, value in _points(history, result) if (key, step) not in logged
        ]
        for start in range(0, len(points), 900):
            client.log_batch(mirror_id, metrics=points[start : start + 900])
        environment = (encode(run.environments()) or [{}])[-1]
        tags = tags | {f"environment.{name}": str(value) for name, value in environment.items()}
        tags |= {
            "harness.state": status.state,
            "harness.reason": status.reason,
            "harness.profile": spec.profile,
        }
        client.log_batch(
            mirror_id,
            params=[Param(name, value) for name, value in _parameters(spec).items() if name not in found.data.params],
            tags=[RunTag(name, value) for name, value in tags.items()],
        )
        if status.state == "running":
            client.update_run(mirror_id, "RUNNING")
        else:
            for file in (run.folder / name for name in LOGGED_FILES):
                if file.exists():
                    client.log_artifact(mirror_id, str(file))
            client.set_terminated(mirror_id, STATUSES[status.state])
        client.set_tag(mirror_id, "harness.mirrored", version)


def _find_runs(client: Any, experiment: str, run_ids: list[str]) -> dict[str, Any]:
    """By our id. A few are asked for one by one, and many by listing all."""
    from mlflow.entities import ViewType

    found: dict[str, Any] = {}
    for query in [f"tags.`harness.run` = '{run_id}'" for run_id in run_ids] if len(run_ids) <= 16 else [""]:
        page = None
        while page is None or page.token:
            page = client.search_runs([experiment], query, ViewType.ALL, page_token=page.token if page else None)
            found |= {run.data.tags.get("harness.run"): run for run in page}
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
