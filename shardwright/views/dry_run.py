"""Describes what a conversion would do. It reads the manifest and a few images, and no more."""

import contextlib
from collections.abc import Iterator

from shardwright import storage
from shardwright.errors import Reject, brief, cut, some
from shardwright.preparing.dry_run import plan_here, planned_summary, stop_as_a_real_run_would
from shardwright.preparing.prepare import Prepared
from shardwright.views import steps, text


def describe(prepared: Prepared) -> Iterator[str]:
    job = prepared.job
    planned = plan_here(job)
    plan = planned.plan
    summary = planned_summary(job, plan)
    reads = {
        k: f.templates() or (["its objects"] if f.role in ("boxes", "mask") else [])
        for k, f in job.recipe.features.items()
    }
    used = (f"{key} from {some(templates, 2)}" for key, templates in reads.items() if templates)
    names = (
        s.file_name(job.recipe, -(-n // (job.recipe.shards.batch or 1)))
        for s, n in zip(plan.shards, plan.sizes, strict=True)
    )
    labels = (f"{cut(name, 40)} ({number})" for name, number in plan.vocabulary.items())
    estimate = f"about {text.size(summary.size)}" if job.sample_bytes else "unknown"
    splitter = job.recipe.features.splitter
    units = [[splitter.units_name, f"{sum(plan.sizes):,}"]] if splitter else []
    yield from text.table(
        [
            ["source", job.source.location],
            ["layout", job.layout],
            ["columns", some(prepared.columns, 20)],
            ["features", "; ".join(used).replace("@id", job.recipe.source.id or "the path")],
            ["rows", f"{plan.rows:,}"],
            *units,
            *([kind, text.reasons(counts)] for kind, counts in summary.reasons.items()),
            [
                "labels",
                f"{len(plan.vocabulary):,}: {some(labels, 10)}" if plan.vocabulary else "none",
            ],
            ["splits", some((f"{name} {rows:,}" for name, rows in summary.splits.items()), 12)],
            ["splits from", summary.splits_from or "no column or option, so all rows are train"],
            ["shards", f"{len(plan.shards):,}: {some(names, 2)}"],
            ["size", estimate],
            *_paths(prepared),
        ]
    )
    messages = [warning.message for warning in (*prepared.warnings, *plan.warnings)]
    yield from (f"warning: {text.printable(brief(one))}" for one in messages)
    stop_as_a_real_run_would(prepared, planned)
    yield "Nothing was written."


def _paths(prepared: Prepared) -> Iterator[list[str]]:
    for row in prepared.head[:3]:
        with contextlib.suppress(Reject):
            for path in list(prepared.job.paths(row).values())[:2]:
                unreachable = prepared.not_found or not (
                    storage.is_url(path) or storage.exists(path)
                )
                yield [f"row {row.place}", brief(path, 400) + (" (missing)" if unreachable else "")]
            if described := steps.describe(prepared.job, row):
                yield ["  steps", described]
