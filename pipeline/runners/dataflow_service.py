"""Dataflow's API: finds a job, and follows it to its end whatever the line does meanwhile."""

import contextlib
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

import requests
from google.api_core import exceptions, retry
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import dataflow_v1beta3 as api

from shardwright.errors import ShardwrightError, Unavailable
from shardwright.transforms import beam_private
from shardwright.views.text import printable

FAULTS = (exceptions.GoogleAPIError, GoogleAuthError, requests.RequestException)
_ENDED = ("DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED")
_REFUSALS = (
    exceptions.BadRequest,
    exceptions.Unauthorized,
    exceptions.Forbidden,
    exceptions.NotFound,
)
_POLL_SECONDS = 5.0
_POLLS_FOR_A_REASON = 10  # A failed job's error arrives some time after its state.
_REFUSALS_IN_A_ROW = 12  # A new job may be unknown at first.
_FROM_CREDENTIALS = "metadata from plugin failed"
_LINE_IS_DOWN = re.compile(r"ConnectionPool|Connection (aborted|reset)|timed out")
_NO_MACHINES = re.compile(r"ZONE_RESOURCE_POOL_EXHAUSTED|QUOTA_EXCEEDED")
_OUR_ERROR = re.compile(r"shardwright\.[\w.]*?(\w+): (.*?)(?: \[while running|$)", re.MULTILINE)


class Service:
    def __init__(self, options: Any, project: str, region: str) -> None:
        self._jobs, self._messages = beam_private.dataflow_clients(options)
        self._where = {"project_id": project, "location": region}

    def url(self, job: str) -> str:
        project, region = self._where.values()
        return f"https://console.cloud.google.com/dataflow/jobs/{region}/{job}?project={project}"

    def running(self, name: str) -> str | None:
        """The id of the job of that name that has not ended."""

        def find() -> str | None:
            jobs = self._jobs.list_jobs(self._where | {"filter": "ACTIVE"}, timeout=30)
            return next((job.id for job in jobs if job.name == name), None)

        try:
            found: str | None = retry.Retry(_may_pass, timeout=60)(find)()
        except FAULTS as error:
            raise refusal(error) from error
        return found

    def follow(self, job: str) -> ShardwrightError | None:
        """Shows its warnings and errors until it ends. Gives the error of a job that failed."""
        seen: dict[str, Any] = {}
        failed_polls = refusals = waited = 0
        while True:
            try:
                answer = self._jobs.get_job(self._where | {"job_id": job}, timeout=60)
            except FAULTS as error:
                refusals = refusals + 1 if is_refusal(error) else 0
                if refusals >= _REFUSALS_IN_A_ROW:
                    raise ShardwrightError(
                        f"{refusal(error)} The job may still be running: {self.url(job)}"
                    ) from error
                if not failed_polls:
                    _say(f"Dataflow did not answer ({_reason(error)}). Still waiting.")
                failed_polls += 1
            else:
                failed_polls = refusals = 0
                with contextlib.suppress(*FAULTS):  # The state decides, with messages or without.
                    self._show_news(job, seen)
                state = answer.current_state.name.removeprefix("JOB_STATE_")
                errors = [text for text, message in seen.items() if _is_error(message)]
                if state == "FAILED":
                    waited += 1
                if state in _ENDED and (
                    state != "FAILED" or errors or waited > _POLLS_FOR_A_REASON
                ):
                    return None if state == "DONE" else self._failure(job, state, errors)
            time.sleep(_POLL_SECONDS)

    def _show_news(self, job: str, seen: dict[str, Any]) -> None:
        wanted = self._where | {"job_id": job, "minimum_importance": "JOB_MESSAGE_WARNING"}
        since = {"start_time": max(message.time for message in seen.values())} if seen else {}
        shown = set(map(_gist, seen))
        for message in self._messages.list_job_messages(wanted | since, timeout=60):
            seen[message.message_text] = message
            if (gist := _gist(message.message_text)) not in shown:
                shown.add(gist)
                _say(f"Dataflow {'error' if _is_error(message) else 'warning'}: {gist}")

    def _failure(self, job: str, state: str, errors: list[str]) -> ShardwrightError:
        see = f"See {self.url(job)}"
        if state != "FAILED":
            return ShardwrightError(f"The Dataflow job ended as {state}. {see}")
        classes = {kind.__name__: kind for kind in _family(ShardwrightError)}
        for name, reason in reversed(_OUR_ERROR.findall("\n".join(errors))):
            if name in classes:
                return classes[name](f"The Dataflow job failed: {reason} {see}")
        reason = _gist(errors[0]) if errors else "It gave no reason."
        kind = Unavailable if any(map(_NO_MACHINES.search, errors)) else ShardwrightError
        return kind(f"The Dataflow job failed: {reason} {see}")


def is_refusal(error: Exception) -> bool:
    """True if asking again will not help."""
    return isinstance(error, _REFUSALS) or _lacks_a_login(error)


def _may_pass(error: Exception) -> bool:
    return bool(retry.if_transient_error(error)) and not is_refusal(error)


def _lacks_a_login(error: Exception) -> bool:
    """gRPC calls a login that cannot be renewed UNAVAILABLE, as it does a line that is down."""
    if isinstance(error, exceptions.ServiceUnavailable) and _FROM_CREDENTIALS in str(error):
        return not _LINE_IS_DOWN.search(str(error))
    is_down = isinstance(error, TransportError)
    return isinstance(error, exceptions.Unauthorized | GoogleAuthError) and not is_down


def refusal(error: Exception) -> ShardwrightError:
    reason, remedy = _reason(error), ""
    if re.search(r"act ?as", reason, re.IGNORECASE):
        remedy = " Your account needs roles/iam.serviceAccountUser on the workers' account."
    elif re.search(r"disabled|not been used", reason):
        remedy = " Enable it: gcloud services enable dataflow.googleapis.com"
    elif isinstance(error, exceptions.Forbidden):
        remedy = " Your account needs roles/dataflow.developer in the project."
    elif _lacks_a_login(error):
        remedy = " Run `gcloud auth application-default login`."
    kind = ShardwrightError if is_refusal(error) else Unavailable
    return kind(f"Dataflow refused the request ({reason}).{remedy}")


def _reason(error: Exception) -> str:
    return re.sub(r"^[A-Z]+ https?://\S+ ", "", str(getattr(error, "message", error)))[:400]


def _is_error(message: Any) -> bool:
    return bool(message.message_importance == api.JobMessageImportance.JOB_MESSAGE_ERROR)


def _gist(text: str) -> str:
    """Our own error's words, the end of another traceback, or the start of anything else."""
    if ours := _OUR_ERROR.findall(text):
        return str(ours[-1][1])
    lines = text.strip().splitlines() or [""]
    return (lines[-1] if "Traceback" in text else " ".join(lines))[:600]


def _family(kind: type[ShardwrightError]) -> Iterator[type[ShardwrightError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)
