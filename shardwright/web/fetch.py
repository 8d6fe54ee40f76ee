"""One download. A failure rejects its row, with a reason that says whether it may pass."""

import base64
import contextlib
import datetime
import email.utils
import functools
import gzip
import http.client
import importlib.metadata
import itertools
import os
import random
import re
import socket
import ssl
import tempfile
import time
import urllib.parse
import zlib
from typing import IO

import urllib3.exceptions
import urllib3.util

from shardwright.errors import Reject
from shardwright.runtime import environment
from shardwright.storage.base import disk_errors
from shardwright.web import connections, hosts
from shardwright.web.connections import Connection, Origin

TRANSIENT = ("timeout", "server_error", "rate_limited", "dns_failure", "connection_failed")
RETRIED = (*TRANSIENT, "private_address")
"""The last is permanent, but an option lifts it."""
REASONS = (
    *RETRIED, "not_found", "forbidden", "http_error", "opted_out", "bad_url", "bad_certificate",
    "too_many_redirects",
)  # fmt: skip
"""All that only a download can give."""
ETAG = "web"
THE_NETWORK = (
    "The network is the likely cause: check the connection, DNS and any firewall. No proxy is used."
)

_ATTEMPTS, _REDIRECTS = 3, 8
_FIRST_PAUSE = 0.2
_OPT_OUTS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_TAKE_A_VALUE = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")
_AGAIN = "A rerun asks again."
_DELIVERED = (200, 203)  # A proxy that has changed the headers answers 203.
# urllib3 would take one stray percent sign to mean that none of them starts an escape.
_STRAY_PERCENT = re.compile(r"%(?![0-9a-fA-F]{2})")


class NotAsked(Reject):
    """The row's host has been given up."""


class _Transient(Exception):
    def __init__(
        self, reason: str, detail: str, wait: float = 0.0, *, answered: bool = True
    ) -> None:
        self.reason, self.detail, self.wait, self.answered = reason, detail, wait, answered


def download(url: str, limit: int, *, allow_private: bool) -> bytes:
    seconds, host = environment.number("SHARDWRIGHT_URL_TIMEOUT", 30), hosts.of(url)
    if reason := host.given_up():
        raise NotAsked(reason, f"It was not requested, because its host kept failing. {_AGAIN}")
    host.wait()
    deadline = time.monotonic() + seconds
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            data = _follow(url, limit, deadline, allow_private)
        except _Transient as fault:
            pause = max(fault.wait, _FIRST_PAUSE * random.uniform(1, 2) * 2 ** (attempt - 1))
            in_time = time.monotonic() + pause < deadline
            if fault.reason == "rate_limited" or fault.wait:
                host.slow_down(pause if in_time else 0)
            if attempt == _ATTEMPTS or not in_time:
                refuses = not fault.answered or (bool(fault.wait) and not in_time)
                host.note(fault.reason if refuses else None)
                raise Reject(fault.reason, f"{fault.detail}. {_AGAIN}") from None
            time.sleep(pause)
        except Reject:
            host.note(None)
            raise
        else:
            break
    host.note(None, succeeded=True)
    return data


def opts_out(headers: list[str]) -> bool:
    """True if the `X-Robots-Tag` headers forbid our use.

    A crawler's name limits the rules that follow it to that crawler.
    """
    for header in headers:
        ours = True
        for part in header.lower().split(","):
            name, colon, rule = (text.strip() for text in part.partition(":"))
            if colon and name not in _TAKE_A_VALUE and " " not in name:
                ours, name = name in ("shardwright", "*"), rule
            if ours and not _OPT_OUTS.isdisjoint(name.split()):
                return True
    return False


def _follow(url: str, limit: int, deadline: float, allow_private: bool) -> bytes:
    for _ in range(1 + _REDIRECTS):
        found = _get(url, limit, deadline, allow_private)
        if isinstance(found, bytes):
            return found
        try:
            url = urllib.parse.urljoin(url, found)  # A password stays only on the same host.
        except ValueError:
            raise Reject("bad_url", "It redirects to an invalid address.") from None
    raise Reject("too_many_redirects", f"It redirects over {_REDIRECTS} times. Replace the link.")


def _get(url: str, limit: int, deadline: float, allow_private: bool) -> bytes | str:
    """The content, or the address that it has moved to."""
    origin, target, headers = _parsed(url)
    pool = connections.pool(os.getpid())
    while True:
        connection, answer, reusable = None, None, False
        try:
            connection = pool.take(origin, deadline, allow_private)
            connection.request("GET", target, headers=headers)
            answer = connection.getresponse()
            try:
                found = _content(answer, limit)
            except (Reject, _Transient):
                reusable = _is_drained(answer, connection)
                raise
            reusable = _is_drained(answer, connection)
            return found
        except (OSError, EOFError, http.client.HTTPException, zlib.error) as error:
            # A server may close a connection that waits, which is no failure.
            if (
                answer
                or isinstance(error, TimeoutError)
                or not (connection and connection.was_used)
            ):
                raise _explained(error, answered=answer is not None) from None
        except UnicodeError:
            raise Reject("bad_url", "Its host's name is not valid. Correct it.") from None
        finally:
            if connection and reusable:
                pool.keep(connection)
            elif connection:
                connection.wire.close()


