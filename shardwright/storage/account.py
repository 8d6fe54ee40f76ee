"""Who asks a bucket, and the launcher's other settings that its workers must share."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

BILLING_PROJECT = "SHARDWRIGHT_BILLING_PROJECT"
REQUESTER_PAYS = "SHARDWRIGHT_S3_REQUESTER_PAYS"
# Credentials are never among these.
_CARRIED = (
    BILLING_PROJECT, REQUESTER_PAYS, "SHARDWRIGHT_DECODE_TIMEOUT", "SHARDWRIGHT_HOST_CONNECTIONS",
    "SHARDWRIGHT_STORAGE_TIMEOUT", "SHARDWRIGHT_URL_TIMEOUT", "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION",
)  # fmt: skip

_PROCESS = os.urandom(8).hex()

impersonate = ""
"""Beam's `--impersonate_service_account`, so that the launcher has one identity."""


def _current() -> dict[str, str]:
    return {name: os.environ[name] for name in _CARRIED if os.environ.get(name)}


@dataclass(frozen=True)
class Environment:
    """Carries the launcher's settings inside a job, and sets them where that is unpickled."""

    variables: dict[str, str] = field(default_factory=_current)
    launcher: str = field(default_factory=lambda: _PROCESS)

    def __reduce__(self) -> tuple[Callable[..., "Environment"], tuple[object, ...]]:
        return _arrive, (self.variables, self.launcher)


def _arrive(variables: dict[str, str], launcher: str) -> Environment:
    if launcher != _PROCESS:
        os.environ.update(variables)
    return Environment(variables, launcher)
