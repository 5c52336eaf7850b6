"""Mirrors run folders into MLflow. Repeating it changes only what differs, so it can be cut off at any point."""

import math
import platform
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

lazy from mlflow.entities import Metric, Param, RunTag

from harness.base.console import plural, say, with_progress
from harness.base.errors import InputError
from harness.base.files import digest
from harness.base.serialisation import encode
from harness.planning.labels import readings_in
from harness.spec.overrides import as_typed
from harness.spec.run import StoredSpec
from harness.tracking.addresses import pages_of
from harness.tracking.store import TrackingStore
from harness.workspace.records import SETTLED, Epoch, Metrics, MirrorLink, Result, RunState
from harness.workspace.requests import Request, all_requests, requests_by_group
from harness.workspace.run import Run
from harness.workspace.store import Workspace

STATUSES = {"running": "RUNNING", "finished": "FINISHED", "interrupted": "KILLED"}  # any other has FAILED
LOGGED_FILES = ("spec.json", "environment.json", "history.json", "result.json", "log.txt")
BATCH = 900  # metrics in one call
MOST_FAILURES = 5  # in a row, after which the store itself is taken to be at fault
MOST_SINGLE_SEARCHES = 16
LAYOUT = "workflowType=machine_learning"  # MLflow's pages otherwise open in their layout for GenAI


class Mirror:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.store = TrackingStore(workspace)
        self.experiment = ""  # its id, once it has been opened
        self._place = digest([platform.node(), str(workspace.root.resolve())])  # tells workspaces apart on one store
        self._home = self._place if self.store.remote else "local"  # the one that holds the store can move with it
        self._warned = False
        self._settled: dict[str, int] = {}  # by id, `_scored_at`: a night does not go over these again and again

    def try_sync(self) -> bool:
        """A tracking failure loses nothing, so it only warns."""
        try:
            self.sync()
        except Exception as error:
            if not self._warned:
                say(f"Warning: MLflow is behind. Nothing is lost. {self.store.explain_failure(error)}")
            self._warned = True
            return False
        return True

    def sync(self) -> None:
        with self.workspace.lock("mlflow", timeout=120):
            is_first = not self.experiment
            client, experiment = self.store.open()
            unsettled = [run for run in self.workspace.runs() if self._settled.get(run.id) != _scored_at(run)]
            runs = [(run, run.status()) for run in unsettled]
            runs = [(run, status) for run, status in runs if status.state != "pending"]
            run_ids = [run.id for run, _ in runs]
            mirrored = _find_copies(client, experiment, None if is_first else run_ids)
            if is_first:
                for run_id in mirrored.keys() - run_ids - self._settled.keys():
                    self._delete_ours(client, mirrored[run_id])  # its folder is gone, and so its numbers go
            self.experiment = experiment
            self._sync_runs(client, runs, mirrored)

    def _delete_ours(self, client: Any, copies: list[Any]) -> None:
        for copy in copies:
            if self._is_ours(copy):
                client.delete_run(copy.info.run_id)

    def _is_ours(self, copy: Any) -> bool:
        return copy.data.tags.get("harness.workspace") in (self._home, self._place)

    def _sync_runs(self, client: Any, runs: list[tuple[Run, RunState]], mirrored: Mapping[str, list[Any]]) -> None:
        tags = self._tags_by_group()
        failed = []
        in_a_row = 0
        for run, status in with_progress(runs, "Mirroring to MLflow"):
            scored_at = _scored_at(run)
            try:
                self._sync_run(client, run, status, tags.get(run.record.group, {}), mirrored.get(run.id, []))
            except Exception as error:  # MLflow's stores have no common base for their errors
                failed.append(f"{run.id}: {self.store.explain_failure(error)}")
                in_a_row += 1
                if in_a_row >= MOST_FAILURES:
                    raise
                continue
            in_a_row = 0
            if status.state in SETTLED:
                self._settled[run.id] = scored_at
        if failed:
            raise InputError(f"{plural(len(failed), 'run')} of {len(runs)} could not be mirrored. {failed[0]}")

    def _tags_by_group(self) -> dict[str, dict[str, str]]:
        by_group = requests_by_group(all_requests(self.workspace))
        return {group: _request_tags(group, requests) for group, requests in by_group.items()}

    def _sync_run(self, client: Any, run: Run, status: RunState, tags: dict[str, str], copies: list[Any]) -> None:
        link = run.mirror_link()  # it finds the entry after the workspace has moved, or from another machine
        earlier = [copy for copy in copies if self._is_ours(copy) or (link and link.run == copy.info.run_id)]
        tags = tags | {"harness.reading": " ".join(readings_in(run.label))}
        if not self.store.remote:
            tags["harness.workspace"] = self._home  # earlier releases gave these the place
        history = run.history()
        spec = run.record.spec
        points = {(name, step): value for name, step, value in _points(history, run.result())}
        version = digest([status.state, sorted(points.items()), tags])
        if len(earlier) == 1 and earlier[0].data.tags.get("harness.mirrored") == version:
            return
        copy, logged = _still_true(client, earlier, points)
        self._delete_ours(client, [other for other in earlier if other is not copy])  # MLflow takes no number back
        ended = int(1000 * (run.log_file.stat().st_mtime if run.log_file.exists() else run.record.created))
        took = int(1000 * (sum(epoch.seconds for epoch in history) + status.other_seconds))
        if not copy:
            name = run.label if tags.get("harness.reproduction") == "true" else f"{run.label} [not a reproduction]"
            origin = {"harness.run": run.id, "harness.workspace": self._home}
            copy = client.create_run(self.experiment, ended - took, origin, name)
        mirror_id = copy.info.run_id
        run.write("mlflow", MirrorLink(mirror_id, self._url_of(mirror_id)))

        new = [Metric(key, value, ended, step) for (key, step), value in points.items() if (key, step) not in logged]
        for start in range(0, len(new), BATCH):
            client.log_batch(mirror_id, metrics=new[start : start + BATCH])
        tags = tags | _environment_tags(run)
        tags |= {"harness.state": status.state, "harness.reason": status.reason, "harness.profile": spec.profile}
        client.log_batch(
            mirror_id,
            params=[Param(name, value) for name, value in _parameters(spec).items() if name not in copy.data.params],
            tags=[RunTag(name, value) for name, value in tags.items()],
        )
        if status.state == "running":
            client.update_run(mirror_id, "RUNNING")
        else:
            client.set_terminated(mirror_id, STATUSES.get(status.state, "FAILED"), copy.info.start_time + took)
            _log_files(client, mirror_id, run)
        client.set_tag(mirror_id, "harness.mirrored", version)

    def _url_of(self, mirror_id: str) -> str:
        pages = pages_of(self.store.remote)
        return f"{pages}#/experiments/{self.experiment}/runs/{mirror_id}?{LAYOUT}" if pages else ""


