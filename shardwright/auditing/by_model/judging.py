"""Turns embeddings and predictions into findings. None of them advises dropping an image."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from shardwright.auditing.by_model import outliers, scenes, tables, vectors, wrong_labels
from shardwright.auditing.by_model.gathering import Chunk, Gathered, Labelled
from shardwright.auditing.by_model.neighbours import Neighbours
from shardwright.auditing.by_model.network import Model
from shardwright.auditing.by_model.tables import NumberTable
from shardwright.auditing.by_model.wrong_labels import Doubts, Scores
from shardwright.auditing.report import Audit, Finding, Member
from shardwright.errors import UsageError, some
from shardwright.manifest.split_names import usual_order
from shardwright.notices import Notice
from shardwright.runtime.dtypes import Array
from shardwright.runtime.linking import groups_of

# From this score up, the hash knows best. A model takes a turned or tiny copy for another image.
_SURE_HASH = 0.85


class Evidence(NamedTuple):
    """What the user has given an audit to judge by."""

    model: Model | None = None
    embeddings: NumberTable | None = None
    predictions: NumberTable | None = None
    save_embeddings: str = ""


class Judge:
    def __init__(self, evidence: Evidence, chunks: list[Chunk]) -> None:
        self._evidence, self._all, self._warnings = evidence, Gathered(chunks), list[Notice]()
        self._pictures = self._all.pictures
        splits = np.unique(self._all.splits, return_inverse=True)[1]
        if path := evidence.save_embeddings:
            tables.save(path, self._all.ids, self._all.splits, self._pictures.embeddings)
        if evidence.embeddings:
            rows, embeddings = self._own_embeddings(evidence.embeddings)
            numbers, labels, names, _, _ = self._pictures
            self._pictures = Labelled(numbers[rows], labels[rows], names, embeddings)
            splits = splits[rows]
        embeddings = self._pictures.embeddings
        self._neighbours = Neighbours.of(embeddings, splits) if len(embeddings) else None

    def _own_embeddings(self, table: NumberTable) -> tuple[Array, Array]:
        found, has_one = np.zeros((0, 0), vectors.STORED), np.zeros(len(self._all.ids), bool)
        titles = [table.title_of("embedding") or ""]
        for rows, numbers in self._all.rows_in(table, titles, self._warnings):
            found = found if found.size else np.zeros((len(has_one), numbers.shape[1]), found.dtype)
            found[rows], has_one[rows] = vectors.stored(numbers), True
        return np.flatnonzero(has_one), found if has_one.all() else found[has_one]

    def withdraws(self, pair: list[int], score: float) -> bool:
        """True for two images that the hash takes for copies, and the model for two of a kind."""
        numbers = self._pictures.numbers
        if score >= _SURE_HASH or not self._neighbours:
            return False
        rows = numbers.searchsorted(pair)
        if numbers.take(rows, mode="clip").tolist() != pair:  # One of them has no embedding.
            return False
        return not scenes.stand_out(self._pictures.embeddings, self._neighbours, rows)

    def add_to(self, audit: Audit, copies: list[list[int]]) -> None:
        """`copies` has the numbers of the images in each of the hash's groups."""
        labelled, doubts = self._doubts()
        if doubts:
            audit.findings += self._wrong_labels(labelled, doubts)
        else:
            message = (
                "No label was judged. Judging needs at least two classes of "
                f"{wrong_labels.FEWEST_IN_A_CLASS} images each. The images must have one label "
                "each, or have boxes and be audited with --model."
            )
            self._warnings.append(Notice("no_label_judged", message))
        if self._neighbours:
            audit.findings += [*self._outliers(), *self._similar(self._neighbours, copies)]
        audit.typical = self._typical(labelled, audit.findings)
        audit.embedded = self._all.newly_embedded
        audit.add_warnings(self._warnings)

    def _doubts(self) -> tuple[Labelled, Doubts | None]:
        if table := self._evidence.predictions:
            return self._all.pictures, self._by_predictions(table)
        labelled, neighbours = self._pictures, self._neighbours
        if len(self._all.boxes.numbers):
            labelled, neighbours = self._all.boxes, Neighbours.of(self._all.boxes.embeddings)
        if not neighbours:
            return labelled, None
        return labelled, wrong_labels.by_embeddings(
            labelled.embeddings, labelled.labels, neighbours
        )

    def _by_predictions(self, table: NumberTable) -> Doubts:
        _, labels, names, _, _ = self._all.pictures
        titles = {at: title for at, name in enumerate(names) if (title := table.title_of(name))}
        if len(titles) < 2:
            raise UsageError(
                f"{table.path} needs a column of probabilities for each label "
                f"({some(names, 5) or 'but no image has just one'}). "
                f"It has {some(table.titles, 8)}."
            )
        if lacking := [name for at, name in enumerate(names) if at not in titles]:
            message = f"{table.path} has no column for {some(lacking)}, so those were not judged."
            self._warnings.append(Notice("labels_without_predictions", message))

        def logits() -> Iterator[tuple[Array, Array]]:
            for rows, chances in self._all.rows_in(table, [*titles.values()], self._warnings):
                if len(odd := np.flatnonzero((np.abs(chances - 0.5) > 0.501).any(axis=1))):
                    raise UsageError(
                        f"In {table.path}, the row of {self._all.ids[rows[odd[0]]]!r} is not "
                        "between 0 and 1. Give probabilities, such as the softmax of logits."
                    )
                found = np.full((len(rows), len(names)), -np.inf, np.float32)
                found[:, [*titles]] = np.log(np.maximum(chances, 1e-9))
                is_judged = np.isin(labels[rows], [*titles])
                yield rows[is_judged], found[is_judged]

        return wrong_labels.by_scores(Scores.gather(logits(), labels), labels, len(titles))

    def _members(self, labelled: Labelled, rows: Iterable[int]) -> dict[int, Member]:
        numbers = {row: int(labelled.numbers[row]) for row in rows}
        seen = self._all.seen([*numbers.values()])
        return {
            row: msgspec.structs.replace(seen[number].as_member(keep=True), box=labelled.box(row))
            for row, number in numbers.items()
        }

    def _wrong_labels(self, labelled: Labelled, doubts: Doubts) -> Iterator[Finding]:
        rows = np.flatnonzero(doubts.is_flagged)
        rows = rows[np.argsort(-doubts.chance[rows], kind="stable")]
        for row, member in self._members(labelled, rows.tolist()).items():
            given, suggested = (labelled.names[n[row]] for n in (labelled.labels, doubts.suggested))
            message = f"{'a box is ' if member.box else ''}labelled {given}, looks like {suggested}"
            finding = Finding.about("wrong_label", [member], message, float(doubts.chance[row]))
            yield msgspec.structs.replace(finding, labels=[given], suggested=suggested)

    def _outliers(self) -> Iterator[Finding]:
        labels = self._pictures.labels
        if len(self._all.boxes.numbers):  # A box's label does not describe its whole picture.
            labels = np.full_like(labels, -1)
        found = outliers.find(self._pictures.embeddings, labels)
        for row, member in self._members(self._pictures, found).items():
            yield Finding.about("outlier", [member], "unlike the other images", found[row])

    def _similar(self, neighbours: Neighbours, copies: list[list[int]]) -> list[Finding]:
        numbers = self._pictures.numbers
        rows = scenes.shared_across_splits(self._pictures.embeddings, neighbours)
        group_of = {number: group[0] for group in copies for number in group}
        pairs = np.column_stack([numbers[rows], numbers[neighbours.across[rows]]]).tolist()
        links = {
            (one, other): 1 - distance
            for (one, other), distance in zip(
                pairs, neighbours.distance_across[rows].tolist(), strict=True
            )
            if group_of.get(one, one) != group_of.get(other, other)
        }
        scores = {one: score for (one, _), score in links.items()}
        joined = groups_of([*links, *group_of.items()])
        groups = [group for group in joined if not scores.keys().isdisjoint(group)]
        seen, found = self._all.seen([number for group in groups for number in group]), []
        for group in groups:
            members = [seen[number].as_member(keep=True) for number in group]
            members.sort(key=lambda member: (usual_order(member.split), member.id))
            splits = some(dict.fromkeys(member.split for member in members))
            score = min(1.0, max(scores.get(number, 0) for number in group))
            message = f"{len(members):,} shots of one scene in {splits}"
            found.append(Finding.about("similar", members, message, score))
        return sorted(found, key=lambda finding: (-(finding.score or 0), finding.ids))

    def _typical(self, labelled: Labelled, findings: list[Finding]) -> dict[str, list[Member]]:
        """Returns a few clear images of each label that a finding of ours names."""
        labelled = self._pictures if labelled.corners is None else labelled
        if not (len(labelled.embeddings) and len(wrong_labels.judged_rows(labelled.labels))):
            return {}
        ours = (one for one in findings if one.kind in ("wrong_label", "outlier"))
        wanted = {name for one in ours for name in (*one.labels, one.suggested)}
        typical = outliers.Classes.of(labelled.embeddings, labelled.labels).typical(labelled.labels)
        rows = {labelled.names[n]: own for n, own in typical if labelled.names[n] in wanted}
        members = self._members(labelled, (row for own in rows.values() for row in own))
        return {name: [members[row] for row in own] for name, own in rows.items()}
