"""What a job needs on Dataflow: our package on the workers, a name, and a verdict."""

import os
import re
import sys
from typing import Any

from shardwright.errors import ShardwrightError, StorageError
from shardwright.pipeline import worker_package
from shardwright.pipeline.runners.task import NotRun, Task


def defaults(task: Task, scratch: str, given: dict[str, Any]) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "job_name": f"shardwright-{task.name}-{task.token[:8]}",
        "extra_packages": [*given.get("extra_packages", ()), worker_package.build(scratch)],
        # Each harness thread would hold a shard's buffers, and they share one pool anyway.
        "number_of_worker_harness_threads": 2,
    }
    if "sdk_container_image" in given:
        chosen["sdk_location"] = "container"
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        chosen["no_auth"] = True
    return chosen


def run(pipeline: Any, given: dict[str, Any]) -> None:
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRuntimeException
    from google.api_core.exceptions import GoogleAPICallError

    try:
        result = pipeline.run()
    except GoogleAPICallError as error:
        raise ShardwrightError(f"Dataflow refused the job: {error.message}") from error
    except OSError as error:
        raise StorageError(f"The job could not be staged: {error}") from error
    if given.get("dry_run") or "template_location" in given:
        raise NotRun("The job was built and not submitted.")
    url = (
        f"https://console.cloud.google.com/dataflow/jobs/{given['region']}/{result.job_id()}"
        f"?project={given['project']}"
    )
    print(f"Dataflow job: {url}", file=sys.stderr)
    try:
        state = result.wait_until_finish()
    except DataflowRuntimeException as error:
        own = re.findall(
            r"shardwright\.[\w.]+: (.*?)(?: \[while running|$)", str(error), re.MULTILINE
        )
        reason = own[-1] if own else str(error).strip()[-600:]
        raise ShardwrightError(f"The Dataflow job failed: {reason} See {url}") from error
    except KeyboardInterrupt:
        print(f"The Dataflow job goes on. Watch or cancel it at {url}", file=sys.stderr)
        raise
    if state != "DONE":
        raise ShardwrightError(f"The Dataflow job ended as {state}. See {url}")
