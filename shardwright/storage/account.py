"""Who asks a bucket, and the launcher's other settings that its workers must share."""

import os

BILLING_PROJECT = "SHARDWRIGHT_BILLING_PROJECT"
REQUESTER_PAYS = "SHARDWRIGHT_S3_REQUESTER_PAYS"
# Credentials are never among these.
_CARRIED = (
    BILLING_PROJECT, REQUESTER_PAYS, "SHARDWRIGHT_DECODE_TIMEOUT", "SHARDWRIGHT_HOST_CONNECTIONS",
    "SHARDWRIGHT_STORAGE_TIMEOUT", "SHARDWRIGHT_URL_TIMEOUT", "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION",
)  # fmt: skip

impersonate = ""
"""Beam's `--impersonate_service_account`, so that the launcher has one identity."""


def carried_variables() -> dict[str, str]:
    """Returns the environment variables that workers need as the launcher has them."""
    return {name: os.environ[name] for name in _CARRIED if os.environ.get(name)}
