"""Tells which picture a URL names, and what of the URL may be shown or stored.

These are different questions. `identity` answers the first, and may hold secrets, so only digests
of it are stored. `shown` answers the second.
"""

import collections
import hashlib
import re
import urllib.parse
from collections.abc import Iterable
from typing import NamedTuple

from shardwright import storage


class _Scheme(NamedTuple):
    """The parameters, in lower case, with which one service signs its links."""

    required: str
    optional: str = ""


_SIGNING_SCHEMES = (
    _Scheme(  # S3 and the servers that speak its protocol, version 4.
        "x-amz-algorithm x-amz-credential x-amz-date x-amz-expires x-amz-signedheaders "
        "x-amz-signature",
        "x-amz-security-token x-amz-content-sha256",
    ),
    _Scheme("awsaccesskeyid expires signature", "x-amz-security-token"),  # S3, version 2.
    _Scheme(  # Cloud Storage, version 4.
        "x-goog-algorithm x-goog-credential x-goog-date x-goog-expires x-goog-signedheaders "
        "x-goog-signature"
    ),
    _Scheme("googleaccessid expires signature"),  # Cloud Storage, version 2.
    _Scheme("key-pair-id signature expires", "policy"),  # CloudFront, with a canned policy.
    _Scheme("key-pair-id signature policy"),  # CloudFront, with a custom policy.
    _Scheme("keyname expires signature", "urlprefix"),  # Cloud CDN.
    _Scheme(  # Azure, for one service.
        "sv sr sig", "sp st se sip spr si ses sdd skoid sktid skt ske sks skv saoid suoid scid"
    ),
    _Scheme("sv ss srt sp se sig", "st sip spr ses"),  # Azure, for an account.
)

_SECRET_NAME = re.compile(
    r"key|secret|pass|pwd|token|sig(nature)?$|credential|hmac|jwt|session|cookie|reservation|bearer"
    r"|auth(?!ors?($|[\W_]))|code$|policy|access_?id|(^|[\W_])(s|sid|pw|otp|pin)$|sessid",
    re.IGNORECASE,
)
# A value this long may be a secret under any name, unless it is a number or a file's name.
_LONG_VALUE = 16
_PLAIN_VALUE = re.compile(r"\d{1,20}|[^?=@]*\.[a-zA-Z][a-zA-Z0-9]{1,3}")
_DIGEST = re.compile(r"~[0-9a-f]{12,16}")
# These come with a secret, and change when it is renewed.
_COMPANION_NAME = re.compile(
    r"x-(amz|goog)-.*|exp(ires?|iry|iration)?|ts|timestamp|nonce|o[eh]|s[etpvr]|spr"
    r"|sk(oid|tid|[etsv])",
    re.IGNORECASE,
)
_NAMES_A_FILE = re.compile(r".*/.*\.(jpe?g|png|webp|gif|bmp|tiff?|avif|heic|dcm|npy)", re.I)
_LOGIN = re.compile(r"[^/?#]*@")
# People paste passwords that hold a slash, a ? or a # without escaping them. What stands before
# such a character is no full host's name, and what follows the @ is one, with a path.
_FULL_HOST = r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[0-9a-fA-F:.]+\])(?::\d+)?"
_STARTS_WITH_A_HOST = re.compile(rf"(?:[^/?#]*@)?{_FULL_HOST}(?:[/?#]|$)")
_UNESCAPED_LOGIN = re.compile(r"[^/?#:]*:(?!\d+/).*@|" + rf"[^/?#:]*:.*@(?={_FULL_HOST}/)")


class _Parts(NamedTuple):
    scheme: str
    """The scheme with its `://`. A cell that is relative to a URL has none."""
    login: str
    path: str
    """The host and the path."""
    parameters: list[str]
    """Each with the `?`, `&`, `;` or `#` before it. A complete signature is left out."""

    def joined(self) -> str:
        login = f"{self.login}@" if self.login else ""
        query = "".join(self.parameters)
        if "?" not in query:  # The first parameter was left out, so the next starts the query.
            query = query.replace("&", "?", 1)
        return f"{self.scheme}{login}{self.path}{query}"


