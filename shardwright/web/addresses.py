"""Which addresses a manifest may send a worker to, and what of a URL may be shown."""

import ipaddress
import re

from shardwright import storage

# `is_global` lets these through: Azure's host service, and the IETF's own assignments.
_ALSO_PRIVATE = [
    ipaddress.ip_network(one) for one in ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24")
]
_NAT64, _UNICAST = ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("2000::/3")
_SECRET = re.compile(
    r"sig|token|key|cred|secret|pass|auth|expir|policy|hmac|session|^x-(amz|goog)-|^googleaccessid$"
    r"|^(s[etpvr]|sk\w+|spr|code|jwt|oh|oe)$",
    re.IGNORECASE,
)


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        if inner := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(inner))
        return ip in _UNICAST and ip.is_global and not ip.teredo
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _ALSO_PRIVATE)


def without_secrets(url: str) -> str:
    """For a row's id and path. It stays the same when the link is signed anew."""
    start, mark, query = re.sub(r"^(\w+://)[^/?#]*@", r"\1", url).partition("?")
    parts = query.split("&")
    kept = [part for part in parts if not _SECRET.search(part.partition("=")[0])]
    # What is left of a signed query may be secret too, unless it is short.
    kept = kept if kept == parts else [part for part in kept if len(part) < 48]
    return start + mark * bool(kept) + "&".join(kept)


def shown(path: str) -> str:
    return without_secrets(path) if storage.is_url(path) else path
