"""Admission of model requests: API key, body size, queue limit and metrics."""

import asyncio
import hmac
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import Request, Response
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import ClientDisconnect

from maskwright.errors import InputError
from maskwright.notices import log
from maskwright.serving.bodies import Body
from maskwright.serving.settings import Refusal, ServerSettings
from maskwright.storage import to_json


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "maskwright_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "maskwright_request_seconds", "Time to answer.", ["route"], registry=registry
        )
        self.in_flight = Gauge(
            "maskwright_queue_requests", "Requests waiting or running.", registry=registry
        )
        self.batch_tokens = Histogram(
            "maskwright_batch_tokens",
            "Tokens in each batch.",
            buckets=[2**power for power in range(4, 15)],
            registry=registry,
        )


_Body = TypeVar("_Body", bound=Body)
_SECONDS_TO_SEND = 30
_LONGEST_MESSAGE = 1000
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


def error_response(status: int, message: str) -> Response:
    """Returns an error in OpenAI's format, which its clients turn into exceptions."""
    kind = _KINDS.get(status, "invalid_request_error")
    error = {"message": message[:_LONGEST_MESSAGE], "type": kind, "param": None, "code": None}
    return Response(json.dumps({"error": error}), status, _HEADERS.get(status), "application/json")


class Gate:
    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._threads, self._in_flight = ThreadPoolExecutor(settings.max_queue, "request"), 0
        metrics.in_flight.set_function(lambda: self._in_flight)

    def close(self) -> None:
        self._threads.shutdown()

    def require_key(self, request: Request) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        key = self._settings.api_key
        if key and not (
            scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), key.encode())
        ):
            raise Refusal(401, "the API key is missing or wrong; send `Authorization: Bearer KEY`")

    async def respond(
        self, request: Request, route: str, kind: type[_Body], answer: Callable[[_Body], object]
    ) -> Response:
        started = time.perf_counter()
        try:
            self.require_key(request)
            content = await self._content(request)
            result = await self._queued(lambda: to_json(answer(kind.parsed(content)), sparse=True))
            response = Response(result, media_type="application/json")
        except InputError as error:
            response = error_response(getattr(error, "status", 400), str(error))
        except Exception as error:
            log.error(f"{route} failed: {error!r}")
            response = error_response(500, "the server failed on this request; its log says why")
        self._metrics.requests.labels(route, response.status_code).inc()
        self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
        return response

    async def _content(self, request: Request) -> bytes:
        limit, content = self._settings.max_body_bytes, bytearray()
        too_large = f"the body is larger than the limit of {limit:,} bytes"
        if int(request.headers.get("content-length", 0)) > limit:
            raise Refusal(413, too_large)
        try:
            async with asyncio.timeout(_SECONDS_TO_SEND):
                async for chunk in request.stream():
                    content += chunk
                    if len(content) > limit:
                        raise Refusal(413, too_large)
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, f"the body did not arrive within {_SECONDS_TO_SEND} s") from None
        return bytes(content)

    async def _queued(self, work: Callable[[], str]) -> str:
        limit = self._settings.max_queue
        if self._in_flight >= limit:
            raise Refusal(429, f"the queue is at its limit of {limit:,} requests; try again")
        self._in_flight += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(work))
        finally:
            self._in_flight -= 1
