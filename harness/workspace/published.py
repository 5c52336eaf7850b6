"""Published numbers that stay with a workspace."""

import time
from pathlib import Path

from harness.base.files import read_json, write_json
from harness.base.serialisation import decode, encode
from harness.spec.published import Published
from harness.workspace.run import FORMAT
from harness.workspace.store import Workspace


def save_published(workspace: Workspace, source: Path, numbers: list[Published]) -> None:
    """A user's numbers stay with the workspace. A file of the same name replaces them."""
    stored = {"format": FORMAT, "given": time.time(), "numbers": encode(numbers)}
    write_json(workspace.root / "published" / f"{source.name}.json", stored)


def supplied_published(workspace: Workspace) -> list[Published]:
    stored = filter(None, map(read_json, (workspace.root / "published").glob("[!.]*.json")))
    return [decode(Published, n) for file in sorted(stored, key=lambda file: file["given"]) for n in file["numbers"]]
