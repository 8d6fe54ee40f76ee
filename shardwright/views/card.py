"""Writes a dataset's card, with what only its owner can say, and draws its sheet of samples."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from shardwright import storage
from shardwright.dataset import card, licences, metadata
from shardwright.dataset.card import croissant, figures
from shardwright.dataset.card.figures import SHEET
from shardwright.dataset.card.readme import Readme, as_paragraphs, as_text
from shardwright.dataset.exports.hugging_face import CARD
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError, as_utf8
from shardwright.job.model import Output
from shardwright.views import own_files, preview
from shardwright.workspace.folder import Workspace

# The hub refuses an upload whose `license` it does not list. Any other goes under `license_name`.
_OF_THE_HUB = re.compile(
    r"apache-2\.0|mit|bsd(-[23]-clause)?|cc0-1\.0|cc-by-(2\.0|2\.5)|cc-by-nc(-sa)?-2\.0"
    r"|cc-by(-sa|-nc|-nc-sa|-nc-nd)?-[34]\.0|cc-by-nd-4\.0|cdla-(sharing-1|permissive-[12])\.0"
    r"|c-uda|odbl|odc-by|pddl|gfdl|gpl-[23]\.0|[al]gpl-3\.0|lgpl-2\.1|mpl-2\.0|openrail|unlicense"
    r"|etalab-2\.0|other|unknown"
)
_NO_LICENCE = (
    "The card states no licence, so others may not use the data. To state one, pass --license."
)


class Card(msgspec.Struct, frozen=True):
    output: str
    files: list[str]
    warnings: list[str]
    warning_codes: list[str]


def write(
    folder: str,
    licence: str | None,
    description: str | None,
    citation: str | os.PathLike[str] | None,
) -> Card:
    """What is not given stays as an earlier card has it."""
    storage.require_known(folder)
    if not metadata.is_dataset(folder):
        raise UsageError(f"{folder} is not the folder of a dataset that `convert` has written.")
    with Workspace(Output(folder)).locked():
        dataset = metadata.load(folder)
        own_files.own_file(f"{folder}/{SHEET}", preview.SIGNATURE, "sheet of samples")
        name, carried = posixpath.basename(folder), licences.read(licences.files_in(folder))
        about: dict[str, Any] = {}
        with _explained(f"{folder}/{CARD}"):
            readme = Readme.parse(card.read(folder, CARD) or b"")
            if not readme.body.strip():
                readme = Readme(readme.header, f"\n# {as_text(name)}\n")
            readme = readme.with_keys(_licence_keys(licence) if licence else {})
            readme = card.up_to_date(readme, dataset, carried)
            if description:
                about["description"] = description = as_utf8(description)
                text = as_paragraphs(description)
                readme = readme.with_section("description", text, before=card.FIGURES)
            if citation:
                about["citeAs"] = _text_of(path := storage.absolute(citation))
                readme = readme.with_section(card.CITATION, figures.citation(path, about["citeAs"]))
                readme = card.up_to_date(readme, dataset, carried)  # It replaces the source's.
            about |= card.about(readme, carried)
        with _explained(f"{folder}/{croissant.FILE_NAME}"):
            described = card.read(folder, croissant.FILE_NAME) or croissant.new(name)
            described = croissant.updated(described, dataset, about)
        files = {**_sheet(folder), croissant.FILE_NAME: described, CARD: readme.to_bytes()}
        for file, content in files.items():
            storage.write(f"{folder}/{file}", content)
    if about["license"]:
        return Card(folder, sorted(files), [], [])
    return Card(folder, sorted(files), [_NO_LICENCE], ["no_licence"])


def redraw_sheet(folder: str) -> None:
    """Follows a conversion, so that the sheet shows no picture that has left the dataset."""
    sheet = card.read(folder, SHEET)
    if sheet and preview.SIGNATURE in sheet[:4096] and card.is_in(folder):
        for file, content in _sheet(folder).items():
            storage.write(f"{folder}/{file}", content)


def _sheet(folder: str) -> dict[str, bytes]:
    dataset = StoredDataset.of(folder)
    if not dataset.features.in_role("picture"):
        return {}
    split = next(shard.split for shard in dataset.shards if shard.entry and shard.entry.samples)
    return {SHEET: preview.to_png(preview.grid(dataset, split, "6x3", shows_ids=False))}


def _licence_keys(given: str) -> dict[str, str | None]:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 .+_-]{0,99}", given.strip()):
        raise UsageError(
            f"--license takes an identifier such as cc-by-4.0, and not {given!r}. Put other terms "
            "into a file LICENSE in the dataset's folder, and pass --license other."
        )
    identifier = re.sub(r"[ _]+", "-", given.strip().lower())
    if _OF_THE_HUB.fullmatch(identifier):
        return {"license": identifier, "license_name": None}
    return {"license": "other", "license_name": identifier}


def _text_of(path: str) -> str:
    try:
        return storage.read(path).decode("utf-8-sig").strip()
    except UnicodeError:
        raise UsageError(f"--citation: {path} is not UTF-8 text. Save it as UTF-8.") from None


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(
            f"{path} was left alone, since {error}. Correct it or move it away."
        ) from None
