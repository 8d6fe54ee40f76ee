"""Tries what a job will need while a refusal still costs seconds, and no money."""

import sys
from typing import Any

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.pipeline.runners.job_spec import JobSpec


def require_reachable(path: str, given: dict[str, Any], *, writes: bool) -> None:
    """Refuses a place that the launcher can use and Dataflow's workers cannot."""
    if storage.is_url(path):
        return
    if not storage.at(path).shared:
        raise UsageError(f"Dataflow's workers cannot reach {path}. Use a gs:// path.")
    if path.startswith("s3://") and "sdk_container_image" not in given:
        from shardwright.storage import s3

        if writes or not s3.is_public(storage.file_of(path)):
            raise UsageError(
                f"Dataflow's workers have no credentials for {path}, and yours are never sent to "
                "them. Copy it to a gs:// bucket, or give a --sdk_container_image whose AWS "
                "configuration takes on a role, as docs/places.md describes."
            )


def try_writing(folder: str, run_id: str) -> None:
    """Lists, writes, reads and removes. The store's refusal names the missing role."""
    storage.is_folder(folder)
    storage.write(path := f"{folder}/shardwright-{run_id}.probe", b"probe")
    try:
        storage.read(path)
    finally:
        storage.writable(path).delete(path)


def for_dataflow(spec: JobSpec, given: dict[str, Any]) -> None:
    """The sources have been read by now, to prepare the job."""
    from shardwright.storage import gcs

    warned = set()
    for option in ("temp_location", "staging_location"):
        if option not in given:
            continue
        # Beam's stager asks for the bucket too, and repeats a refused request for minutes.
        bucket = gcs.store().describe_bucket(folder := storage.absolute(given[option]))
        try_writing(folder, spec.run_id)
        if bucket.soft_delete_policy.retention_duration_seconds and bucket.name not in warned:
            warned.add(bucket.name)
            print(
                f"note: gs://{bucket.name} has soft delete on, so temporary files are billed "
                f"after they are removed. Give --{option} a bucket without it.",
                file=sys.stderr,
            )
    if spec.output:
        try_writing(spec.working_folder, spec.run_id)
