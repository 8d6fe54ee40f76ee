"""Cloud Storage, through one reused client. Whole transfers are checksummed and retried."""

import base64
import functools
import io
import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
from google.api_core import exceptions
from google.cloud.storage import Blob, Bucket, Client

from shardwright.errors import Unavailable, UsageError
from shardwright.storage import account
from shardwright.storage.account import BILLING_PROJECT
from shardwright.storage.base import (
    ABSENT,
    Checksum,
    Conflict,
    Missing,
    TooLarge,
    disk_errors,
    size_and_crc,
)
from shardwright.storage.bucket import BucketStore
from shardwright.storage.gcs_requests import (
    Denied,
    PreconditionFailed,
    connect,
    request,
    send_in_chunks,
)

_LONGEST_NAME = 1024
_ONE_REQUEST_BYTES = 256 << 10
_PAGE = 1000
_WRITER = "objectAdmin"


def store() -> "GcsStore":
    return GcsStore(
        connect(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST"), account.impersonate)
    )


class GcsStore(BucketStore):
    def __init__(self, client: Client) -> None:
        self._client = client

    def read(self, path: str, limit: int | None = None) -> tuple[bytes, str]:
        buffer = _CappedBuffer(path, limit)
        blob = self._download(path, buffer)
        data = buffer.getvalue()
        crc = google_crc32c.value(data)
        stored = _crc(blob) if blob.crc32c else crc
        return data, _etag(len(data), stored, blob.content_encoding == "gzip" or stored != crc)

    def read_range(self, path: str, start: int, length: int) -> bytes:
        def download(**options: Any) -> bytes:
            end = start + length - 1
            try:
                return bytes(self._blob(path).download_as_bytes(start=start, end=end, **options))
            except exceptions.RequestRangeNotSatisfiable:
                return b""

        # Without a single shot the client reads 8 kB at a time, which costs more than the rest.
        return request(path, functools.partial(download, checksum=None, single_shot_download=True))

    def open(self, path: str) -> IO[bytes]:
        # Ranged reads carry no checksum, so the object is fetched whole, to disk.
        with disk_errors(tempfile.gettempdir()):
            file = tempfile.TemporaryFile()  # noqa: SIM115
            self._download(path, file)
            file.seek(0)
        return file

    def etag(self, path: str) -> str | None:
        blob = self._described(path)
        return blob and _etag(int(blob.size), _crc(blob), blob.content_encoding == "gzip")

    def size(self, path: str) -> int:
        if not (blob := self._described(path)):
            raise Missing(f"{path} does not exist")
        return int(blob.size)

    def version(self, path: str) -> str:
        blob = self._described(path)
        return str(blob.generation) if blob else ABSENT

    def checksum(self, path: str) -> Checksum | None:
        blob = self._described(path)
        return blob and (int(blob.size), _crc(blob))

    def is_folder(self, path: str) -> bool:
        try:
            return next(self._list(path, None, size=1), None) is not None
        except Denied:  # An account may be allowed to read objects, and not to list them.
            if self.etag(path):
                return False
            raise

    def first_children(self, folder: str) -> list[str]:
        return sorted(set(itertools.islice(self._list(folder, "/"), _PAGE)) - {""})

    def move(self, source: str, target: str) -> None:
        def copy(version: str, **options: Any) -> None:
            blob, token = self._blob(target), None
            options["if_generation_match"] = int(version)
            while token := blob.rewrite(self._blob(source), token, **options)[0]:
                pass

        while True:
            # The condition keeps a copy that is slow to arrive from landing on a later file.
            version = self.version(target)
            try:
                request(target, functools.partial(copy, version), _WRITER)
                return self.delete(source)
            except Missing:
                return None
            except PreconditionFailed:
                if self.version(target) == version:
                    raise

    def delete(self, path: str, if_version: str | None = None) -> None:
        condition = {"if_generation_match": int(if_version)} if if_version else {}
        try:
            request(path, functools.partial(self._blob(path).delete, **condition), _WRITER)
        except Missing:
            pass
        except PreconditionFailed:
            if if_version in (None, self.version(path)):
                raise

    def describe_bucket(self, path: str) -> Bucket:
        bucket = self._bucket(_split(path)[0])
        try:
            request(f"gs://{bucket.name}", bucket.reload, "legacyBucketReader")
        except Missing:
            raise UsageError(f"{path}: there is no such bucket. Create it first.") from None
        return bucket

    def _bucket(self, name: str) -> Bucket:
        return self._client.bucket(name, os.environ.get(BILLING_PROJECT) or None)

    def _described(self, path: str) -> Blob | None:
        try:
            request(path, (blob := self._blob(path)).reload)
        except Missing:
            return None
        return blob

    def _blob(self, path: str) -> Blob:
        bucket, name = _split(path)
        if not name or len(name.encode()) > _LONGEST_NAME or "\n" in name or "\r" in name:
            raise Missing(f"{path} is not a possible object name")
        return self._bucket(bucket).blob(name)

    def _download(self, path: str, file: IO[bytes]) -> Blob:
        def attempt(**options: Any) -> Blob:
            file.seek(0)
            file.truncate()
            (blob := self._blob(path)).download_to_file(file, checksum="crc32c", **options)
            return blob

        return request(path, attempt)

    def _upload(self, file: IO[bytes], path: str, if_version: str | None) -> None:
        file.seek(0)
        size, crc = size_and_crc(file)
        condition = {"if_generation_match": int(if_version)} if if_version else {}

        def start(**options: Any) -> str | None:
            blob, options = self._blob(path), options | condition
            if size <= _ONE_REQUEST_BYTES:
                blob.upload_from_file(file, rewind=True, size=size, checksum="crc32c", **options)
                return None
            # The server then refuses to commit anything else.
            blob.crc32c = base64.b64encode(crc.to_bytes(4, "big")).decode()
            return str(blob.create_resumable_upload_session(size=size, checksum=None, **options))

        try:
            if session := request(path, start, _WRITER):
                send_in_chunks(self._client, session, path, file, size)
        except Missing:
            self.is_folder(path)  # If the bucket is what is missing, this says so.
            raise Unavailable(f"{path}: the upload was lost. Run the command again.") from None
        except PreconditionFailed as error:
            if if_version in (None, self.version(path)):
                raise
            if self.checksum(path) != (size, crc):  # Otherwise only the first answer was lost.
                raise Conflict(f"{path} was changed by somebody else.") from error

    def _list(self, folder: str, delimiter: str | None, size: int | None = None) -> Iterator[str]:
        names, token = self._page(folder, delimiter, None, size)
        yield from names
        while token:
            names, token = self._page(folder, delimiter, token, size)
            yield from names

    def _page(
        self, folder: str, delimiter: str | None, token: str | None, size: int | None
    ) -> tuple[list[str], str | None]:
        bucket, prefix = _split(folder.rstrip("/") + "/")

        def attempt(**options: Any) -> tuple[list[str], str | None]:
            listing = self._client.list_blobs(
                self._bucket(bucket),
                prefix=prefix,
                delimiter=delimiter,
                page_token=token,
                page_size=size,
                fields="items(name),prefixes,nextPageToken",
                **options,
            )
            page = next(listing.pages)
            names = [*(blob.name for blob in page), *page.prefixes]
            return sorted(name[len(prefix) :] for name in names), listing.next_page_token

        try:
            return request(folder, attempt)
        except Missing:
            raise UsageError(
                f"{folder}: there is no bucket named {bucket!r}. Create it first."
            ) from None


class _CappedBuffer(io.BytesIO):
    def __init__(self, path: str, limit: int | None) -> None:
        super().__init__()
        self._path, self._limit = path, limit

    def write(self, data: Any, /) -> int:
        if self._limit is not None and self.tell() + len(data) > self._limit:
            raise TooLarge(f"{self._path} is larger than {self._limit:,} bytes")
        return super().write(data)


def _crc(blob: Blob) -> int:
    return int.from_bytes(base64.b64decode(blob.crc32c), "big")


def _etag(size: int, crc: int, gzipped: bool) -> str:
    """An object that is stored gzipped arrives at another size, but with the stored checksum."""
    return str((0 if gzipped else size, crc))


def _split(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    if not (bucket[:1].isalnum() and bucket[-1].isalnum()):
        raise Missing(f"{path} does not name a bucket")
    return bucket, name