def is_address(text: str) -> bool:
    """True for a URL that is not a bucket's, and for a cell that brings a query to one."""
    scheme, found, _ = text.partition("://")
    return scheme not in storage.STORES if found else "?" in text and "=" in text


def identity(text: str) -> str:
    """Returns the URL without its signature, so that it stays the same when it is signed anew."""
    return _parse(text).joined() if is_address(text) else text


def seed_of(text: str) -> str:
    """Returns the part of a name that decides its row's place in the shuffle, and its split.

    A renewed token must not move a picture. But where the path names no file, the token may be
    all that tells the rows apart.
    """
    if not is_address(text):
        return text
    parts = _parse(text)
    if _NAMES_A_FILE.fullmatch(f"/{parts.path}"):
        return without_credentials(text)
    return parts._replace(login="").joined()


def shown(text: str) -> str:
    """Returns the `identity` with a digest in place of each part that may be a secret."""
    if not is_address(text):
        return text
    parts = _parse(text)
    login = parts.login and _digest(parts.login)
    return parts._replace(login=login, parameters=[*map(_masked, parts.parameters)]).joined()


def without_credentials(text: str) -> str:
    """Returns what stays of a URL when its password or token is renewed.

    Several pictures may share it, so it never decides which picture a row gets.
    """
    if not is_address(text):
        return text
    parts = _parse(text)
    kept = [
        one
        for one in parts.parameters
        if not (_SECRET_NAME.search(_name(one)) or _COMPANION_NAME.fullmatch(_name(one)))
    ]
    return parts._replace(login="", parameters=kept).joined()


def sole_links(names: Iterable[str]) -> dict[str, str]:
    """Returns each URL `without_credentials`, for those that it still tells from the others."""
    stable = {name: without_credentials(name) for name in names if is_address(name)}
    uses = collections.Counter(stable.values())
    return {name: own for name, own in stable.items() if uses[own] == 1}


def is_masked(text: str) -> bool:
    """True where `shown` has put a digest in place of a part."""
    return is_address(text) and bool(_DIGEST.search(text))


def _parse(text: str) -> _Parts:
    scheme = found[0] if (found := re.match(r"\w+://", text)) else ""
    rest = text.removeprefix(scheme)
    login = _login_in(rest) if scheme else ""
    path, *parameters = re.split(r"(?=[?#]|;[\w.-]+=)", rest.removeprefix(login))
    parameters = [one for part in parameters for one in re.split(r"(?=&)", part)]
    signing = _signing_names({_name(one).lower() for one in parameters if one[0] in "?&"})
    kept = [one for one in parameters if _name(one).lower() not in signing]
    return _Parts(scheme, login.removesuffix("@"), path, kept)


def _login_in(rest: str) -> str:
    if "@" not in rest:
        return ""
    unescaped = None if _STARTS_WITH_A_HOST.match(rest) else _UNESCAPED_LOGIN.match(rest)
    found = unescaped or _LOGIN.match(rest)
    return found[0] if found else ""


def _signing_names(names: set[str]) -> set[str]:
    for required, optional in _SIGNING_SCHEMES if len(names) > 2 else ():
        if names.issuperset(required.split()):
            return {*required.split(), *optional.split()}
    return set()


def _name(parameter: str) -> str:
    return parameter[1:].partition("=")[0]


def _masked(parameter: str) -> str:
    start, equals, value = parameter.partition("=")
    if not equals:
        start, value = parameter[0], parameter[1:]
    plain = urllib.parse.unquote(value)
    is_named_so = bool(equals and value and _SECRET_NAME.search(_name(parameter)))
    looks_so = len(plain) >= _LONG_VALUE and not _PLAIN_VALUE.fullmatch(plain)
    return f"{start}{equals}{_digest(value)}" if is_named_so or looks_so else parameter


def _digest(secret: str) -> str:
    if _DIGEST.fullmatch(secret):  # An id that was shown before stays as it is.
        return secret
    return "~" + hashlib.sha256(secret.encode(errors="backslashreplace")).hexdigest()[:16]
