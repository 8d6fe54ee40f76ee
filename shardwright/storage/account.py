"""Who asks Cloud Storage, and who pays for it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

BILLING_PROJECT = "SHARDWRIGHT_BILLING_PROJECT"

impersonate = ""
"""Beam's `--impersonate_service_account`, so that the launcher has one identity."""


@dataclass(frozen=True)
class Billing:
    """Carries the launcher's billing project inside a job, and sets it where that is unpickled."""

    project: str = field(default_factory=lambda: os.environ.get(BILLING_PROJECT, ""))

    def __reduce__(self) -> tuple[Callable[[str], "Billing"], tuple[str]]:
        return _arrive, (self.project,)


def _arrive(project: str) -> Billing:
    if project:
        os.environ[BILLING_PROJECT] = project
    return Billing(project)
