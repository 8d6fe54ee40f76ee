"""Servers on loopback: the storage emulator, a faulty proxy for it, and a base for mocks."""

import http.client
import json
import re
import socket
import socketserver
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import requests
from gcp_storage_emulator.server import create_server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Emulator:
    def __init__(self):
        socketserver.TCPServer.request_queue_size = 256  # Its default drops concurrent clients.
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._server = create_server("127.0.0.1", port, in_memory=True)
        self._server.start()

    def empty(self, keep_buckets=True):
        """It saves a list of all objects at each write, and so gets slower as they add up."""
        self._server.wipe(keep_buckets)

    def close(self):
        self._server.stop()


class Mock:
    """Calls `answer(request)` for every request. It returns (status, headers, body) or None."""

    def __init__(self, tls=None):
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def respond(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if answer := outer.answer(self):
                    status, headers, body = answer
                    self.send_response(status)
                    for name, value in ({"Content-Length": len(body)} | headers).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body * (self.command != "HEAD"))

            do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(256)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.handle_error = lambda *_: None
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, request):
        return 404, {}, b""

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def as_json(value, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


class Proxy(Mock):
    """`fault(method, path)` names what goes wrong with a request, or gives None."""

    def __init__(self, upstream, fault=lambda method, path: None, delay=0.0, page_size=None):
        self.upstream, self.fault, self.delay, self.page_size = upstream, fault, delay, page_size
        self.injected, self._in_turn, self._sessions = [], threading.Lock(), {}
        super().__init__()

    def answer(self, request):
        time.sleep(self.delay)
        fault = self.fault(request.command, request.path)
        self.injected += [fault] * bool(fault)
        if isinstance(fault, tuple):
            return fault
        if isinstance(fault, int):
            return as_json({"error": {"code": fault, "message": "injected"}}, fault)
        if fault in ("reset", "stall"):
            time.sleep(1.5 * (fault == "stall"))
            request.connection.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            request.connection.close()
            request.close_connection = True
            return None
        with self._in_turn:
            status, headers, body = self._precondition(request) or self._forward(request)
            if (
                "uploadType=resumable" in request.path
                and request.command == "POST"
                and status == 200
            ):
                self._sessions[urlsplit(headers["Location"]).query] = self._target(request)
        if fault == "lost":
            request.close_connection = True
            return None
        if fault == "short":
            request.close_connection = True
            return status, headers | {"Content-Length": len(body)}, body[: len(body) // 2]
        if fault == "corrupt" and body:
            middle = len(body) // 2
            body = body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]
        if (
            self.page_size
            and status == 200
            and urlsplit(request.path).path.endswith("/o")
            and request.command == "GET"
        ):
            return as_json(self._page(json.loads(body), parse_qs(urlsplit(request.path).query)))
        return status, headers, body

    def _target(self, request):
        """The URL of the object that a request writes, and the generation that it expects."""
        url = urlsplit(request.path)
        query = parse_qs(url.query)
        if request.command == "PUT":
            return self._sessions.get(url.query, (None, None))
        if "ifGenerationMatch" not in query:
            return None, None
        path = "/storage/v1/b/" + url.path.rpartition("/b/")[2]
        if path.endswith("/o"):
            name = query.get("name") or re.findall(
                r'"name": "(.*?)"', request.body.decode("latin-1")
            )
            path += "/" + quote(name[0], safe="")
        return self.upstream + path, query["ifGenerationMatch"][0]

    def _precondition(self, request):
        """The emulator ignores ifGenerationMatch, so it is enforced here."""
        url, expected = self._target(request)
        if url is None:
            return None
        generation = requests.get(url, timeout=30)
        generation = generation.json()["generation"] if generation.ok else "0"
        if generation == expected or (generation == "0" and request.command == "DELETE"):
            return None
        return as_json({"error": {"code": 412, "message": "conditionNotMet"}}, 412)

    def _forward(self, request):
        connection = http.client.HTTPConnection(urlsplit(self.upstream).netloc)
        connection.request(request.command, request.path, request.body, dict(request.headers))
        response = connection.getresponse()
        dropped = (
            "connection",
            "server",
            "date",
            *["content-length"] * (request.command != "HEAD"),
        )
        headers = {
            k: v.replace(self.upstream, self.url)
            for k, v in response.getheaders()
            if k.lower() not in dropped
        }
        body = response.read()
        connection.close()
        return response.status, headers, body

    def _page(self, listing, query):
        after = query.get("pageToken", [""])[0]
        names = sorted([*(item["name"] for item in listing["items"]), *listing["prefixes"]])
        rest = [name for name in names if name > after]
        page = rest[: self.page_size]
        return {
            "items": [item for item in listing["items"] if item["name"] in page],
            "prefixes": [prefix for prefix in listing["prefixes"] if prefix in page],
            **({"nextPageToken": page[-1]} if len(rest) > len(page) else {}),
        }
