"""Galleries that are no dataset."""

from harness.data.loose_images import images_listed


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
