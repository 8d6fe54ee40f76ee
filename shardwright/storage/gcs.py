"""Cloud Storage, through one reused client. Whole transfers are checksummed and retried."""

import base64
import contextlib
import functools
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

import google_crc32c
import requests.adapters
from google.api_core import exceptions, retry
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Blob, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from shardwright.errors import StorageError, UsageError
from shardwright.runtime import parallel
from shardwright.storage.base import Draft, Missing, TooLarge, WritableStore, disk_errors

T = TypeVar("T")

_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_LONGEST_NAME = 1024


def store() -> "GcsStore":
    return _connect(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST"))


@functools.cache
def _connect(_pid: int, emulator: str | None) -> "GcsStore":
    """One store a process, because connections do not survive a fork."""
    try:
        client = Client(project=None, credentials=AnonymousCredentials() if emulator else None)
    except GoogleAuthError as error:
        raise StorageError(f"No Google Cloud credentials were found. {_LOG_IN}") from error
    connections = requests.adapters.HTTPAdapter(pool_maxsize=2 * parallel.CONCURRENT_READS)
    client._http.mount("http://", connections)
    if not getattr(client._http, "is_mtls", False):
        client._http.mount("https://", connections)
    return GcsStore(client)


class GcsStore(WritableStore):
    slow = shared = True

    def __init__(self, client: Client) -> None:
        self._client = client

    def read(self, path: str, limit: int | None = None) -> tuple[bytes, str]:
        buffer = _CappedBuffer(path, limit)
        self._download(path, buffer)
        data = buffer.getvalue()
        return data, str((len(data), google_crc32c.value(data)))

    def read_range(self, path: str, start: int, length: int) -> bytes:
        def download(**options: Any) -> bytes:
            end = start + length - 1
            try:
                return bytes(self._blob(path).download_as_bytes(start=start, end=end, **options))
            except exceptions.RequestRangeNotSatisfiable:
                return b""

        return _request(path, functools.partial(download, checksum=None))

    def open(self, path: str) -> IO[bytes]:
        # Ranged reads carry no checksum, so the object is fetched whole, to disk.
        with disk_errors(tempfile.gettempdir()):
            file = tempfile.TemporaryFile()  # noqa: SIM115
            self._download(path, file)
            file.seek(0)
        return file

    def stamp(self, path: str) -> str | None:
        found = self.checksum(path)
        return str(found) if found else None

    def checksum(self, path: str) -> tuple[int, int] | None:
        try:
            blob = self._blob(path)
            _request(path, blob.reload)
        except Missing:
            return None
        return int(blob.size), int.from_bytes(base64.b64decode(blob.crc32c), "big")

    def is_folder(self, path: str) -> bool:
        return bool(self._page(path, None, None, size=1)[0])

    def children(self, folder: str) -> list[str]:
        return sorted(set(self._list(folder, "/")) - {""})

    def walk(self, folder: str) -> Iterator[str]:
        return (name for name in self._list(folder, None) if name and not name.endswith("/"))

    @contextlib.contextmanager
    def draft(self, near: str) -> Iterator[Draft]:
        # Spooled to disk, so that an upload can be repeated and a broken one commits nothing.
        with disk_errors(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            yield Draft(file, lambda path: self._upload(path, file))

    def create(self, path: str, data: bytes) -> None:
        self._upload(path, io.BytesIO(data), if_generation_match=0)

    def delete(self, path: str) -> None:
        with contextlib.suppress(Missing):
            _request(path, self._blob(path).delete)

    def _blob(self, path: str) -> Blob:
        bucket, name = _split(path)
        if not name or len(name.encode()) > _LONGEST_NAME or "\n" in name or "\r" in name:
            raise Missing(f"{path} is not a possible object name")
        return self._client.bucket(bucket).blob(name)

    def _download(self, path: str, file: IO[bytes]) -> None:
        def attempt(**options: Any) -> None:
            file.seek(0)
            file.truncate()
            self._blob(path).download_to_file(file, checksum="crc32c", **options)

        _request(path, attempt)

    def _upload(self, path: str, file: IO[bytes], **conditions: int) -> None:
        size = file.seek(0, os.SEEK_END)

        def attempt(**options: Any) -> None:
            blob = self._blob(path)
            blob.chunk_size = 32 << 20
            with contextlib.suppress(exceptions.PreconditionFailed):
                blob.upload_from_file(
                    file, rewind=True, size=size, checksum="crc32c", **conditions, **options
                )

        try:
            _request(path, attempt)
        except Missing:
            raise UsageError(f"{path}: there is no such bucket. Create it first.") from None

    def _list(self, folder: str, delimiter: str | None) -> Iterator[str]:
        names, token = self._page(folder, delimiter, None)
        yield from names
        while token:
            names, token = self._page(folder, delimiter, token)
            yield from names

    def _page(
        self, folder: str, delimiter: str | None, token: str | None, size: int | None = None
    ) -> tuple[list[str], str | None]:
        bucket, prefix = _split(folder.rstrip("/") + "/")

        def attempt(**options: Any) -> tuple[list[str], str | None]:
            listing = self._client.list_blobs(
                bucket,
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
            return _request(folder, attempt)
        except Missing:
            raise UsageError(f"{folder}: there is no bucket named {bucket!r}.") from None


class _CappedBuffer(io.BytesIO):
    def __init__(self, path: str, limit: int | None) -> None:
        super().__init__()
        self._path, self._limit = path, limit

    def write(self, data: Any, /) -> int:
        if self._limit is not None and self.tell() + len(data) > self._limit:
            raise TooLarge(f"{self._path} is larger than {self._limit:,} bytes")
        return super().write(data)


def _split(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    if not (bucket[:1].isalnum() and bucket[-1].isalnum()):
        raise Missing(f"{path} does not name a bucket")
    return bucket, name


def _is_passing(error: Exception) -> bool:
    garbled = (DataCorruption, requests.exceptions.JSONDecodeError)
    return isinstance(error, garbled) or bool(DEFAULT_RETRY._predicate(error))


def _request(path: str, attempt: Callable[..., T]) -> T:
    """Repeats a whole request through passing faults, and explains lasting ones."""
    timeout = float(os.environ.get("SHARDWRIGHT_STORAGE_TIMEOUT", "60"))
    patience = retry.Retry(_is_passing, initial=0.1, maximum=timeout / 4, timeout=5 * timeout)
    try:
        result: T = patience(attempt)(retry=None, timeout=timeout)
    except exceptions.NotFound:
        raise Missing(f"{path} does not exist") from None
    except (exceptions.Unauthorized, GoogleAuthError) as error:
        raise StorageError(f"{path}: the credentials were not accepted. {_LOG_IN}") from error
    except exceptions.Forbidden as error:
        raise StorageError(
            f"{path}: access is denied. The account needs roles/storage.objectViewer on sources "
            "and roles/storage.objectAdmin on the output."
        ) from error
    except (exceptions.GoogleAPIError, InvalidResponse, requests.RequestException) as error:
        cause = str(getattr(error, "cause", None) or error)[:300]
        raise StorageError(
            f"{path}: Cloud Storage kept failing ({cause}). Run the same command again to resume."
        ) from error
    return result
