"""Who may ask, and how much: checked before any of a request's body is read."""

import asyncio
import hmac
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sod_jax.serving.limits import Limits

_PROTECTED = ("/predict", "/models")


@dataclass
class Gate:
    """ASGI middleware.

    Attributes:
        names: the only host names that it answers to, or None for any.
        token: what `Authorization: Bearer` must give, or None.
    """

    app: ASGIApp
    limits: Limits
    names: frozenset[str] | None
    token: str | None
    _admitted: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        is_upload = scope["method"] == "POST"
        try:
            self._check_caller(scope["path"], Headers(scope=scope))
            if is_upload:
                self._check_room(Headers(scope=scope))
        except HTTPException as refusal:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await answer(scope, receive, send)
        self._admitted += is_upload
        try:
            await self.app(scope, self._bounded(receive), send)
        finally:
            self._admitted -= is_upload

    def _check_caller(self, path: str, headers: Headers) -> None:
        # A web page could otherwise reach this machine, through its own name or a plain form.
        if self.names is not None:
            name, port = _address(f"//{headers.get('host', '')}")
            if name not in self.names:
                raise HTTPException(403, "this server answers only to this machine's own names")
            origins = {(local, port) for local in self.names}
            if "origin" in headers and _address(headers["origin"]) not in origins:
                raise HTTPException(403, "this server answers no other site's pages")
        if self.token and path.startswith(_PROTECTED):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
            if scheme.lower() != "bearer" or not is_right:
                advice = "this server needs its token, as Authorization: Bearer TOKEN"
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    def _check_room(self, headers: Headers) -> None:
        self._check_bytes(int(headers.get("content-length", 0)))
        if self._admitted >= self.limits.queue:
            advice = f"the queue of {self.limits.queue} requests is full; try again shortly"
            raise HTTPException(503, advice, {"Retry-After": "1"})

    def _check_bytes(self, count: int) -> None:
        if count > self.limits.megabytes * 1e6:
            raise HTTPException(
                413, f"the upload is over the limit of {self.limits.megabytes:g} MB"
            )

    def _bounded(self, receive: Receive) -> Receive:
        """For a body that states no length, or that never ends."""
        count, deadline = 0, asyncio.get_running_loop().time() + self.limits.upload_seconds
        is_whole = False

        async def bounded() -> Message:
            nonlocal count, is_whole
            try:
                async with asyncio.timeout_at(None if is_whole else deadline):
                    message = await receive()
            except TimeoutError as error:
                late = f"the upload took over {self.limits.upload_seconds:g} seconds"
                raise HTTPException(408, late, {"Connection": "close"}) from error
            count, is_whole = count + len(message.get("body", b"")), not message.get("more_body")
            self._check_bytes(count)
            return message

        return bounded


def _address(url: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(url)
        return parts.hostname, parts.port
    except ValueError:
        return None, None
