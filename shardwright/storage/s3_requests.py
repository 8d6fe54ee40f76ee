"""Requests to S3: who makes them, when they are repeated, and what a refusal means."""

import base64
import functools
import hashlib
import os
import random
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import google_crc32c
import urllib3.exceptions

from shardwright.errors import StorageError, Unavailable, UsageError
from shardwright.runtime import environment, parallel
from shardwright.storage.account import REQUESTER_PAYS
from shardwright.storage.base import Conflict, Missing

try:
    import boto3
    import botocore.config
    import botocore.parsers
    from botocore import exceptions
except ImportError as error:
    raise UsageError("s3:// needs Amazon's client. Install it: pip install boto3") from error

T = TypeVar("T")

_PASSING_CODES = ("BadDigest", "RequestTimeout", "ConditionalRequestConflict", "IncompleteBody")
_LOG_IN = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


class AccessDenied(StorageError):
    """The account may not do this."""

    is_about_the_key = False
    """The credentials themselves were not called expired or wrong."""


class NotImplementedByServer(StorageError):
    """The server does not implement the request."""


class _Corrupt(Exception):
    """Raised when the bytes that arrived are not those that the server has."""


_PASSING = (
    _Corrupt, exceptions.ConnectionError, exceptions.HTTPClientError, urllib3.exceptions.HTTPError,
    exceptions.IncompleteReadError, exceptions.FlexibleChecksumError,
    botocore.parsers.ResponseParserError,
)  # fmt: skip


class Digest:
    """boto3 checks CRC32 and SHA. This checks CRC32C, or else the MD5 that most ETags are."""

    def __init__(self, answer: Mapping[str, Any]) -> None:
        self._hash: Any = None
        self._is_a_guess = False
        own, stated = own_crc(answer), answer.get("ChecksumCRC32C", "-")
        plain = answer.get("ServerSideEncryption", "AES256") == "AES256"
        if own or "-" not in stated:
            self._hash = google_crc32c.Checksum()  # type: ignore[no-untyped-call]
            self._expected = bytes.fromhex(own) if own else base64.b64decode(stated)
        elif plain and (etag := re.fullmatch(r'"([0-9a-f]{32})"', answer["ETag"])):
            self._hash, self._expected = hashlib.md5(usedforsecurity=False), bytes.fromhex(etag[1])
            self._is_a_guess = True

    def update(self, block: bytes) -> None:
        if self._hash:
            self._hash.update(block)

    def check(self, arrived: set[bytes]) -> None:
        """`arrived` collects the digests of this object's reads.

        An ETag may only look like an MD5. Two reads that agree show that it is none.
        """
        if not self._hash or (found := self._hash.digest()) == self._expected:
            return
        if not (self._is_a_guess and found in arrived):
            arrived.add(found)
            raise _Corrupt("the checksum does not match")


def own_crc(answer: Mapping[str, Any]) -> str | None:
    """Returns the CRC32C that we noted on an object. Other tools use that name in other forms."""
    notes = answer["Metadata"]
    crc = notes.get("crc32c", "")
    return crc if "write" in notes and re.fullmatch("[0-9a-f]{8}", crc) else None


@functools.cache
def connect(_pid: int, anonymous: bool, *_settings: str | None) -> Any:
    """Returns the client of this process. Connections do not survive a fork."""
    config = botocore.config.Config(
        connect_timeout=_timeout(),
        read_timeout=_timeout(),
        max_pool_connections=2 * parallel.CONCURRENT_READS,
        retries={"total_max_attempts": 1},
    )
    try:
        session = boto3.session.Session()
        if anonymous or session.get_credentials() is None:  # A public bucket can still be read.
            config = config.merge(botocore.config.Config(signature_version=botocore.UNSIGNED))
        client = session.client("s3", config=config)
    except (exceptions.BotoCoreError, ValueError) as error:
        raise AccessDenied(f"The settings for S3 cannot be used ({error}). {_LOG_IN}") from error
    if os.environ.get(REQUESTER_PAYS):
        client.meta.events.register("before-sign.s3", _agree_to_pay)
    return client


def _agree_to_pay(request: Any, **_: object) -> None:
    request.headers["x-amz-request-payer"] = "requester"


def request(path: str, attempt: Callable[[], T], instead: Mapping[str, T] | None = None) -> T:
    """Repeats a whole request through transient faults. `instead` has results for error codes."""
    give_up, pause = time.monotonic() + 5 * _timeout(), 0.1
    while True:
        try:
            return attempt()
        except exceptions.ClientError as error:
            code = str(error.response.get("Error", {}).get("Code"))
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if instead and code in instead:
                return instead[code]
            if (
                (status < 500 or status == 501)
                and status not in (408, 429)
                and code not in _PASSING_CODES
            ):
                raise _refusal(path, status, code, error) from error
            failure: Exception = error
        except _PASSING as error:
            failure = error
        except exceptions.ParamValidationError as error:
            raise Missing(f"{path} does not name a bucket") from error
        except exceptions.BotoCoreError as error:
            raise AccessDenied(
                f"{path}: no credentials were accepted ({error}). {_LOG_IN}"
            ) from error
        if time.monotonic() > give_up:
            raise Unavailable(
                f"{path}: S3 kept failing ({str(failure)[:200]}). Run the same command "
                "again to resume."
            ) from failure
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, _timeout() / 4)


def _timeout() -> float:
    return environment.number("SHARDWRIGHT_STORAGE_TIMEOUT", 60)


def _refusal(path: str, status: int, code: str, error: Any) -> Exception:
    reason = f"{code}: {error.response.get('Error', {}).get('Message', '')[:200]}"
    if code == "NoSuchBucket":
        return UsageError(f"{path}: there is no such bucket. Create it first.")
    if status == 404:
        return Missing(f"{path} does not exist")
    if status == 412:
        return Conflict(f"{path} was changed by somebody else.")
    if status in (401, 403):
        denied = AccessDenied(
            f"{path}: access is denied ({reason}). Reading needs s3:GetObject and s3:ListBucket, "
            "and writing s3:PutObject and s3:DeleteObject. A requester-pays bucket needs "
            f"{REQUESTER_PAYS}=1. If you are not logged in: {_LOG_IN}"
        )
        denied.is_about_the_key = code in ("AccessDenied", "403")  # A HEAD's answer has no code.
        return denied
    if status == 501 or code == "NotImplemented":
        return NotImplementedByServer(f"{path}: S3 refused the request ({reason}).")
    return StorageError(f"{path}: S3 refused the request ({reason}).")
