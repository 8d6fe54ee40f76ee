"""Amazon S3 and servers that speak its protocol, by the same rules as Cloud Storage."""

import base64
import contextlib
import functools
import io
import itertools
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from shardwright.errors import StorageError, UsageError
from shardwright.storage.account import REQUESTER_PAYS
from shardwright.storage.base import (
    ABSENT,
    FIRST_CHILDREN,
    Checksum,
    Conflict,
    Missing,
    MissingOrDenied,
    TooLarge,
    disk_errors,
    size_and_crc,
)
from shardwright.storage.bucket import BucketStore
from shardwright.storage.s3_requests import (
    AccessDenied,
    Digest,
    NotImplementedByServer,
    connect,
    own_crc,
    request,
)

T = TypeVar("T")

_readable: dict[str, str] = {}
"""The object that was read last, by its bucket."""
_LARGEST_REQUEST = 5 << 30
_SETTINGS = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_PROFILE",
    "AWS_ACCESS_KEY_ID",
    "AWS_DEFAULT_REGION",
    REQUESTER_PAYS,
)


def store() -> "S3Store":
    return S3Store(connect(os.getpid(), False, *map(os.environ.get, _SETTINGS)))


def is_public(path: str) -> bool:
    """True if a file, or the folder of a pattern, can be read without credentials."""
    anonymous = S3Store(connect(os.getpid(), True, *map(os.environ.get, _SETTINGS)))
    try:
        return anonymous.is_folder(re.split(r"/[^/]*[*?\[]", path)[0]) or bool(anonymous.etag(path))
    except (AccessDenied, MissingOrDenied):
        return False


def profile_settings() -> dict[str, str]:
    """Returns the region and any endpoint as variables, wherever boto3 has found them."""
    found = store()._client.meta
    settings = {"AWS_DEFAULT_REGION": found.region_name}
    if not found.endpoint_url.endswith(("amazonaws.com", "amazonaws.com.cn")):
        settings["AWS_ENDPOINT_URL_S3"] = found.endpoint_url
    return settings


