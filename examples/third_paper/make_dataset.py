"""Writes FOLDER/Campus, in which each of 24 people is an order of four gray bands: python make_dataset.py FOLDER"""

import sys
from itertools import permutations, product
from pathlib import Path

import numpy as np
from PIL import Image


def write_campus(root: Path) -> None:
    random = np.random.default_rng(0)
    looks = np.array(list(permutations((30, 95, 160, 225))))
    for (person, bands), camera, shot in product(enumerate(looks), range(1, 5), range(2)):
        pixels = bands.repeat(16)[:, None] + random.normal(0, 10, (64, 16))
        (folder := root / f"cam{camera}" / f"{person:03d}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{shot}.png")
    (root / "splits").mkdir(exist_ok=True)
    for trial in (1, 2):
        tested = random.choice(len(looks), 12, replace=False)
        (root / f"splits/test_{trial}.txt").write_text("\n".join(f"{person:03d}" for person in tested))


if __name__ == "__main__":
    write_campus(Path(sys.argv[1]) / "Campus")
