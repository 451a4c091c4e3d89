"""Who may ask what. The program that asks may be a browser, sent by another site."""

from __future__ import annotations

import hmac
import socket
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import BasicAuth

from stream_pca.errors import OptionError
from stream_pca.service.web.schemas import RefusalError
from stream_pca_connectors.wording import quoted

TOKEN = "STREAM_PCA_TOKEN"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="stream-pca", charset="UTF-8"'}
"""So that a browser asks for the token, as the password."""


class Access(Enum):
    """Who needs no token."""

    ANYONE = 1
    LOCAL = 2
    NO_ONE = 3


class Guard:
    """`bound` is the address that is listened on, and `names` are what it may be called."""

    def __init__(self, bound: str, names: Collection[str], token: str) -> None:
        self._token = token.strip().encode(errors="surrogateescape")
        self._loopback = ip_address(bound).is_loopback
        self._names = {_name_of(name) or name for name in names}
        if not self._loopback:
            self._names.add(socket.gethostname().lower())
            if not self._token:
                raise OptionError(
                    f"other machines can reach {bound}, so set {TOKEN} to a secret that they must "
                    "send, or serve on 127.0.0.1"
                )

    def check(self, headers: Mapping[str, str], access: Access) -> None:
        host, origin = headers.get("Host", "localhost"), headers.get("Origin")
        # A site can point its own name at this machine, but not an address.
        if (local := _is_local(host)) is None and _name_of(host) not in self._names:
            raise RefusalError(403, f"the host {quoted(host)} is not among --http-name")
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            raise RefusalError(403, f"pages of {quoted(origin)} may not call this server")
        if access is Access.ANYONE or (access is Access.LOCAL and local and self._loopback):
            return
        if not self._token:
            raise RefusalError(403, f"this is off, since the server was started without {TOKEN}")
        if not hmac.compare_digest(_token_of(headers.get("Authorization", "")), self._token):
            raise RefusalError(401, f"send Authorization: Bearer, with {TOKEN}", _CHALLENGE)


def _name_of(host: str) -> str:
    """Without its port.

    >>> _name_of("Example.com.:80"), _name_of("[::1]:80"), _name_of("a@b")
    ('example.com', '::1', '')
    """
    with suppress(ValueError):
        if (url := urlsplit(f"//{host}")).netloc == host and url.username is None:
            return (url.hostname or "").removesuffix(".")
    return ""


@lru_cache(64)
def _is_local(host: str) -> bool | None:
    """None for a name, which could stand for any address."""
    with suppress(ValueError):
        return (name := _name_of(host)) == "localhost" or ip_address(name).is_loopback
    return None


def _token_of(authorization: str) -> bytes:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        try:
            token = BasicAuth.decode(authorization, "utf-8").password
        except ValueError:
            token = ""
    return token.strip().encode(errors="surrogateescape")
