"""`search`."""

import hashlib
import io
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option
lazy import numpy as np
lazy from matplotlib.figure import Figure

from harness.base.console import plural, say
from harness.base.errors import require
from harness.base.files import digest, file_digest, replacing
from harness.cli.options import AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.spec.dataset import MODALITIES
lazy from harness.data.fingerprint import contents_of
lazy from harness.data.images import read_image
lazy from harness.data.loose_images import LooseImage, images_listed, images_under, named_modality
lazy from harness.evaluation.trained import TrainedModel
lazy from harness.figures.grids import SHOWN_SIZE, image_grid, show_ranking
lazy from harness.figures.stamps import run_line, save_stamped
lazy from harness.planning.models import load_model
lazy from harness.runtime.gpus import usable_devices

Modality = Literal["visible", "infrared"]
MOST_SHOWN = 20


@command("workspace plugin device")
def search(
    options: Options,
    model: Annotated[Path, Argument(help="A file from `export-weights`.")],
    image: Annotated[Path, Argument(help="The person to look for.")],
    gallery: Annotated[Path, Option(help="A folder of images, or a manifest CSV.")],
    modality: Annotated[Modality | None, Option(help="The image's, if its folders do not tell.")] = None,
    gallery_modality: Annotated[Modality | None, Option(help="Default: the other one, if its folders tell.")] = None,
    top: Annotated[int, Option(min=1, max=10_000, help="How many to list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Find the images that are most similar to one, as a list and a figure."""
    require(image.is_file(), f"The image {image} does not exist.")
    require(gallery.exists(), f"The gallery {gallery} does not exist.")
    listed = images_under(gallery) if gallery.is_dir() else images_listed(gallery)
    itself = _among(listed, image)
    query = itself or LooseImage(image.name, str(image), named_modality(image.absolute().parent.parts))
    is_infrared = query.modality(modality)
    if gallery_modality:
        searched = gallery_modality == "infrared"
    else:
        present = {other.modality(None, "--gallery-modality") for other in listed if other is not itself}
        searched = is_infrared if present == {is_infrared} else not is_infrared
    images = [other for other in listed if other is not itself and other.infrared in (searched, None)]
    require(bool(images), f"{gallery} has no other {MODALITIES[searched]} image.")
    say(f"The image is {MODALITIES[is_infrared]}. Searching {plural(len(images), f'{MODALITIES[searched]} image')}.")

    trained = load_model(model, device=usable_devices(options.device)[0], plugins=options.plugins)
    vector = trained.embed([image], infrared=is_infrared)[0].astype(np.float32)
    options.opened_workspace.create()
    vectors = _features(trained, model, images, searched, options.opened_workspace.cache)
    blocks = np.array_split(vectors, len(images) // 4096 + 1)
    similarity = np.concatenate([block.astype(np.float32) @ vector for block in blocks])
    require(bool(np.isfinite(similarity).all()), f"{model} gives features that are not finite.")
    best = np.argsort(-similarity, kind="stable")[:top]
    cosines = {images[index]: float(similarity[index]) for index in best}

    def draw() -> Figure:
        shown = list(cosines)[:MOST_SHOWN]
        figure, (cells,) = image_grid(1, 1 + len(shown), margin=0.3)
        pixels = [read_image(match.file, SHOWN_SIZE, infrared=searched) for match in shown]
        hits = [match.person == query.person if match.person and query.person else None for match in shown]
        show_ranking(cells, [read_image(image, SHOWN_SIZE, infrared=is_infrared), *pixels], hits)
        for cell, match in zip(cells[1:], shown, strict=True):
            cell.set_title(f"{cosines[match]:.3f}", fontsize=9)
        return figure

    drawing = options.opened_workspace.root / "searches" / f"{digest([str(image), *cosines.items()])}.png"
    stamp = ["A search of the images that were given", run_line("Model", trained.spec.id, trained.spec)]
    save_stamped(draw(), stamp, drawing)
    if as_json:
        matches = [
            {"path": match.path, "identity": match.person or None, "similarity": cosine}
            for match, cosine in cosines.items()
        ]
        print_json(
            {"matches": matches, "searched": len(images), "modality": MODALITIES[searched], "picture": str(drawing)}
        )
        return
    lines = [
        [str(rank), f"{cosine:.3f}", match.path, match.person]
        for rank, (match, cosine) in enumerate(cosines.items(), start=1)
    ]
    has_identities = any(match.person for match in cosines)
    print_table(["Rank", "Cosine", "Image", "Identity" if has_identities else ""], lines)
    print(f"Picture: {drawing}")


def _among(listed: list[LooseImage], file: Path) -> LooseImage | None:
    for image in listed:
        if image.file.endswith(file.name) and Path(image.file).resolve() == file.resolve():
            return image
    return None


def _features(trained: TrainedModel, model: Path, images: list[LooseImage], infrared: bool, cache: Path) -> np.ndarray:
    """They are kept under the content of the model and the images, so that the next search embeds only its query."""
    files = [image.file for image in images]
    key = digest([contents_of([str(model), *files], cache).of_all, infrared])
    for file in (cache / "features").glob(f"{key}-*.npy"):
        if file.stem == f"{key}-{file_digest(file)}":
            return np.load(file, mmap_mode="r")
        say(f"Warning: {file} is damaged, so the gallery is embedded again.")
        file.unlink()
    vectors = trained.embed(files, infrared=infrared)
    content = io.BytesIO()
    np.save(content, vectors)
    with replacing(cache / "features" / f"{key}-{hashlib.sha256(content.getbuffer()).hexdigest()}.npy") as temporary:
        temporary.write_bytes(content.getbuffer())
    return vectors