def _request_tags(group: str, requests: list[Request]) -> dict[str, str]:
    """Each artifact that shows the group is a tag, whose value is the row."""
    rows: dict[str, set[str]] = defaultdict(set)
    for request in requests:
        for by_row in request.groups.values():
            rows[request.artifact.id] |= {label for label, groups in by_row.items() if group in groups}
    return {valid_name(artifact): "; ".join(sorted(labels)) for artifact, labels in rows.items()} | {
        "harness.artifacts": " ".join(sorted(rows)),
        "harness.reproduction": str(any(request.setting.is_reproduction for request in requests)).lower(),
        "harness.notice": min(request.setting.notice for request in requests),
    }


def _environment_tags(run: Run) -> dict[str, str]:
    environments = run.environments()
    if not environments:
        return {}
    return {f"environment.{name}": str(value) for name, value in encode(environments[-1]).items()}


def _log_files(client: Any, mirror_id: str, run: Run) -> None:
    with tempfile.TemporaryDirectory() as folder:  # one call for all
        for name in LOGGED_FILES:
            if (run.folder / name).exists():
                shutil.copy(run.folder / name, folder)
        client.log_artifacts(mirror_id, folder)


def _scored_at(run: Run) -> int:
    """A finished run's result can still gain a protocol."""
    file = run.folder / "result.json"
    return file.stat().st_mtime_ns if file.exists() else 0


def _still_true(
    client: Any, earlier: list[Any], points: Mapping[tuple[str, int], float]
) -> tuple[Any, set[tuple[str, int]]]:
    """Finds the copy that can be added to, and its points."""
    for copy in earlier:
        metrics = [*client.get_metric_history(copy.info.run_id, key) for key in copy.data.metrics]
        if all(abs(points.get((metric.key, metric.step), math.inf) - metric.value) < 1e-6 for metric in metrics):
            return copy, {(metric.key, metric.step) for metric in metrics}
    return None, set()


def _find_copies(client: Any, experiment: str, run_ids: list[str] | None) -> dict[str, list[Any]]:
    """Gives MLflow's runs by our id. A few are asked for one by one, and many by listing all."""
    if run_ids is None or len(run_ids) > MOST_SINGLE_SEARCHES:
        queries = [""]
    else:
        queries = [f"tags.`harness.run` = '{run_id}'" for run_id in run_ids]
    copies = defaultdict(list)
    for query in queries:
        for copy in _search(client, experiment, query):
            if "harness.run" in copy.data.tags:
                copies[copy.data.tags["harness.run"]].append(copy)
    return copies


def _search(client: Any, experiment: str, query: str) -> Iterator[Any]:
    page = None
    while page is None or page.token:
        page = client.search_runs([experiment], query, page_token=page.token if page else None)
        yield from page


def valid_name(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII)


def _parameters(spec: StoredSpec) -> dict[str, str]:
    values = encode(spec) | encode(spec.recipe) | {"method": spec.method.name, "revision": spec.method.revision}
    values |= {valid_name(f"method.{name}"): value for name, value in spec.method.fields.items()}
    return {name: as_typed(value) for name, value in values.items() if name != "recipe"}


def _points(history: list[Epoch], result: Result | None) -> Iterator[tuple[str, int, float]]:
    """Yields each point's name, epoch and value."""
    for entry in history:
        losses = {valid_name(f"loss/{name}"): value for name, value in entry.losses.items()}
        training = {"learning_rate": entry.learning_rate, "images_per_second": entry.images_per_second}
        for name, value in (losses | _named("test", entry.scores) | training).items():
            if value is not None:
                yield name, entry.epoch, value
    if result:
        last_epoch = history[-1].epoch if history else 0
        final = _named("last_epoch", result.scores) | _named("best_on_test", result.best_on_test)
        for name, value in final.items():
            yield name, last_epoch, value


def _named(prefix: str, by_protocol: Mapping[str, Metrics]) -> dict[str, float]:
    return {
        f"{prefix}/{protocol}/{metric}": value
        for protocol, scores in by_protocol.items()
        for metric, value in scores.by_name().items()
    }
