"""Keeps other web pages from reading or changing a report through the reviewer's browser."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SameOriginMiddleware:
    """Rejects requests that a page of another origin started, and adds restrictive response headers."""

    def __init__(self, app: ASGIApp) -> None:
        """Wrap ``app``. The Host header must have been checked already, since the origin is compared with it."""
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _RESPONSE_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        own_origin = f"http://{headers['host']}"
        is_same_site = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        is_allowed = is_same_site and headers.get("origin", own_origin) == own_origin
        error_response = PlainTextResponse(
            f"Requests from other origins are rejected. Open {own_origin}/ directly.", 403
        )
        await (self.app if is_allowed else error_response)(scope, receive, send_with_headers)
