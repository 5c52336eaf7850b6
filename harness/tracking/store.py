"""Opening MLflow's store and its experiment, and mending what keeps them from opening."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

lazy from mlflow import MlflowClient, MlflowException
lazy from mlflow.store.db.db_types import DATABASE_ENGINES
lazy from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
lazy from sqlalchemy import URL

from harness.base.errors import InputError
from harness.base.files import discard_partial, replacing
from harness.tracking.addresses import without_secrets
from harness.workspace.store import Workspace

EXPERIMENT = "vireid-harness"
# MLflow reads some of these as it is imported, so nothing may use it before a TrackingStore has set them.
CLIENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a dead server would block each call for minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# What an error's text can hold, and the remedy.
REMEDIES_FOR_OURS = {
    "not a database|malformed|locate revision": "Delete the workspace's mlflow.db, which holds only copies, and",
    "": "Once that has passed,",
}
REMEDIES_FOR_REMOTE = {
    "error code 401|UNAUTHENTICATED": "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and",
    "out-of-date database schema": "Its owner must run `mlflow db upgrade` on it, and",
    "absolute (workspace )?path": "Set MLFLOW_EXPERIMENT_NAME to an absolute name, such as /Users/you/vireid, and",
    "": "Check MLFLOW_TRACKING_URI and the store that it names, and",
}
LONGEST_CAUSE = 500  # characters


def sqlite_uri(file: Path) -> str:
    return URL.create("sqlite", database=str(file.resolve())).render_as_string()


class TrackingStore:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.remote = os.environ.get("MLFLOW_TRACKING_URI", "")
        self.database = workspace.root / "mlflow.db"
        self.artifacts = (workspace.root / "mlflow-artifacts").resolve().as_uri()
        for name, value in CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)

    @property
    def uri(self) -> str:
        return self.remote or sqlite_uri(self.database)

    @property
    def is_database(self) -> bool:
        """Any other store has its own pages, and its own place for artifacts."""
        return self.uri.startswith(tuple(DATABASE_ENGINES))

    def explain_failure(self, error: Exception) -> str:
        """Gives the cause in MLflow's or the server's own words, and what to do."""
        if isinstance(error, InputError):
            return str(error)
        cause = " ".join(without_secrets(str(error), self.remote).split())[:LONGEST_CAUSE].rstrip(".")
        remedies = REMEDIES_FOR_REMOTE if self.remote else REMEDIES_FOR_OURS
        remedy = next(remedy for sign, remedy in remedies.items() if re.search(sign, str(error)))
        return f"{type(error).__name__}: {cause}. {remedy} `python -m harness sync` catches it up."

    def open(self) -> tuple[Any, str]:
        """Returns a client, and the experiment's id."""
        client = self._client()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        artifacts = self.artifacts if self.is_database else None
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client, client.create_experiment(name, artifacts, tags)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        if not self.remote and experiment.artifact_location != artifacts:
            self._follow_move(experiment.artifact_location)
        return client, experiment.experiment_id

    def _client(self) -> Any:
        if not self.remote and not self.database.exists():
            self._create_database()
        try:
            return MlflowClient(self.uri)
        except MlflowException as error:
            if self.remote or "out-of-date database schema" not in str(error):
                raise
        upgrade = subprocess.run(
            [sys.executable, "-m", "mlflow", "db", "upgrade", self.uri], capture_output=True, check=False
        )
        if upgrade.returncode:
            raise InputError(
                f"This MLflow cannot upgrade {self.database}. Delete it: `sync` rebuilds it from the runs."
            )
        return MlflowClient(self.uri)

    def _create_database(self) -> None:
        """Creates it under another name, because a kill during creation would leave it corrupt."""
        discard_partial(self.workspace.root)
        with replacing(self.database) as temporary:
            SqlAlchemyStore(sqlite_uri(temporary), self.artifacts).engine.dispose()

    def _follow_move(self, old: str) -> None:
        """MLflow stores artifact paths absolute, and has no call that changes them."""
        with closing(sqlite3.connect(self.database)) as database, database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, self.artifacts))
