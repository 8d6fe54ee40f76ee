"""Follows each worked page on the real files that it describes, and compares what it shows."""

import shutil

import pytest
from helpers import ROOT, put, write_csv
from test_docs import follow

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))


def copy(path, target):
    put(target, path.read_bytes())


def kaggle(data, desk):
    for name, theirs in (("train", "test"), ("test", "validation")):
        paths = sorted(data.glob(f"clothing/{theirs}/*/*.jpg"))[:: 1 if name == "train" else 5]
        for path in paths:
            copy(path, desk / f"clothes/{name}/{path.stem[:8]}.jpg")
        rows = [("id", "label"), *((path.stem[:8], path.parent.name) for path in paths)]
        write_csv(
            desk / f"clothes/{name}.csv", [row[: 2 if name == "train" else 1] for row in rows]
        )


def detection(data, desk):
    for at, path in enumerate(sorted(data.glob("manifests/bccd/**/*.xml"))):
        folder, (image,) = (
            desk / ("cells" if at < 4 else "more-cells"),
            data.glob(f"manifests/bccd/**/{path.stem}.jpg"),
        )
        copy(path, folder / "Annotations" / path.name)
        copy(image, folder / "JPEGImages" / image.name)


def flowers(data, desk):
    shutil.copytree(data / "photos", desk / "flowers")


def cleaning(data, desk):
    flowers(data, desk)
    for path in data.glob("near_duplicates/*/*.jpg"):
        copy(path, desk / "flowers" / path.parent.name / path.name)


def captions(data, desk):
    for path in sorted(data.glob("photos/*/*.jpg"))[::6]:
        copy(path, desk / "captioned" / path.name)
        kind = path.parent.name.removesuffix("s")
        put(desk / f"captioned/{path.stem}.txt", f"a photo of a {kind}")


def segmentation(data, desk):
    from pydicom.data import get_testdata_file

    shutil.copytree(data / "manifests/voc_masks", desk / "scenes")
    put(desk / "classes.txt", "background\nlaptop\npizza\ntable\n")
    for kind in ("CT", "MR"):
        path = get_testdata_file(f"{kind}_small.dcm", download=False)
        copy(ROOT / path, desk / f"scans/{kind}/slice.dcm")


def video(data, desk):
    for path in data.glob("videos/*.mkv"):
        copy(path, desk / "signs" / path.stem / path.name)


DESKS = {
    "captions": captions, "cleaning": cleaning, "detection": detection, "kaggle": kaggle,
    "nightly": flowers, "publishing": flowers, "segmentation": segmentation, "video": video,
}  # fmt: skip


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_worked_page(page, data, tmp_path, cli, monkeypatch):
    DESKS[page.stem](data, tmp_path)
    monkeypatch.chdir(tmp_path)
    follow(page, tmp_path, cli)
