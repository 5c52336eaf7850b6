"""Draws a generated pedestrian as a visible or an infrared camera would see them, with a true mask.

Build, the cut of the clothes and their weave show in both modalities. Colour shows only in visible light, and infrared
brightness has nothing to do with it, so matching identities across modalities has to be learned.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

HEIGHT, WIDTH = 144, 48
BACKGROUND, SKIN, TOP, BOTTOM, HAIR, BAG = range(6)
WEAVES = ("plain", "hoops", "pinstripes", "checks", "diagonals")


@dataclass(frozen=True)
class Person:
    breadth: float
    waist: float
    sleeves: float
    hem: float
    skirt: bool
    hat: bool
    bag: bool
    weaves: dict[int, tuple[str, float]]  # pattern and period, by part
    colours: np.ndarray  # by part


def invent(random: np.random.Generator) -> Person:
    colours = random.uniform(0.25, 0.85, (6, 3))
    colours[SKIN] = random.uniform(0.45, 1) * np.array([0.95, 0.75, 0.6])
    colours[HAIR] *= 0.4
    return Person(
        breadth=random.uniform(9, 14),
        waist=random.uniform(62, 84),
        sleeves=random.choice([0.35, 1.0]),
        hem=random.choice([0.6, 1.0, 1.0]),
        skirt=random.random() < 0.3,
        hat=random.random() < 0.35,
        bag=random.random() < 0.35,
        weaves={part: (str(random.choice(WEAVES)), random.choice([8.0, 16.0])) for part in (TOP, BOTTOM)},
        colours=colours,
    )


def photograph(
    person: Person, camera: int, infrared: bool, random: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    """Returns the image and its mask."""
    parts = _posed(person, random)
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    if infrared:
        tones = random.uniform(0.4, 0.7, (6, 1))
        tones[SKIN] = 0.95
        tones[BACKGROUND] = random.uniform(0.05, 0.5)
        if random.random() < 0.5:  # thermal cameras show hot as white or as black
            tones = 1 - tones
    else:
        tones = person.colours * random.uniform(0.8, 1.15)
        tones[BACKGROUND] = np.random.default_rng(camera).uniform(0.3, 0.7, 3) + random.uniform(-0.2, 0.2)
    pixels = tones[parts]
    for part, (weave, true_period) in person.weaves.items():
        period = true_period * random.uniform(0.8, 1.25)  # or raw pixels would match whenever the phases did
        across = np.sin(2 * np.pi * (x / period + random.random()))
        down = np.sin(2 * np.pi * (y / period + random.random()))
        slanted = np.sin(2 * np.pi * ((np.abs(x - WIDTH / 2) + y) / (1.3 * period) + random.random()))
        wave = {"plain": 0 * x, "hoops": down, "pinstripes": across, "checks": across * down, "diagonals": slanted}
        pixels += (0.3 * np.tanh(3 * wave[weave]) * (parts == part))[..., None]
    lighting = Image.fromarray(random.uniform(-0.25, 0.25, (6, 3)).astype(np.float32)).resize((WIDTH, HEIGHT))
    pixels += (np.asarray(lighting) + random.normal(0, 0.03, parts.shape))[..., None]
    image = Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8).squeeze())
    return image, Image.fromarray(parts != BACKGROUND)


def _posed(person: Person, random: np.random.Generator) -> np.ndarray:
    """Returns the part that each pixel shows, as (H, W)."""
    canvas = Image.new("L", (WIDTH, HEIGHT), BACKGROUND)
    draw = ImageDraw.Draw(canvas)
    origin = np.array([WIDTH / 2 + random.uniform(-5, 5), random.uniform(0, 12)])
    scale = random.uniform(0.86, 0.96)
    stride = random.uniform(0, 6)
    facing = random.choice([-1, 1])

    def at(*points: tuple[float, float]) -> list[float]:
        return (origin + scale * np.array(points)).ravel().tolist()

    def limb(start: tuple[float, float], end: tuple[float, float], width: float, part: int, covered: float) -> None:
        cuff = (start[0] + covered * (end[0] - start[0]), start[1] + covered * (end[1] - start[1]))
        draw.line(at(start, end), SKIN, round(0.7 * width))
        draw.line(at(start, cuff), part, round(width))

    breadth = person.breadth
    waist = person.waist
    for side in (-1, 1):
        covered = 0 if person.skirt else person.hem
        limb((side * breadth / 2, waist - 2), (side * (breadth / 2 + stride), 138), breadth, BOTTOM, covered)
        limb((side * breadth, 27), (side * (breadth + random.uniform(2, 7)), 76), 6, TOP, person.sleeves)
    if person.skirt:
        hem = waist + 0.85 * person.hem * (138 - waist)
        draw.polygon(at((-breadth, waist), (breadth, waist), (breadth + 6, hem), (-breadth - 6, hem)), BOTTOM)
    draw.rectangle(at((-breadth, 24), (breadth, waist)), TOP)
    draw.ellipse(at((-7, 4), (7, 24)), SKIN)
    draw.chord(at((-7, 3), (7, 18)), 180, 360, HAIR)
    if person.hat:
        draw.rectangle(at((-12, 7), (12, 11)), HAIR)
    if person.bag:
        draw.ellipse(at((facing * (breadth + 3) - 7, 66), (facing * (breadth + 3) + 7, 90)), BAG)
    return np.asarray(canvas)