def _parsed(url: str) -> tuple[Origin, str, dict[str, str]]:
    try:
        parts = urllib3.util.parse_url(_STRAY_PERCENT.sub("%25", url))
    except (urllib3.exceptions.LocationParseError, UnicodeError):
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host or " " in parts.host:
        raise Reject(
            "bad_url",
            "It is not an http or https address, or redirects to one that is not. Correct it.",
        )
    port = parts.port or (443 if parts.scheme == "https" else 80)
    headers = {"User-Agent": _user_agent(), "Accept": "*/*"}
    if parts.auth:
        login = urllib.parse.unquote_to_bytes(parts.auth if ":" in parts.auth else f"{parts.auth}:")
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return Origin(parts.scheme, parts.host.strip("[]"), port), parts.request_uri, headers


def _content(answer: http.client.HTTPResponse, limit: int) -> bytes | str:
    status, answered = answer.status, f"The server answered {answer.status}"
    if status in (301, 302, 303, 307, 308) and (moved := answer.getheader("Location")):
        return urllib.parse.quote(moved, "%/:=&?~#+!$,;'@()*[]", "latin-1")
    if status in (408, 429) or status >= 500:
        reason = {408: "timeout", 429: "rate_limited"}.get(status, "server_error")
        raise _Transient(reason, answered, _retry_after(answer.getheader("Retry-After", "")))
    if status not in _DELIVERED:
        reasons = {404: "not_found", 410: "not_found", 401: "forbidden", 403: "forbidden"}
        raise Reject(reasons.get(status, "http_error"), f"{answered}. Replace or remove the link.")
    if opts_out(answer.headers.get_all("X-Robots-Tag", [])):
        raise Reject("opted_out", "Its X-Robots-Tag header opts out of such use. Remove the link.")
    too_large = Reject(
        "too_large", f"It is over {limit >> 20:,} MB. Raise that with --max-file-mb."
    )
    if (answer.length or 0) > limit:
        raise too_large
    with tempfile.SpooledTemporaryFile(1 << 20) as body:
        while block := answer.read(1 << 16):
            if body.tell() + len(block) > limit:
                raise too_large
            with disk_errors(tempfile.gettempdir()):
                body.write(block)
        if answer.length:
            raise http.client.IncompleteRead(b"")
        body.seek(0)
        data = _decoded(body, answer.getheader("Content-Encoding", ""), limit + 1)
    if len(data) > limit:
        raise too_large
    return data


def _decoded(body: IO[bytes], coding: str, most: int) -> bytes:
    """Returns at most `most` bytes of the content. One that is cut short raises `EOFError`."""
    if coding.strip().lower() not in ("gzip", "x-gzip", "deflate"):
        return body.read()
    start = body.read(2)
    body.seek(0)
    if start == b"\x1f\x8b":
        with gzip.open(body) as unpacked:
            blocks = iter(functools.partial(unpacked.read, 1 << 20), b"")
            return b"".join(itertools.islice(blocks, 1 + (most >> 20)))[:most]
    # Some servers leave zlib's header out of what they call deflate.
    has_header = len(start) == 2 and start[0] & 0x0F == 8 and int.from_bytes(start) % 31 == 0
    inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    data = inflater.decompress(body.read(), most)
    if len(data) < most and not inflater.eof:
        raise EOFError
    return data


def _is_drained(answer: http.client.HTTPResponse, connection: Connection) -> bool:
    """True if all that the server sent belonged to this answer, and was read."""
    if answer.status < 200 or answer.will_close:
        return False
    if answer.status not in _DELIVERED:  # A short page of excuses is not worth a new connection.
        connection.deadline = min(connection.deadline, time.monotonic() + 0.2)
        try:
            answer.read(1 << 16)
        except (OSError, http.client.HTTPException):
            return False
    return answer.isclosed() and not (answer.length or connection.has_unread_bytes)


def _retry_after(header: str) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if header.strip().isdecimal():
            return float(header)
        date = email.utils.parsedate_to_datetime(header)
        # HTTP's dates are in GMT, also in the old form that does not say so.
        return max(0.0, date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time())
    return 0.0


def _explained(error: Exception, *, answered: bool) -> Exception:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Reject("bad_certificate", f"Its certificate was refused ({error.verify_message}).")
    if isinstance(error, TimeoutError):
        detail = "It did not arrive within the time limit, which SHARDWRIGHT_URL_TIMEOUT sets"
        return _Transient("timeout", detail, answered=answered)
    if isinstance(error, socket.gaierror):
        return _Transient("dns_failure", str(error), answered=False)
    cause = getattr(error, "strerror", None) or type(error).__name__
    return _Transient("connection_failed", f"The connection failed ({cause})", answered=answered)


@functools.cache
def _user_agent() -> str:
    return f"shardwright/{importlib.metadata.version('shardwright')} (image dataset converter)"
