"""How the steps of a spread plan talk. A value is packed until the step that needs it."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright.planning.job import Job
from shardwright.runtime import processes, progress
from shardwright.runtime.dtypes import Array
from shardwright.storage import spill
from shardwright.storage.spill import Packed

COORDINATOR = -1
MERGERS = 32
"""What all blocks report is added up by so many workers, before the coordinator gets it."""

Envelope = tuple[str, int, Packed]
"""The subject, the sender and the value."""
Letter = tuple[int, Envelope]
Mail = Iterator[tuple[int | Sequence[int], str, object]]
"""What a step sends: to whom, on what subject, and the value."""


class Inbox:
    """Blocks and ranges share numbers, and are told apart by the subjects."""

    def __init__(self, number: int, envelopes: Iterable[Envelope]) -> None:
        self.number, self.left = number, sorted(envelopes, key=lambda envelope: envelope[1])

    def peek(self, subject: str) -> Iterator[tuple[int, Any]]:
        """Senders and values, in the senders' order. A later step gets them again."""
        found = [envelope for envelope in self.left if envelope[0] == subject]
        return ((sender, spill.unpack(packed)) for _, sender, packed in found)

    def take(self, subject: str) -> Iterator[tuple[int, Any]]:
        found = self.peek(subject)
        self.left = [envelope for envelope in self.left if envelope[0] != subject]
        return found

    def one(self, subject: str, *, keep: bool = False) -> Any:
        return next((value for _, value in (self.peek if keep else self.take)(subject)), None)

    def gather(self, subject: str) -> tuple[Array, Array]:
        """The entries of all arrays on a subject, and the sender of each."""
        senders, arrays = zip(*self.take(subject), strict=True)
        return np.concatenate(arrays), np.repeat(senders, list(map(len, arrays)))


class Step(NamedTuple):
    work: Callable[[Job, Inbox], Mail]
    subjects: tuple[str, ...]
    """It runs where there is a letter on one of these. All that it does not take are passed on."""


def scatter(receivers: Array, subject: str, entries: Array) -> Mail:
    order = np.argsort(receivers, kind="stable")
    numbers, starts = np.unique(receivers[order], return_index=True)
    for number, part in zip(numbers.tolist(), np.split(entries[order], starts[1:]), strict=False):
        yield number, subject, part


def table(**columns: Array) -> Array:
    entries = np.empty(
        len(next(iter(columns.values()))), [(n, c.dtype) for n, c in columns.items()]
    )
    for name, column in columns.items():
        entries[name] = column
    return entries


def range_of(hashes: Array, ranges: int) -> Array:
    """Greater hashes lie in later ranges."""
    return np.asarray((hashes >> np.uint64(32)).astype(np.int64) * ranges >> 32)


def post(mail: Mail, sender: int, folder: str | None) -> Iterator[Letter]:
    for (to, subject), packed in spill.pack((((to, s), value) for to, s, value in mail), folder):
        for receiver in [to] if isinstance(to, int) else to:
            yield receiver, (subject, sender, packed)


def run(
    group: tuple[int, Iterable[Envelope]], job: Job, step: Step, folder: str | None
) -> list[Letter]:
    inbox = Inbox(*group)
    progress.of(job.token).advance(0)
    if not any(subject in step.subjects for subject, _, _ in inbox.left):
        return [(inbox.number, envelope) for envelope in inbox.left]
    if job.in_processes and inbox.number != COORDINATOR:
        return processes.call(job.token, _answer, job, step, inbox, folder)
    return _answer(job, step, inbox, folder)


def _answer(job: Job, step: Step, inbox: Inbox, folder: str | None) -> list[Letter]:
    sent = list(post(step.work(job, inbox), inbox.number, folder))
    return sent + [(inbox.number, envelope) for envelope in inbox.left]


def grouped(letters: Iterable[Letter]) -> Iterable[tuple[int, list[Envelope]]]:
    """A shuffle in this process."""
    groups = collections.defaultdict(list)
    for receiver, envelope in letters:
        groups[receiver].append(envelope)
    return groups.items()
