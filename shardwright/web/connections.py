"""Connections that go only to addresses that were checked, are reused, and keep a deadline."""

import collections
import contextlib
import errno
import functools
import http.client
import io
import os
import socket
import ssl
import threading
import time
from typing import Any, NamedTuple

import certifi

from shardwright.errors import Reject, Unavailable
from shardwright.web.addresses import is_public

_SWITCHING_PROTOCOLS = 101
_IDLE_KEPT, _NAMES_KEPT = 128, 50_000
_SECONDS_KNOWN, _SECONDS_UNKNOWN = 300.0, 5.0
_OUR_OWN_LIMITS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int


class _FinalAnswer(http.client.HTTPResponse):
    def begin(self) -> None:
        """Reads past interim answers such as 103 Early Hints, of which Python knows only 100."""
        super().begin()
        while self.status < http.HTTPStatus.OK and self.status != _SWITCHING_PROTOCOLS:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class Connection(http.client.HTTPConnection):
    response_class = _FinalAnswer

    def __init__(self, origin: Origin, wire: socket.socket, is_public: bool) -> None:
        super().__init__(origin.host, origin.port)
        self.default_port = 443 if origin.scheme == "https" else 80
        self.origin, self.wire, self.is_public = origin, wire, is_public
        self.deadline, self.was_used, self.auto_open = 0.0, False, False
        self.sock = _Timed(self)
        self.has_unread_bytes = False

    def is_silent(self) -> bool:
        """True if nothing has arrived since the last answer. It would pass for the next one."""
        self.wire.setblocking(False)
        try:
            self.wire.recv(1)
        except (BlockingIOError, ssl.SSLWantReadError):
            return True
        except OSError:
            pass
        return False


class _AnswerReader(io.BufferedReader):
    """Notes on the connection whether its buffer held more than the answer."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(_Timed(connection), 1 << 16)
        self._connection = connection

    def close(self) -> None:
        if not self.closed and self.tell() < self.raw.tell():
            self._connection.has_unread_bytes = True
        super().close()


class _Timed(io.RawIOBase):
    """Stands for the socket, whose own timeout starts anew with every byte that drips in."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._received = connection, 0

    def _wire(self) -> socket.socket:
        self._connection.wire.settimeout(_left(self._connection.deadline))
        return self._connection.wire

    def sendall(self, data: bytes) -> None:
        self._wire().sendall(data)

    def makefile(self, _mode: str) -> io.BufferedReader:
        return _AnswerReader(self._connection)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        count = self._wire().recv_into(buffer)
        self._received += count
        return count

    def tell(self) -> int:
        return self._received


class Pool:
    def __init__(self) -> None:
        self._lock, self._idle = threading.Lock(), collections.deque[Connection]()
        self._names: dict[str, tuple[float, list[str]]] = {}
        self._lookups: dict[str, threading.Lock] = {}

    def take(self, origin: Origin, deadline: float, allow_private: bool) -> Connection:
        with self._lock:
            usable = (c for c in reversed(self._idle) if c.origin == origin)
            if found := next((c for c in usable if allow_private or c.is_public), None):
                self._idle.remove(found)
        if found and not found.is_silent():
            found.wire.close()
            found = None
        found = found or self._connect(origin, deadline, allow_private)
        found.deadline = deadline
        return found

    def keep(self, connection: Connection) -> None:
        connection.was_used = True
        with self._lock:
            self._idle.append(connection)
            if len(self._idle) > _IDLE_KEPT:
                self._idle.popleft().wire.close()

    def _connect(self, origin: Origin, deadline: float, allow_private: bool) -> Connection:
        addresses = self._resolve(origin.host)
        public = all(map(is_public, addresses))
        if not (public or allow_private):
            detail = (
                f"{origin.host} is not a public address. If you trust it, pass "
                "--allow-private-hosts."
            )
            raise Reject("private_address", detail)
        for left, address in zip(range(len(addresses), 0, -1), addresses, strict=True):
            try:
                wire = socket.create_connection(
                    (address, origin.port), _left(deadline) / min(left, 4)
                )
                break
            except OSError as error:
                if error.errno in _OUR_OWN_LIMITS:
                    raise Unavailable(
                        f"This machine could not open a connection ({error})."
                    ) from error
                if left == 1:
                    raise
        with contextlib.ExitStack() as undo:
            undo.callback(wire.close)
            wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if origin.scheme == "https":
                wire.settimeout(_left(deadline))
                context = _tls(os.environ.get("SSL_CERT_FILE"))
                wire = context.wrap_socket(wire, server_hostname=origin.host.rstrip("."))
            undo.pop_all()
        return Connection(origin, wire, public)

    def _resolve(self, host: str) -> list[str]:
        with self._lock:
            if len(self._lookups) > _NAMES_KEPT:
                self._lookups.clear()
                self._names.clear()
            lookup = self._lookups.setdefault(host, threading.Lock())
        with lookup:
            until, addresses = self._names.get(host, (0.0, []))
            if time.monotonic() >= until:
                addresses = []
                with contextlib.suppress(socket.gaierror):
                    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
                    addresses = list(dict.fromkeys(str(one[4][0]) for one in found))
                seconds = _SECONDS_KNOWN if addresses else _SECONDS_UNKNOWN
                self._names[host] = time.monotonic() + seconds, addresses
        if not addresses:
            raise socket.gaierror(f"{host} was not found")
        return addresses


@functools.cache
def pool(_pid: int) -> Pool:
    return Pool()


@functools.cache
def _tls(_file: str | None) -> ssl.SSLContext:
    """Returns the one TLS context, since making one takes longer than a download."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left
