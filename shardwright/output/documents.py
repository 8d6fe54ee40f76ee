"""The files beside a dataset that people write and read: its licences and its card."""

import contextlib
from typing import NamedTuple

from shardwright import storage
from shardwright.dataset import card, licences
from shardwright.dataset.exports.hugging_face import CARD
from shardwright.dataset.metadata import Metadata
from shardwright.errors import UsageError, some
from shardwright.job.model import Job
from shardwright.notices import Notice
from shardwright.storage.base import checksum_of
from shardwright.workspace.folder import State, Workspace


class Licences(NamedTuple):
    carried: dict[str, bytes]
    """The source's files, but none whose name the owner has taken in the output."""
    owners: dict[str, bytes]
    """The files in the output that its owner has written or changed. They stay as they are."""
    warnings: list[Notice]


def licences_of(job: Job, state: State, ours: set[str], foreign: set[str]) -> Licences:
    workspace, warnings = Workspace.of(job), []
    carried = licences.read(job.licence_files, [terms.as_file() for terms in job.stated_terms])
    paths = {
        name: workspace.path(name) for name in sorted(ours | foreign) if licences.is_licence(name)
    }
    present = {name: storage.read(path) for name, path in paths.items() if storage.exists(path)}
    owners = {
        name: content
        for name, content in present.items()
        if name in foreign or checksum_of(content) != state.licences.get(name)
    }
    for name, content in owners.items():
        own = next((one for one in carried if one.casefold() == name.casefold()), None)
        if own and carried[own] != content:
            message = (
                f"The source's {own} was not copied, since the output already has your own {name}."
            )
            warnings.append(Notice("licence_not_carried", message))
        if own and (carried[own] != content or name in foreign or name in state.licences):
            del carried[own]
    if gone := present.keys() - owners.keys() - carried.keys():
        message = f"The source no longer has {some(sorted(gone))}, so the dataset has lost it too."
        warnings.append(Notice("licence_removed", message))
    return Licences(carried, owners, warnings + _other_licences(job))


def refreshed_card(
    folder: str, dataset: Metadata, ours: set[str], found: Licences
) -> tuple[dict[str, bytes], list[Notice]]:
    """Returns the card's files as they are to be."""
    if not (CARD in ours or card.is_in(folder)):
        return {}, []
    try:
        return card.refreshed(folder, dataset, found.carried | found.owners), []
    except ValueError as error:
        message = (
            f"The card was not brought up to date, since {CARD} or croissant.json cannot be read: "
            f"{error}. Correct it, and run `shardwright card`."
        )
        return {CARD: card.read(folder, CARD) or b""}, [Notice("card_not_updated", message)]


def _other_licences(job: Job) -> list[Notice]:
    stated = {terms.licence for terms in job.stated_terms if terms.licence}
    with contextlib.suppress(UsageError):  # A card that cannot be read has its own warning.
        own = card.terms_of(Workspace.of(job).folder) if stated else None
        stated |= {own.licence} if own and own.licence else set()
    message = (
        f"The cards of these datasets state different licences: {some(sorted(stated))}. Check that "
        f"the result's card is right. {licences.STATED} has the terms that came with the images."
    )
    return [Notice("licences_differ", message)] if len(stated) > 1 else []
