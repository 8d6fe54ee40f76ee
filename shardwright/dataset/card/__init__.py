"""A dataset's card: README.md in the form of the Hugging Face hub, and croissant.json.

Both files are their owner's. Only the parts that follow from `dataset.json` are ever rewritten.
"""

from typing import Any, NamedTuple

from shardwright import storage
from shardwright.dataset import licences
from shardwright.dataset.card import croissant, figures
from shardwright.dataset.card.readme import Readme
from shardwright.dataset.exports import exports_for, hugging_face
from shardwright.dataset.exports.hugging_face import CARD
from shardwright.dataset.metadata import Metadata
from shardwright.errors import UsageError

FIGURES = "figures"
"""The section by which a README is known as a card."""
CITATION = "citation"
_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B")


class Terms(NamedTuple):
    licence: str
    citation: str

    def as_file(self) -> bytes:
        start = "Some or all of these images come from a dataset whose card states these terms."
        licence = self.licence and f"Licence: {self.licence}"
        return ("\n\n".join(filter(None, (start, licence, self.citation))) + "\n").encode()


def read(folder: str, name: str) -> bytes | None:
    return storage.read(path) if storage.exists(path := f"{folder}/{name}") else None


def is_in(folder: str) -> bool:
    return Readme.marks(read(folder, CARD) or b"", FIGURES)


def refreshed(folder: str, dataset: Metadata, licence_files: dict[str, bytes]) -> dict[str, bytes]:
    """Returns those of the card's files that are there and must stay, as they are to be now.

    It raises ValueError if one cannot be read.
    """
    readme = Readme.parse(read(folder, CARD) or b"")
    if not readme.has_section(FIGURES):
        readme = readme.with_keys(_loading_keys(readme, dataset))
        return {} if readme.is_empty else {CARD: readme.to_bytes()}
    files = {CARD: up_to_date(readme, dataset, licence_files).to_bytes()}
    if described := read(folder, croissant.FILE_NAME):
        files[croissant.FILE_NAME] = croissant.updated(
            described, dataset, about(readme, licence_files)
        )
    return files


def up_to_date(readme: Readme, dataset: Metadata, licence_files: dict[str, bytes]) -> Readme:
    samples = sum(split.samples for split in dataset.splits.values())
    text = figures.markdown(dataset, licence_in(readme), sorted(licence_files))
    if name := _carried_citation(readme, licence_files):
        text += f"\n\n{figures.citation(name, licence_files[name].decode(errors='replace'))}"
    readme = readme.with_section(FIGURES, text)
    sizes = {"size_categories": [_size_category(samples)]}
    return readme.with_keys(sizes | _loading_keys(readme, dataset))


def about(readme: Readme, licence_files: dict[str, bytes]) -> dict[str, Any]:
    """Returns the keys of Croissant that follow the README. None stands for one that must go."""
    keys = {"license": licence_in(readme) or None}
    if name := _carried_citation(readme, licence_files):
        keys["citeAs"] = licence_files[name].decode(errors="replace").strip()
    return keys


def licence_in(readme: Readme) -> str:
    header = readme.keys()
    stated = header.get("license") or ""
    stated = header.get("license_name", stated) if stated == "other" else stated
    return ", ".join(map(str, stated if isinstance(stated, list) else [stated]))


def terms_of(folder: str) -> Terms | None:
    """Returns what a dataset's README says of its licence and citation, if it says anything."""
    try:
        readme = Readme.parse(read(folder, CARD) or b"")
        terms = Terms(licence_in(readme), readme.section(CITATION))
    except ValueError as error:
        raise UsageError(f"{folder}/{CARD} may state a licence, but {error}. Correct it.") from None
    return terms if any(terms) else None


def _carried_citation(readme: Readme, files: dict[str, bytes]) -> str:
    """Returns the name of the file to cite from, unless the owner has given a citation."""
    texts = (name for name in sorted(files) if not name.lower().endswith((".pdf", ".html")))
    return "" if readme.has_section(CITATION) else next(filter(licences.is_citation, texts), "")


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
