"""The files beside a dataset that people write and read: its licences and its card."""

from collections.abc import Iterable

from shardwright import storage
from shardwright.dataset import card, licences
from shardwright.dataset.exports.hugging_face import CARD
from shardwright.dataset.metadata import Metadata
from shardwright.job.model import Job
from shardwright.notices import Notice
from shardwright.workspace.folder import Workspace


def carried_licences(job: Job, foreign: set[str]) -> tuple[dict[str, bytes], list[Notice]]:
    """Returns the source's licence files, but none whose name the user has taken in the output."""
    workspace, files, warnings = Workspace.of(job), licences.read(job.licence_files), []
    for name in sorted(foreign):
        own = next((one for one in files if one.casefold() == name.casefold()), None)
        if own and files.pop(own) != storage.read(workspace.path(name)):
            message = f"The source's {own} was not copied, since the output has a {name} of yours."
            warnings.append(Notice("licence_not_carried", message))
    return files, warnings


def refreshed_card(
    folder: str, dataset: Metadata, ours: set[str], names: Iterable[str]
) -> tuple[dict[str, bytes], list[Notice]]:
    """Returns the card's files as they are to be. `names` are the files that will be there."""
    if not (CARD in ours or card.is_in(folder)):
        return {}, []
    try:
        return card.refreshed(folder, dataset, list(names)), []
    except ValueError as error:
        message = (
            f"The card was not brought up to date, since {CARD} or croissant.json cannot be read: "
            f"{error}. Mend it, and run `shardwright card`."
        )
        return {CARD: card.read(folder, CARD) or b""}, [Notice("card_not_updated", message)]
