"""Galleries that are no dataset."""

import pytest

from harness.data.datasets.manifest import read_manifest
from harness.data.loose_images import images_listed, images_under
from tests.helpers import write_manifest


def test_an_absolute_path_is_not_taken_for_a_namesake_beside_the_list(tmp_path):
    meant = tmp_path.resolve() / "elsewhere/1.png"
    folder = tmp_path.resolve() / "list"
    for file in (meant, folder / meant.relative_to("/"), folder / "own/2.png"):
        file.parent.mkdir(parents=True)
        file.touch()
    (folder / "gallery.csv").write_text(f"Path;Modality\n{meant};IR\n{folder}/own/2.png;\nOWN\\2.png;rgb\n")
    assert [image[:3] for image in images_listed(folder / "gallery.csv")] == [
        (str(meant), str(meant), True),
        ("own/2.png", f"{folder}/own/2.png", None),
        ("OWN/2.png", f"{folder}/own/2.png", False),
    ]


def test_the_walk_follows_links_once_and_leaves_out_strays(tmp_path):
    kept = ["gallery/thermal/1.png", "elsewhere/2.png"]
    strays = [f"gallery/thermal/{name}/1.png" for name in (".ipynb_checkpoints", "@eaDir", "__MACOSX", "#recycle")]
    for name in (*kept, *strays):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "gallery/rgb").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "gallery/thermal/loop").symlink_to(tmp_path / "gallery")
    images = images_under(tmp_path / "gallery")
    assert [(image.path, image.infrared) for image in images] == [("rgb/2.png", False), ("thermal/1.png", True)]


@pytest.mark.parametrize("folders", [("test_vis", "test_nir"), ("RGB", "NI", "TI")])
def test_search_asks_for_a_modality_that_no_folder_names(tmp_path, cli, folders):
    for name in (*folders, "../visible"):
        (tmp_path / "gallery" / name).mkdir(parents=True)
        (tmp_path / "gallery" / name / "1.png").touch()
    done = cli("search", "model.safetensors", "visible/1.png", "--gallery", "gallery")
    assert done.code == 2
    assert "Give --gallery-modality" in done.err


def test_a_manifest_from_macos_finds_its_accents_and_leaves_out_junk(tmp_path):
    manifest = write_manifest(tmp_path)
    clean = read_manifest(manifest, tmp_path / "cache")
    (tmp_path / "visible").rename(tmp_path / "entr\u00e9e")
    text = manifest.read_text().replace("visible/", "entre\u0301e/")
    header = text.splitlines()[0].split(",")
    for number, identity in enumerate(("-1", "-1.0")):
        junk = {"path": f"junk/{number}.png", "identity": identity, "modality": "visible", "split": "gallery"}
        text += ",".join(junk.get(name, "") for name in header) + "\n"
    manifest.write_text(text)
    dataset = read_manifest(manifest, tmp_path / "cache")
    assert dataset.counts() == clean.counts()
    assert sorted(dataset.contents.of_each) == sorted(clean.contents.of_each)
