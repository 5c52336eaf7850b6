"""`search`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from harness.base.console import plural, say
from harness.base.errors import require
from harness.base.files import digest, replacing
from harness.cli.options import AsJson, Options, command
from harness.cli.output import print_json, print_table
from harness.data.fingerprint import contents_of
from harness.data.loose_images import LooseImage, images_listed, images_under, named_modality
from harness.runtime.gpus import usable_devices
from harness.spec.dataset import MODALITIES

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

    from harness.evaluation.trained import TrainedModel

Modality = Literal["visible", "infrared"]
MOST_SHOWN = 20


@command("workspace plugin device")
def search(
    options: Options,
    model: Annotated[Path, Argument(help="A file from `export-weights`.")],
    image: Annotated[Path, Argument(help="The person to look for.")],
    gallery: Annotated[Path, Option(help="A folder of images, or a manifest CSV.")],
    modality: Annotated[Modality | None, Option(help="The image's, if its folders do not tell.")] = None,
    gallery_modality: Annotated[Modality | None, Option(help="Default: the other one, if the gallery has it.")] = None,
    top: Annotated[int, Option(min=1, max=10_000, help="How many to list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Find the images that are most similar to one, as a list and a picture."""
    require(image.is_file(), f"The image {image} does not exist.")
    require(gallery.exists(), f"The gallery {gallery} does not exist.")
    listed = images_under(gallery) if gallery.is_dir() else images_listed(gallery)
    itself = next(
        (own for own in listed if own.file.endswith(image.name) and Path(own.file).resolve() == image.resolve()), None
    )
    query = itself or LooseImage(image.name, str(image), named_modality(image.absolute().parent.parts))
    is_infrared = query.modality(modality)
    has_the_other = any(own.infrared != is_infrared for own in listed)
    searched = gallery_modality == "infrared" if gallery_modality else is_infrared != has_the_other
    images = [own for own in listed if own is not itself and own.infrared in (searched, None)]
    require(bool(images), f"{gallery} has no other {MODALITIES[searched]} image.")
    say(f"The image is {MODALITIES[is_infrared]}. Searching {plural(len(images), f'{MODALITIES[searched]} image')}.")

    import numpy as np

    from harness.data.images import read_image
    from harness.figures.grids import SHOWN_SIZE, image_grid, save_figure, show_ranking
    from harness.planning.models import load_model

    trained = load_model(model, device=usable_devices(options.device)[0], plugins=options.plugins)
    vector = trained.embed([image], infrared=is_infrared)[0].astype(np.float32)
    options.opened_workspace.create()
    vectors = _features(trained, model, images, searched, options.opened_workspace.cache)
    similarity = np.concatenate(
        [block.astype(np.float32) @ vector for block in np.array_split(vectors, len(images) // 4096 + 1)]
    )
    require(bool(np.isfinite(similarity).all()), f"{model} gives features that are not finite.")
    found = {images[n]: float(similarity[n]) for n in np.argsort(-similarity, kind="stable")[:top]}

    def draw() -> Figure:
        shown = list(found)[:MOST_SHOWN]
        figure, (cells,) = image_grid(1, 1 + len(shown), margin=0.3)
        pixels = [read_image(own.file, SHOWN_SIZE, infrared=searched) for own in shown]
        hits = [own.person == query.person if own.person and query.person else None for own in shown]
        show_ranking(cells, [read_image(image, SHOWN_SIZE, infrared=is_infrared), *pixels], hits)
        for cell, own in zip(cells[1:], shown, strict=True):
            cell.set_title(f"{found[own]:.3f}", fontsize=9)
        return figure

    save_figure(
        draw, picture := options.opened_workspace.root / "searches" / f"{digest([str(image), *found.items()])}.png"
    )
    if as_json:
        matches = [{"path": own.path, "identity": own.person or None, "similarity": s} for own, s in found.items()]
        print_json(
            {"matches": matches, "searched": len(images), "modality": MODALITIES[searched], "picture": str(picture)}
        )
        return
    lines = [[str(n), f"{s:.3f}", own.path, own.person] for n, (own, s) in enumerate(found.items(), start=1)]
    print_table(["Rank", "Cosine", "Image", "Identity" * any(own.person for own in found)], lines)
    print(f"Picture: {picture}")


def _features(trained: TrainedModel, model: Path, images: list[LooseImage], infrared: bool, cache: Path) -> np.ndarray:
    """Kept under the content of the model and the images, so that the next search embeds only its own."""
    import numpy as np

    files = [image.file for image in images]
    file = cache / "features" / f"{digest([contents_of([str(model), *files], cache).of_all, infrared])}.npy"
    with suppress(FileNotFoundError, ValueError, EOFError):
        return np.load(file, mmap_mode="r")
    with replacing(file) as temporary:
        np.save(temporary, vectors := trained.embed(files, infrared=infrared))
    return vectors
