"""Manifests, published numbers and settings, as people really save them."""

import json
import re
import shutil

import pytest

from harness.base.errors import InputError
from harness.data.datasets.manifest import read_manifest
from harness.spec.published import read_published

IDS = ["ssrl/table1", "hiw/table1"]
NUMBERS = "artifact,row,dataset,protocol,metric,value\nhiw/table1,RCC,regdb,v2i,rank1,90.50\n"
HARMLESS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "upper-case header": lambda text: text[: text.index("\n")].upper() + text[text.index("\n") :],
    "title and blank rows": lambda text: "Our study, 2026\n\n" + text.replace("\n", "\n,,,\n\n"),
    "empty last column": lambda text: text.replace("\n", ",\n"),
}
OF_MANIFESTS = {
    "Windows paths": lambda text: text.replace("/", "\\"),
    "other words": lambda text: (
        text.replace(",visible,", ",RGB,").replace(",infrared,", ",Thermal,").replace(",test", ",Test")
    ),
    "other order": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "dot paths": lambda text: text.replace("\nvisible/", "\n./visible/"),
}


@pytest.fixture(scope="module")
def resaved(manifest, tmp_path_factory):
    folder = shutil.copytree(manifest.parent, tmp_path_factory.mktemp("resaved") / "own")

    def read(change):
        (folder / "other.csv").write_bytes(change(manifest.read_text()).encode())
        return read_manifest(folder / "other.csv", folder.with_name("cache"))

    return read


@pytest.mark.parametrize("variant", HARMLESS | OF_MANIFESTS)
def test_a_manifest_reads_the_same_however_it_is_saved(resaved, variant):
    clean, varied = resaved(str), resaved((HARMLESS | OF_MANIFESTS)[variant])
    assert (varied.shots, varied.splits, varied.files, varied.masks) == (
        clean.shots,
        clean.splits,
        clean.files,
        clean.masks,
    )
    assert "007" in {shot.person for shot in varied.shots}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.replace("000,visible,0,test", "000,visible,0,train", 1), r"'000' is in both splits .*line 2\b"),
        (lambda t: re.sub(r"infrared/001.*\n", "", t), r"'001' \(other.csv, line 8\) has only visible"),
        (lambda t: t.replace(",007,", ",7,", 1), "has the identity '7', and .* has '007'"),
        (lambda t: t.replace(",visible,", ",depth,", 1), "line 2: the modality 'depth'"),
        (lambda t: t.replace(",test,", ",val,", 1), "line 2: the split 'val'"),
        (lambda t: t.replace(",000,", ",,", 1), "line 2 has no identity"),
        (lambda t: t.replace("000/0.png", "000/9.png", 1), "84 images are listed and 83 were found"),
        (lambda t: t.replace("000/1.png", "000/0.png", 1), "line 3 lists visible/000/0.png again"),
        (lambda t: t.replace("split", "part", 1), "no column split"),
        (lambda t: t.replace(",test,", ",train,"), "two people in its test split"),
        (lambda t: t.splitlines()[0], "no rows"),
    ],
)
def test_a_faulty_manifest_names_its_line(resaved, change, message):
    with pytest.raises(InputError, match=message):
        resaved(change)


def published(tmp_path, text, name="journal.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return [(number.key, number.value) for number in read_published(tmp_path / name, IDS)]


@pytest.mark.parametrize(
    "change",
    [
        *HARMLESS.values(),
        lambda text: text.replace(",", ";").replace("90.50", "90,50 %"),
        lambda text: text.replace("regdb,v2i,rank1", "RegDB,V2I,Rank-1"),
        lambda text: text + "hiw/table1,MIP,regdb,v2i,rank1,-\n",
    ],
)
def test_published_numbers_read_the_same_however_they_are_saved(tmp_path, change):
    assert published(tmp_path, change(NUMBERS)) == [(("hiw/table1", "rcc", "regdb", "v2i", "rank1"), 90.5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NUMBERS.replace("hiw/", ""), "could be ssrl/table1 or hiw/table1"),
        (NUMBERS.replace("90.50", "0.905"), "Give percentages"),
        (NUMBERS.replace("90.50", "90,50"), "more cells than the header"),
        (NUMBERS.replace("90.50", "nan"), "line 2: the value 'nan'"),
        (NUMBERS.replace("v2i", "all"), "no RegDB protocol 'all'"),
        (NUMBERS + "hiw/table1,rcc,regdb,v2i,rank1,91\n", "line 3 gives a second value"),
    ],
)
def test_ambiguous_published_numbers_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        published(tmp_path, text)


def test_the_files_name_can_say_which_paper(tmp_path):
    assert published(tmp_path, NUMBERS.replace("hiw/table1", "Table 1"), "hiw.csv") == published(tmp_path, NUMBERS)


def test_text_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / "old.csv").write_bytes(NUMBERS.encode("utf-16"))
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        read_published(tmp_path / "old.csv", IDS)


def test_settings_come_from_the_file_unless_typed(cli, tmp_path, manifest):
    (tmp_path / "harness.toml").write_text(f"seeds = 2\nProfile = 'quick'\ndataset = '{manifest}'\n")

    def planned(*words):
        found = json.loads(cli("plan", "ssrl/table4", "--json", *words).out)
        return found["profile"], len(found["runs"]), found["runs"][0]["dataset"]

    assert planned() == ("quick", 6, "manifest")
    assert planned("--seeds", 1, "--profile", "demo") == ("demo", 3, "manifest")


@pytest.mark.parametrize(
    ("text", "message"), [("seed = 2", "Did you mean 'seeds'"), ("seeds = ", "not valid TOML"), ("seeds = 0", "seeds")]
)
def test_bad_settings_are_refused(cli, tmp_path, text, message):
    (tmp_path / "harness.toml").write_text(text)
    done = cli("plan", "table3")
    assert (done.code, message in done.err) == (2, True)
