"""Plans a conversion in this process, tries some of its rows, and writes nothing."""

from shardwright.encoding.downloads import is_download
from shardwright.encoding.rows import for_each_row
from shardwright.encoding.samples import encode_row
from shardwright.errors import DataError
from shardwright.features.base import LoadedRow, Observed
from shardwright.job.model import Job
from shardwright.job.summary import NAMES_SHOWN, Summary
from shardwright.manifest.rows import RowIssue
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.output import claim, mask_values, strict
from shardwright.planning import in_process
from shardwright.planning.in_process import Planned
from shardwright.planning.plan import Plan
from shardwright.preparing.prepare import Prepared
from shardwright.recipe.model import allowed_rows
from shardwright.update import match, origins
from shardwright.workspace.receipt import ObservedCounts

_ROWS_TRIED, _BYTES_TRIED = 200, 200_000_000
_SURE_COUNT, _SURE_FACTOR = 5, 3


def plan_here(job: Job) -> Planned:
    blocks = in_process.read_blocks(job, origins.of_records(job))
    size = min(_ROWS_TRIED, 1 + _BYTES_TRIED // max(job.row_bytes, 1))
    return in_process.plan(job, match.in_process(job, blocks) if job.followed else blocks, size)


def stop_as_a_real_run_would(prepared: Prepared, planned: Planned) -> None:
    job, plan = prepared.runnable_job(), planned.plan
    assert job.output
    strict.require_none(job.output, [*prepared.warnings, *plan.warnings])
    claim.refuse_what_is_there(job, plan)
    rows = [
        row for row in planned.sample if not (row.carried or row.record or is_download(job, row))
    ]
    vocabulary = Vocabulary.of({name: 1 for row in rows for name in row.labels})
    issues, observed = list[RowIssue](), ObservedCounts()
    for row, (own, seen) in zip(rows, for_each_row(job, rows, _try, vocabulary), strict=True):
        issues += own
        observed.add(seen, row)
    _stop_if_too_many_rejected(job, planned, issues, len(rows))
    if fault := mask_values.fault(job, plan.vocabulary.values(), observed):
        raise DataError(fault)


def _try(job: Job, loaded: LoadedRow) -> tuple[list[RowIssue], Observed]:
    """Returns why the row would be left out, if it would. Of its tiles, a few are made."""
    loaded.row.end_unit = 4 if job.recipe.features.splitter else None
    encoded = encode_row(job, loaded)
    is_cut_short = loaded.row.end_unit and encoded.issues and encoded.issues[0].kind == "filtered"
    return [] if encoded.samples or is_cut_short else encoded.issues[:1], encoded.observed


def _stop_if_too_many_rejected(
    job: Job, planned: Planned, tried: list[RowIssue], rows: int
) -> None:
    """`tried` has the issues of so many rows. All others are judged by those if that is safe."""
    assert job.output
    plan, setting = planned.plan, job.output.max_rejected
    of_files = [issue for issue in tried if issue.kind == "rejected"]
    rejected = plan.issues.count("rejected") + len(of_files)
    filtered = plan.issues.count("filtered") + len(tried) - len(of_files)
    allowed, is_empty = allowed_rows(setting, plan.rows - filtered), len(tried) == plan.kept
    expected = len(of_files) * plan.kept // max(rows, 1)
    is_sure = len(of_files) >= _SURE_COUNT and expected > _SURE_FACTOR * allowed
    first = planned.first_rejected or next(iter(of_files), None)
    if first and (rejected > allowed or is_sure or is_empty):
        count = f"About {expected:,}" if is_sure and rows < plan.kept else f"{rejected:,}"
        raise DataError(
            f"{count} of {plan.rows:,} rows would be rejected, "
            + ("and none written. " if is_empty else f"more than --max-rejected {setting}. ")
            + f"The first is row {first.row}, {first.path or first.id}: {first.detail}"
        )
    if is_empty:
        raise DataError("The filters would leave no row.")


def planned_summary(job: Job, plan: Plan) -> Summary:
    """Summarises a plan. The size is an estimate, and files may yet reject more rows."""
    splits = dict.fromkeys(plan.labelled, 0)
    for shard_id, samples in zip(plan.shards, plan.sizes, strict=True):
        splits[shard_id.split] += samples
    summary = Summary(
        output=job.output.folder if job.output else "",
        read=plan.rows,
        written=plan.kept,
        rejected=plan.issues.count("rejected"),
        filtered=plan.issues.count("filtered"),
        splits=splits,
        labels=len(set(plan.vocabulary.values())),
        shards=len(plan.shards),
        reused_shards=0,
        size=job.sample_bytes * sum(plan.sizes),
        reasons=plan.issues.reasons,
        warnings=[],
        layout=job.layout,
        label_names=list(plan.vocabulary)[:NAMES_SHOWN],
        splits_from=plan.splits_from,
    )
    return summary.with_warnings(plan.warnings)
