"""Finding files in dataset folders, whatever their letter case and whatever strays lie beside them."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.base.errors import InputError, some
from harness.base.sheets import read_text

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
STRAY_FOLDERS = (".", "@", "$", "#", "__")  # how those begin that notebooks, archivers and file servers leave


class MissingIndex(InputError):
    pass


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def loosely(name: str) -> str:
    """Two spellings that macOS takes for one name, in case or in how an accent is encoded, are loosely equal."""
    return unicodedata.normalize("NFC", name).casefold()


class Folder:
    """Lists each folder once. Paths are text here because pathlib is too slow for 100,000 of them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, tuple[str, dict[str, str]]] = {}

    def find(self, path: str) -> str | None:
        """Finds the file or folder at a relative path. The exact spelling wins over a loose one."""
        parent, _, name = path.rpartition("/")
        folder, names = self._listing(parent)
        on_disk = name if name == ".." else names.get(name) or names.get(loosely(name))
        return f"{folder}/{on_disk}" if on_disk and folder else None

    def names(self, folder: str) -> list[str]:
        return sorted(set(self._listing(folder)[1].values()))

    def images(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in self.names(folder) if is_image(name)]

    def images_below(self) -> Iterator[str]:
        """Yields the relative path of every image. It follows links, and visits no folder twice."""
        visited = set()
        for above, folders, names in os.walk(self.root, followlinks=True):
            if (real := os.path.realpath(above)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith(STRAY_FOLDERS))
            parts = Path(above).relative_to(self.root).parts
            for name in sorted(filter(is_image, names)):
                yield "/".join([*parts, name])

    def index(self, path: str) -> str:
        if (file := self.find(path)) is None:
            raise MissingIndex(f"The index {path} is missing from {self.root}.")
        return read_text(Path(file))

    def listed_paths(self, index: str) -> list[str]:
        """Reads an index with a path and a label on each line."""
        return [line.split()[0].replace("\\", "/") for line in self.index(index).splitlines() if line.strip()]

    def listed_identities(self, index: str) -> list[str]:
        """Reads an index of numbers separated by commas."""
        numbers = self.index(index).replace(",", " ").split()
        if not all(number.isdecimal() for number in numbers):
            raise InputError(f"{self.root / index} must list identities' numbers. Copy it from the dataset's download.")
        return [f"{int(number):04d}" for number in numbers]

    def files(self, paths: Sequence[str]) -> list[str]:
        files = [self.find(path) for path in paths]
        if missing := [path for path, file in zip(paths, files, strict=True) if file is None]:
            raise InputError(
                f"{self.root} should hold {len(paths):,} listed images, and {len(paths) - len(missing):,} were found. "
                f"Missing: {some(missing)}. Unpack the dataset again."
            )
        return [file for file in files if file]

    def _listing(self, path: str) -> tuple[str, dict[str, str]]:
        """Gives the folder's full path, and the names in it by their exact and their loose spelling."""
        if path not in self._listings:
            folder = self.find(path) if path else str(self.root)
            try:
                names = sorted(os.listdir(folder)) if folder else []  # noqa: PTH208
            except FileNotFoundError, NotADirectoryError:
                names = []
            by_spelling = {loosely(name): name for name in names} | {name: name for name in names}
            self._listings[path] = folder or "", by_spelling
        return self._listings[path]
