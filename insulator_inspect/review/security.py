"""Keeps other users of the computer, and other web pages, from reading or changing a report.

Every URL starts with the token of the running server. It is no cookie, because a browser sends a cookie to every port
of a host. Each start has a new token, because an open page sends its own to whichever process takes the port next.
"""

import hmac
import html
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_state_path
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SECRET_NAME = "review_secret"
TOKEN_LENGTH = 32  # hexadecimal digits
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Credentials:
    """What gives access to one run of the server.

    An open page holds ``renewal_key`` in memory and never sends it. After a restart it computes the new token from
    that key and the public ``nonce``, as ``token`` does, and so can save the text that it still has.
    """

    renewal_key: str
    port: int  # signed, so that a process on another port cannot relay a nonce to the page
    nonce: str = field(default_factory=secrets.token_hex)

    @property
    def token(self) -> str:
        """The first segment of every URL's path."""
        return hmac.digest(self.renewal_key.encode(), f"{self.port} {self.nonce}".encode(), "sha256").hex()[
            :TOKEN_LENGTH
        ]


def load_renewal_key(report_directory: Path) -> str:
    """Return this user's key for a report. It is derived from a secret file, which the first call creates."""
    path = user_state_path("insulator") / SECRET_NAME  # not in the cache, which users may share
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if not file.tell():
                file.write(secrets.token_bytes())
        secret = path.read_bytes()
    except OSError:  # without a writable home directory, an open page needs the new address after a restart
        secret = secrets.token_bytes()
    return hmac.digest(secret, os.fsencode(report_directory.resolve()), "sha256").hex()


@contextmanager
def create_redirect_file(url: str) -> Iterator[str]:
    """Yield the URI of a private page that leads to ``url``. Every user can read a browser's command line."""
    with TemporaryDirectory(prefix="insulator-review-") as directory:
        path, target = Path(directory, "open.html"), html.escape(url)
        path.write_text(f'<meta http-equiv="refresh" content="0; url={target}"><a href="{target}">Open the review</a>')
        yield path.as_uri()


class AccessMiddleware:
    """Rejects requests that lack the token or that another origin started, and adds restrictive response headers."""

    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        """Wrap ``app``. The Host header must have been checked already, since the origin is compared with it."""
        self.app, self._token, self._nonce = app, credentials.token.encode(), credentials.nonce

    def _find_rejection(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        own_origin = f"http://{headers['host']}"
        is_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"  # as the redirect file's is
        is_same_site = is_link or headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if not is_same_site or headers.get("origin", own_origin) != own_origin:
            return PlainTextResponse("Requests from other origins are rejected.", 403)
        if not hmac.compare_digest(scope["path"][1:].partition("/")[0].encode(), self._token):
            text = "Open the whole address that insulator-review printed. Its token is new after each start."
            return PlainTextResponse(text, 403, {"X-Nonce": self._nonce})
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _RESPONSE_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (self._find_rejection(scope) or self.app)(scope, receive, send_with_headers)
