"""Which addresses a manifest may send a worker to, and what of a URL may be shown."""

import hashlib
import ipaddress
import re

from shardwright import storage

# `is_global` lets these through: Azure's host service, and the IETF's own assignments.
_ALSO_PRIVATE = [
    ipaddress.ip_network(one) for one in ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24")
]
_NAT64, _UNICAST = ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("2000::/3")
# These change when a link is signed anew, and are dropped.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|.*(signature|token|credential|hmac)|.*access_?(key_?)?id|key-pair-id|expires?"
    r"|policy|sig|s[etpvr]|spr|sk[a-z]{1,3}|jwt|o[eh]",
    re.IGNORECASE,
)
# These may be a secret or the image's own name, so a digest stands for them.
_DOUBTFUL = re.compile(
    r"(.*[_-]|api)?(key|secret|pass(word|wd)?|pwd|auth|code|session|s)", re.IGNORECASE
)


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        if inner := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(inner))
        return ip in _UNICAST and ip.is_global and not ip.teredo
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _ALSO_PRIVATE)


def shown(path: str) -> str:
    """Without its password and signature, for a row's id and path and for anything stored."""
    scheme, found, _ = path.partition("://")
    if not found or scheme in storage.STORES:
        return path
    start, mark, query = re.sub(r"^(\w+://)[^/?#]*@", r"\1", path).partition("?")
    kept = []
    for part in query.split("&"):
        name, _, value = part.partition("=")
        digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:12]
        if not _SIGNING.fullmatch(name):
            kept.append(f"{name}=~{digest}" if value and _DOUBTFUL.fullmatch(name) else part)
    return start + mark * bool(kept) + "&".join(kept)