class S3Store(BucketStore):
    def __init__(self, client: Any) -> None:
        self._client = client

    def read(self, path: str, limit: int | None = None) -> tuple[bytes, str]:
        etag = self._download(path, buffer := io.BytesIO(), limit)
        return buffer.getvalue(), etag

    def read_range(self, path: str, start: int, length: int) -> bytes:
        def attempt() -> bytes:
            span = f"bytes={start}-{start + length - 1}"
            return bytes(self._client.get_object(**_object(path), Range=span)["Body"].read())

        return request(path, attempt, {"InvalidRange": b""})

    def open(self, path: str) -> IO[bytes]:
        with disk_errors(tempfile.gettempdir()):
            file = tempfile.TemporaryFile()  # noqa: SIM115
            self._download(path, file, None)
            file.seek(0)
        return file

    def etag(self, path: str) -> str | None:
        return _etag(head) if (head := self._head(path)) else None

    def size(self, path: str) -> int:
        if not (head := self._head(path)):
            raise Missing(f"{path} does not exist")
        return int(head["ContentLength"])

    def version(self, path: str) -> str:
        """An ETag is the same for the same content, so each write also leaves a mark of its own."""
        head = self._head(path)
        return f"{head['ETag']} {head['Metadata'].get('write', '')}" if head else ABSENT

    def checksum(self, path: str) -> Checksum | None:
        head = self._head(path)
        if head and (crc := own_crc(head)):
            return int(head["ContentLength"]), int(crc, 16)
        return super().checksum(path) if head else None

    def is_folder(self, path: str) -> bool:
        try:
            return next(self._list(path, None, size=1), None) is not None
        except AccessDenied:  # An account may be allowed to read objects, and not to list them.
            if self.etag(path):
                return False
            raise

    def walk(self, folder: str) -> Iterator[str]:
        return iter(sorted(super().walk(folder)))  # A directory bucket lists in no order.

    def require_features(self, folder: str) -> None:
        """Tries a swap's conditional writes, which some servers that speak S3 lack."""
        first, second = (f"{folder}/{uuid.uuid4().hex}.probe" for _ in range(2))
        try:
            self._upload(io.BytesIO(b"probe"), first, ABSENT)
            self.move(first, second)
        except NotImplementedByServer as error:
            raise StorageError(
                f"{error} This server lacks the conditional writes and copies that keep a dataset "
                "whole. Convert to a local folder, and upload that."
            ) from error
        finally:
            for path in (first, second):
                self.delete(path)

    def first_children(self, folder: str) -> list[str]:
        return sorted(set(itertools.islice(self._list(folder, "/"), FIRST_CHILDREN + 1)) - {""})

    def move(self, source: str, target: str) -> None:
        def copy(head: dict[str, Any], version: str) -> None:
            marks = {"Metadata": head["Metadata"] | _mark(), "MetadataDirective": "REPLACE"}
            if head["ContentLength"] > _LARGEST_REQUEST:
                self._client.copy(_object(source), **_object(target), ExtraArgs=marks)
            else:
                options = _object(target) | marks | _condition(version)
                self._client.copy_object(CopySource=_object(source), **options)

        while True:
            # The condition keeps a copy that is slow to arrive from landing on a later file.
            version = self.version(target)
            if not (head := self._head(source)):
                return None
            try:
                request(target, functools.partial(copy, head, version))
                return self.delete(source)
            except Missing:
                if not self._head(source):
                    return None
            except Conflict:
                if self.version(target) == version:
                    raise

    def delete(self, path: str, if_version: str | None = None) -> None:
        if if_version and (if_version == ABSENT or self.version(path) != if_version):
            return
        with contextlib.suppress(Missing, Conflict):
            options = _object(path) | _condition(if_version)
            request(path, functools.partial(self._client.delete_object, **options))

    def _head(self, path: str) -> dict[str, Any] | None:
        try:
            head: dict[str, Any] = self._reading(
                path, lambda: self._client.head_object(**_object(path))
            )
        except Missing:
            return None
        return head

    def _reading(self, path: str, attempt: Callable[[], T]) -> T:
        """Makes a request that reads an object, and tells a missing key from a denied one.

        To an account that may not list a bucket, S3 says "denied" for a key that is absent.
        """
        bucket = _object(path)["Bucket"]
        try:
            result = request(path, attempt)
        except AccessDenied as error:
            if error.is_about_the_key and self._hides_missing_keys(path):
                raise MissingOrDenied(
                    f"{path} does not exist, or needs s3:GetObject. Without s3:ListBucket, S3 "
                    f"does not say which. A requester-pays bucket needs {REQUESTER_PAYS}=1"
                ) from error
            raise
        _readable[bucket] = path
        return result

    def _hides_missing_keys(self, path: str) -> bool:
        """True if the bucket cannot be listed, and what could be read before still can."""
        with contextlib.suppress(AccessDenied):
            next(self._list(path.rpartition("/")[0], None, size=1), None)
            return False
        if known := _readable.get(_object(path)["Bucket"]):
            with contextlib.suppress(Missing):
                request(known, lambda: self._client.head_object(**_object(known)))
        return True

    def _download(self, path: str, file: IO[bytes], limit: int | None) -> str:
        arrived: set[bytes] = set()

        def attempt() -> str:
            answer = self._client.get_object(**_object(path), ChecksumMode="ENABLED")
            with contextlib.closing(answer["Body"]) as body:
                if limit is not None and answer["ContentLength"] > limit:
                    raise TooLarge(f"{path} is larger than {limit:,} bytes")
                file.seek(0)
                file.truncate()
                digest = Digest(answer)
                while block := body.read(1 << 20):
                    digest.update(block)
                    file.write(block)
            digest.check(arrived)
            return _etag(answer)

        return self._reading(path, attempt)

    def _upload(self, file: IO[bytes], path: str, if_version: str | None) -> None:
        file.seek(0)
        size, crc = size_and_crc(file)
        marks = {"crc32c": f"{crc:08x}", **_mark()}

        def attempt() -> None:
            file.seek(0)
            if size > _LARGEST_REQUEST:  # In parts, each with its own checksum.
                self._client.upload_fileobj(file, **_object(path), ExtraArgs={"Metadata": marks})
                return
            self._client.put_object(
                Body=file, ChecksumCRC32C=base64.b64encode(crc.to_bytes(4, "big")).decode(),
                Metadata=marks, **_object(path), **_condition(if_version),
            )  # fmt: skip

        try:
            if if_version and self.version(path) != if_version:
                raise Conflict(path)
            request(path, attempt)
        except (Conflict, Missing) as error:
            if self.checksum(path) != (size, crc):  # Otherwise only the first answer was lost.
                raise Conflict(f"{path} was changed by somebody else.") from error

    def _list(self, folder: str, delimiter: str | None, size: int = 1000) -> Iterator[str]:
        bucket, _, prefix = (folder.removeprefix("s3://").rstrip("/") + "/").partition("/")
        options: dict[str, Any] = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": size}
        options |= {"Delimiter": delimiter} if delimiter else {}
        while True:
            try:
                page = request(folder, functools.partial(self._client.list_objects_v2, **options))
            except Missing:
                raise UsageError(f"{folder} does not name a bucket.") from None
            names = [one["Key"] for one in page.get("Contents", ())]
            names += (one["Prefix"] for one in page.get("CommonPrefixes", ()))
            yield from sorted(name[len(prefix) :] for name in names)
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]


def _object(path: str) -> dict[str, Any]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    if not key or len(key.encode()) > 1024:
        raise Missing(f"{path} is not a possible object name")
    return {"Bucket": bucket, "Key": key}


def _etag(head: dict[str, Any]) -> str:
    return f"{head['ContentLength']}:{head['ETag']}"


def _mark() -> dict[str, str]:
    return {"write": uuid.uuid4().hex}


def _condition(version: str | None) -> dict[str, str]:
    if version is None:
        return {}
    return {"IfNoneMatch": "*"} if version == ABSENT else {"IfMatch": version.partition(" ")[0]}
