"""A dataset's card: README.md in the form of the Hugging Face hub, and croissant.json.

Both files are their owner's. Only the parts that follow from `dataset.json` are ever rewritten.
"""

from typing import Any

from shardwright import storage
from shardwright.dataset import licences
from shardwright.dataset.card import croissant, figures
from shardwright.dataset.card.readme import Readme
from shardwright.dataset.exports import exports_for, hugging_face
from shardwright.dataset.exports.hugging_face import CARD
from shardwright.dataset.metadata import Metadata

FIGURES = "figures"
"""The section by which a README is known as a card."""
_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B")


def read(folder: str, name: str) -> bytes | None:
    return storage.read(path) if storage.exists(path := f"{folder}/{name}") else None


def is_in(folder: str) -> bool:
    return Readme.marks(read(folder, CARD) or b"", FIGURES)


def refreshed(folder: str, dataset: Metadata, licence_files: list[str]) -> dict[str, bytes]:
    """Returns those of the card's files that are there and must stay, as they are to be now.

    It raises ValueError if one cannot be read.
    """
    readme = Readme.parse(read(folder, CARD) or b"")
    if not readme.has_section(FIGURES):
        readme = readme.with_keys(_loading_keys(readme, dataset))
        return {} if readme.is_empty else {CARD: readme.to_bytes()}
    readme = up_to_date(readme, dataset, licence_files)
    files = {CARD: readme.to_bytes()}
    if described := read(folder, croissant.FILE_NAME):
        files[croissant.FILE_NAME] = croissant.updated(described, dataset, about(readme))
    return files


def up_to_date(readme: Readme, dataset: Metadata, licence_files: list[str]) -> Readme:
    samples = sum(split.samples for split in dataset.splits.values())
    names = sorted(set(filter(licences.is_licence, licence_files)))
    text = figures.markdown(dataset, about(readme).get("license"), names)
    readme = readme.with_section(FIGURES, text)
    sizes = {"size_categories": [_size_category(samples)]}
    return readme.with_keys(sizes | _loading_keys(readme, dataset))


def about(readme: Readme) -> dict[str, Any]:
    """Returns the licence that the header states, under Croissant's key."""
    header = readme.keys()
    stated = header.get("license")
    stated = header.get("license_name", stated) if stated == "other" else stated
    return {"license": stated} if stated else {}


def _loading_keys(readme: Readme, dataset: Metadata) -> dict[str, Any]:
    """Returns the keys by which `datasets` loads the shards. None stands for one that must go."""
    exported = (export.files(dataset).get(CARD) for export in exports_for(dataset.recipe))
    wanted, found = Readme.parse(next(filter(None, exported), b"")).keys(), readme.keys()
    keys = dict(wanted)
    if "dataset_info" not in wanted and "__key__" in str(found.get("dataset_info")):
        keys["dataset_info"] = None  # It declared the members of a WebDataset.
    default = wanted.get("configs", [])
    if dataset.recipe.shards.format == "parquet" and readme.has_section(FIGURES):
        default = hugging_face.configs(hugging_face.shards_of(dataset.splits.items()))
    listed = found["configs"] if isinstance(found.get("configs"), list) else []
    own = [one for one in listed if isinstance(one, dict) and one.get("config_name") != "default"]
    return keys | {"configs": [*default, *own] or None}


def _size_category(samples: int) -> str:
    digits = len(str(samples))
    return "n<1K" if digits < 4 else f"{_SIZES[digits - 4]}<n<{_SIZES[digits - 3]}"
