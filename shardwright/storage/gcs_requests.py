"""Requests to Cloud Storage: who makes them, when they are repeated, and what a refusal means."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable
from typing import IO, Any, TypeVar

import google.auth
import requests.adapters
from google.api_core import exceptions, retry
from google.auth import impersonated_credentials
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, TransportError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from shardwright.errors import StorageError, Unavailable
from shardwright.runtime import environment, parallel
from shardwright.storage.account import BILLING_PROJECT
from shardwright.storage.base import Missing

T = TypeVar("T")

_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_CHUNK_UNIT, _LARGEST_CHUNK = 256 << 10, 32 << 20


class Denied(StorageError):
    """The account may not do this."""


class PreconditionFailed(StorageError):
    """Ours, or one of the organisation's policies."""


@functools.cache
def connect(_pid: int, emulator: str | None, impersonate: str) -> Client:
    """Returns the client of this process. Connections do not survive a fork."""
    credentials: Any = AnonymousCredentials()
    try:
        credentials = credentials if emulator else google.auth.default(_SCOPES)[0]
    except DefaultCredentialsError as error:  # Without any, a public bucket can still be read.
        if impersonate or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise Denied(f"No usable Google Cloud credentials were found. {_LOG_IN}") from error
    if impersonate and not emulator:
        *delegates, account = impersonate.split(",")
        credentials = impersonated_credentials.Credentials(credentials, account, _SCOPES, delegates)
    client = Client(project=None, credentials=credentials)
    connections = requests.adapters.HTTPAdapter(pool_maxsize=2 * parallel.CONCURRENT_READS)
    client._http.mount("http://", connections)
    if not getattr(client._http, "is_mtls", False):
        client._http.mount("https://", connections)
    return client


def request(path: str, attempt: Callable[..., T], role: str = "objectViewer") -> T:
    """Repeats a whole request through transient faults, and explains permanent ones."""
    timeout = environment.number("SHARDWRIGHT_STORAGE_TIMEOUT", 60)
    patience = retry.Retry(_is_passing, initial=0.1, maximum=timeout / 4, timeout=5 * timeout)
    try:
        result: T = patience(attempt)(retry=None, timeout=timeout)
    except exceptions.NotFound:
        raise Missing(f"{path} does not exist") from None
    except exceptions.PreconditionFailed as error:
        raise PreconditionFailed(f"{path}: Cloud Storage refused it ({_reason(error)}).") from error
    except (exceptions.Unauthorized, GoogleAuthError) as error:
        message = f"{path}: no credentials were accepted ({_reason(error)}). {_LOG_IN}"
        raise Denied(message) from error
    except exceptions.ClientError as error:
        raise _refusal(path, error, role) from error
    except (exceptions.GoogleAPIError, InvalidResponse, requests.RequestException) as error:
        raise Unavailable(
            f"{path}: Cloud Storage kept failing ({_reason(error)}). "
            "Run the same command again to resume."
        ) from error
    return result


def send_in_chunks(client: Client, session: str, path: str, file: IO[bytes], size: int) -> None:
    """A resumable upload. Chunks grow while the line is quick, and each has its own retries."""
    sent, chunk, in_doubt = 0, _CHUNK_UNIT, False

    def put(data: bytes, span: str, timeout: float) -> int:
        headers = {"Content-Range": f"bytes {span}/{size}"}
        answer = client._http.put(session, data=data, headers=headers, timeout=timeout)
        if answer.status_code == 308:
            return int(answer.headers.get("Range", "-").rpartition("-")[2] or -1) + 1
        if not answer.ok:
            raise exceptions.from_http_response(answer)
        return size

    def attempt(timeout: float, **_: Any) -> int:
        nonlocal chunk, in_doubt
        if in_doubt:
            chunk = _CHUNK_UNIT
            if (arrived := put(b"", "*", timeout)) != sent:
                return arrived
        in_doubt, started = True, time.monotonic()
        file.seek(sent)
        data = file.read(chunk)
        arrived = put(data, f"{sent}-{sent + len(data) - 1}", timeout)
        if arrived <= sent:
            raise exceptions.ServiceUnavailable("it kept nothing of a chunk")
        if time.monotonic() - started < timeout / 16:
            chunk = min(4 * chunk, _LARGEST_CHUNK)
        return arrived

    while sent < size:
        sent, in_doubt = request(path, attempt, "objectAdmin"), False


def _is_passing(error: Exception) -> bool:
    transient = (DataCorruption, requests.exceptions.JSONDecodeError, TransportError)
    return isinstance(error, transient) or bool(DEFAULT_RETRY._predicate(error))


def _reason(error: Exception) -> str:
    """The server's own words, which the client wraps in the request's URL or in JSON."""
    cause = getattr(error, "cause", None) or error
    with contextlib.suppress(Exception):
        return str(cause.response.json()["error"]["message"])[:300]  # type: ignore[union-attr]
    return re.sub(r"^\d* ?[A-Z]+ https?://\S+ ", "", str(cause))[:300]


def _refusal(path: str, error: exceptions.ClientError, role: str) -> StorageError:
    reason = _reason(error)
    if "requester pays" in reason.lower():
        remedy = f"Name the project to bill in the environment variable {BILLING_PROJECT}."
    elif not isinstance(error, exceptions.Forbidden):
        return StorageError(f"{path}: Cloud Storage refused the request ({reason}).")
    elif re.search(r"billing|retention|hold|polic|quota", reason, re.IGNORECASE):
        remedy = "That is a setting of the bucket or its project, and not a missing role."
    else:
        remedy = (
            f"The account needs roles/storage.{role} there. If you are not logged in: {_LOG_IN}"
        )
    return Denied(f"{path}: access is denied ({reason}). {remedy}")
