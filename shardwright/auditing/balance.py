"""Finds labels that are rare, or unevenly spread over the splits."""

import collections
import statistics
from collections.abc import Iterator

from shardwright.auditing.report import Finding

Counts = dict[str, dict[str, int]]
_RARE, _LOPSIDED = 10, 10
_DEVIATIONS, _SHIFT = 4, 1.5


def findings(labels: Counts, images: dict[str, int]) -> Iterator[Finding]:
    """`labels` has the counts of each split that has any."""
    totals: collections.Counter[str] = collections.Counter()
    for counts in labels.values():
        totals.update(counts)
    if len(totals) < 2:
        return
    ranked = sorted(totals, key=lambda label: (totals[label], label))
    usual, fewest, most = statistics.median_high(totals.values()), ranked[0], ranked[-1]
    for label in ranked:
        if totals[label] < min(_RARE, usual / 4):
            splits = [split for split, counts in labels.items() if label in counts]
            message = f"{label} has {totals[label]:,} image(s), where {usual:,} is usual"
            yield Finding("rare_label", [], splits, [label], message)
    if totals[most] >= _LOPSIDED * totals[fewest]:
        message = f"{most} has {totals[most]:,} images, and {fewest} {totals[fewest]:,}"
        yield Finding("imbalance", [], [*labels], [most, fewest], message)
    main = max(labels, key=images.__getitem__)
    for split in labels:
        for label in ranked if split != main else ():
            (a, of_a), (b, of_b) = ((labels[s].get(label, 0), images[s]) for s in (main, split))
            low, high = sorted((a / of_a, b / of_b))
            share = (a + b) / (of_a + of_b)
            by_chance = (share * (1 - share) * (1 / of_a + 1 / of_b)) ** 0.5
            # Few images cannot show a shift: the normal curve fits only from about five on.
            if high - low > _DEVIATIONS * by_chance and high > _SHIFT * low and a + b >= 5:
                message = f"{label} is {a / of_a:.1%} of {main} and {b / of_b:.1%} of {split}"
                yield Finding("label_shift", [], [main, split], [label], message)
