import shutil
import sys

import pytest
from environments import Environment
from helpers import ROOT, files, put, succeed

import shardwright


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree's files, so that building leaves nothing in ours."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("shardwright", "pipeline", "transforms"):
        shutil.copytree(
            ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "all", "--no-gpg-sign"]):
        succeed(*git, *step)
    succeed(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--wheel", folder)
    return folder


@pytest.mark.parametrize("kind", ["*.whl", "*.tar.gz", "git"])
def test_the_main_job_from_an_install(checkout, pets, tmp_path, kind):
    environment = Environment(tmp_path / "env")
    environment.install(
        f"git+file://{checkout}" if kind == "git" else next(checkout.glob(f"dist/{kind}"))
    )
    for name in ("pipeline.py", "transforms.py"):
        put(tmp_path / name, "raise SystemExit('the user\\'s own module was imported')")
    succeed(environment.command, "convert", pets, "a", "--recipe", "flowers", cwd=tmp_path)
    script = f"""
import shardwright
assert shardwright.__file__.startswith({str(tmp_path)!r})
assert shardwright.convert({str(pets)!r}, "b", "flowers").written == 12
assert shardwright.validate("b", report="b.html").ok
"""
    succeed(environment.python, put(tmp_path / "mine.py", script), cwd=tmp_path)
    assert files(tmp_path / "a") == files(tmp_path / "b")


def test_the_public_names():
    import shardwright.transforms

    assert " ".join(shardwright.__all__) == (
        "Audit Card DataError Dataset Diff Extraction Problem Report ShardwrightError Skip "
        "StorageError Summary UsageError audit card collate convert diff extract mix open "
        "validate"
    )
    assert " ".join(shardwright.transforms.__all__) == (
        "DecodeAndResize EncodeShards MapSamples PlanShards ReadManifest SerializeExamples "
        "WriteDataset prepare"
    )
    assert all(getattr(shardwright, name).__name__ == name for name in shardwright.__all__)


def test_format_version_1_still_opens(tmp_path):
    """The files in tests/format_1 are never written again: a release must open what it stored."""
    stored = ROOT / "tests/format_1"
    assert shardwright.validate(stored / "dataset").ok
    shardwright.convert(
        stored / "source/manifest.csv", tmp_path / "new", stored / "recipe.toml", max_rejected=1
    )
    for folder in (stored / "dataset", tmp_path / "new"):
        dataset = shardwright.open(folder)
        assert (dataset.labels, dataset.splits) == (["blue", "red"], {"train": 1, "val": 1})
        (one,) = dataset.records("train")
        assert {
            key: value if isinstance(value, bytes) else value.tolist() for key, value in one.items()
        } == {
            "image": [[[255, 0, 0]] * 2] * 2,
            "height": 2,
            "width": 2,
            "label": 1,
            "id": b"red.png",
            "mass": 1.5,
            "bands": [[-1.0, 0.0], [1.0, 2.0]],
            "mask": [[[3]] * 2] * 2,
        }
    boxes = shardwright.open(stored / "boxes")
    assert shardwright.validate(stored / "boxes").ok and boxes.labels == {1: "spot"}
    assert next(boxes.records())["image/object/bbox"].tolist() == [[0, 0.25, 0.5, 1]]
