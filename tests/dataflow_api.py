"""A mock of Dataflow's API. Like the real one, it speaks gRPC over TLS.

Beam uses gRPC only for an endpoint that is not localhost and has no port. So the mock is named
dataflow.test, and gRPC reaches it through a tunnel on loopback, without looking that name up.
"""

import contextlib
import json
import os
import socket
import socketserver
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait

from helpers import certificate

HOST = "dataflow.test"
_CODES = {
    400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND",
    409: "ALREADY_EXISTS", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE",
}  # fmt: skip
_CERTIFICATE, _KEY = certificate(HOST)
_roots = tempfile.NamedTemporaryFile()  # noqa: SIM115
_roots.write(_CERTIFICATE)
_roots.flush()


class _Tunnel(socketserver.BaseRequestHandler):
    """Leads every CONNECT to the newest mock."""

    port = None

    def handle(self):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := self.request.recv(1)):
            head += byte
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.port)) as mock,
        ):
            self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            threading.Thread(target=_pump, args=(mock, self.request), daemon=True).start()
            _pump(self.request, mock)


def _pump(source, target):
    with contextlib.suppress(OSError):
        while block := source.recv(1 << 16):
            target.sendall(block)
        target.shutdown(socket.SHUT_RDWR)


def route_grpc_to_the_mock():
    """It is called once, before gRPC first reads its settings."""
    socketserver.ThreadingTCPServer.daemon_threads = True
    tunnel = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel)
    threading.Thread(target=tunnel.serve_forever, daemon=True).start()
    os.environ["grpc_proxy"] = f"http://127.0.0.1:{tunnel.server_address[1]}"  # noqa: SIM112
    os.environ["no_grpc_proxy"] = "localhost,127.0.0.1"  # noqa: SIM112
    os.environ |= {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": _roots.name, "GRPC_VERBOSITY": "NONE"}


class Dataflow:
    """Accepts jobs. `execute(job)` stands for the service, and returns an error's text or None.

    A job runs until `held` is cleared. `fault(method, job)` may give a status and a reason.
    """

    def __init__(self, execute):
        import grpc
        from google.cloud import dataflow_v1beta3 as api

        self.execute, self.jobs, self.places, self._runs, self._api = execute, [], [], [], api
        self.held, self.warnings, self.fault = False, [], lambda method, job: None
        self._threads = ThreadPoolExecutor(8)
        self._server = grpc.server(self._threads, options=[("grpc.max_receive_message_length", -1)])
        services = {
            "JobsV1Beta3": {"CreateJob": self._create, "GetJob": self._get, "ListJobs": self._list},
            "MessagesV1Beta3": {"ListJobMessages": self._messages},
        }
        for service, methods in services.items():
            handlers = {
                name: grpc.unary_unary_rpc_method_handler(self._served(name, method))
                for name, method in methods.items()
            }
            name = f"google.dataflow.v1beta3.{service}"
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(name, handlers)]
            )
        secure = grpc.ssl_server_credentials([(_KEY, _CERTIFICATE)])
        _Tunnel.port = self._server.add_secure_port("127.0.0.1:0", secure)
        self._server.start()

    def close(self):
        self._server.stop(None).wait()

    def _served(self, name, method):
        import grpc

        def serve(data, context):
            request = getattr(self._api, f"{name}Request").deserialize(data)
            answer = self.fault(name, getattr(request, "job_id", "")) or method(request)
            if isinstance(answer, tuple):
                context.abort(grpc.StatusCode[_CODES[answer[0]]], answer[1])
            return type(answer).serialize(answer)

        return serve

    def _last(self, state):
        name = json.loads(self.jobs[-1])["name"]
        return self._api.Job(
            id=f"job-{len(self.jobs)}", name=name, current_state=f"JOB_STATE_{state}"
        )

    def _create(self, request):
        if request.job.name in [job.name for job in self._list(request).jobs]:
            return 409, "already active"
        self.jobs.append(self._api.Job.to_json(request.job, use_integers_for_enums=False))
        self.places.append((request.project_id, request.location))
        self._runs.append(self._threads.submit(self.execute, json.loads(self.jobs[-1])))
        return self._last("RUNNING")

    def _list(self, _request):
        return self._api.ListJobsResponse(
            jobs=[self._last("RUNNING")] if self.jobs and self.held else []
        )

    def _get(self, _request):
        if self.held or not wait(self._runs[-1:], 1).done:
            return self._last("RUNNING")
        return self._last("FAILED" if self._error() else "DONE")

    def _error(self):
        run = self._runs[-1]
        return run.done() and (repr(run.exception()) if run.exception() else run.result())

    def _messages(self, _request):
        said = [("WARNING", text) for text in self.warnings]
        said += [("ERROR", self._error())] if self._error() else []
        messages = [
            {
                "message_text": text,
                "message_importance": f"JOB_MESSAGE_{level}",
                "time": {"seconds": 1},
            }
            for level, text in said
        ]
        return self._api.ListJobMessagesResponse(job_messages=messages)
