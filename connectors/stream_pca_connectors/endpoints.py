"""Hosts as users name them, and the small JSON services there: a registry, a token endpoint."""

from __future__ import annotations

import base64
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stream_pca_connectors.protocol import SourceError, UnavailableError

if TYPE_CHECKING:
    import ssl

TIMEOUT = 5
_IPV6 = r"\[[0-9A-Fa-f:]{2,39}(?:\.\d{1,3}){0,3}\]"
_SERVER = re.compile(rf"({_IPV6}|(?:[\w-]{{1,63}}\.)*[\w-]{{1,63}}\.?)(?::(\d{{1,5}}))?", re.ASCII)


def host_and_port(server: str) -> tuple[str, int | None] | None:
    """None if no socket would take it.

    >>> [*map(host_and_port, ["[::1]:80", "a.b", "a..b", "a:65536"])]
    [('[::1]', 80), ('a.b', None), None, None]
    """
    found = _SERVER.fullmatch(server)
    if not found or int(found[2] or 0) >= 2**16:
        return None
    return found[1], int(found[2]) if found[2] else None


def http_host(url: str) -> str | None:
    """None unless this is an HTTP URL with no account in it."""
    found = re.fullmatch(r"https?://([^/]*)(/[!-~]*)?", url)
    server = found and host_and_port(found[1])
    return server[0] if server else None


@dataclass(frozen=True)
class JsonService:
    title: str
    """What messages call it."""
    authority: str
    """The property that names the authorities to trust."""
    tls: ssl.SSLContext | None
    account: str | None = field(repr=False)
    """`user:password`, for basic authentication. A redirect is not given it."""
    accept: str = "application/json"

    def ask(self, url: str, form: bytes | None = None) -> tuple[int, Any]:
        """The status, and the body or None if that is not JSON. Or an `UnavailableError`."""
        import json
        from http.client import HTTPException
        from ssl import SSLCertVerificationError
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        request = Request(url, form, {"Accept": self.accept})
        if self.account:
            token = base64.b64encode(self.account.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            try:
                response = urlopen(request, timeout=TIMEOUT, context=self.tls)
            except HTTPError as refusal:
                response = refusal
            with response:
                status, body = response.status, response.read()
        except (OSError, HTTPException) as error:
            if isinstance(getattr(error, "reason", None), SSLCertVerificationError):
                raise SourceError(
                    f"{self.title} is not trusted ({error}); see {self.authority}"
                ) from None
            raise UnavailableError(f"cannot reach {self.title} ({error})") from None
        if status >= 500 or status in (408, 429):
            raise UnavailableError(f"{self.title} answers {status}")
        try:
            return status, json.loads(body)
        except (ValueError, RecursionError):
            return status, None
