"""The routes, and the life of a request: its limits, its thread, and a client that goes away."""

import asyncio
import concurrent.futures
import contextlib
import functools
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from executorch_aoti._errors import Error, InputError, OutOfMemoryError
from executorch_aoti._running import documents
from executorch_aoti._running.engine import Engine
from executorch_aoti._running.generation import Generator
from executorch_aoti._running.serving import chats, completions, retrieval, transcriptions
from executorch_aoti._running.serving.metrics import Metrics
from executorch_aoti._running.serving.replies import Document, Refusal, Reply
from executorch_aoti._running.tasks.classification import TextClassification
from executorch_aoti._running.tasks.embedding import Embedding
from executorch_aoti._running.tasks.task import Task

_MIB = 2**20
_CHAT = "/v1/chat/completions"  # Its messages may hold images and sound.
_MOST_JSON, _MOST_MEDIA = 4 * _MIB, 25 * _MIB
_PATIENCE = 60  # Seconds, for a client to send its body, or to take a piece of the reply.
_GONE = 499  # The usual status to record for a client that left.
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_LOG = logging.getLogger("uvicorn.error")

# It takes the model, its name, and the request's fields.
Begin = Callable[[Any, str, Any], Reply]

_FORM = "/v1/audio/transcriptions"
_GENERATING: dict[str, Begin] = {
    _CHAT: chats.begin,
    "/v1/completions": completions.begin,
    _FORM: transcriptions.begin,
}
_EMBEDDING: dict[str, Begin] = {"/v1/embeddings": retrieval.embed}
_RANKING: dict[str, Begin] = {"/v1/rerank": retrieval.rerank}


def _served_by(model: Generator | Task) -> dict[str, Begin]:
    if isinstance(model, Generator):
        return _GENERATING
    if isinstance(model, Embedding):
        return _EMBEDDING
    if isinstance(model, TextClassification) and model.can_rank:
        return _RANKING
    raise InputError(
        f"the server has no route for {model.name}. Use `buildkit run`, or executorch_aoti.pipeline"
    )


class _Endpoint:
    """An object, which Starlette leaves to send the reply by itself."""

    def __init__(self, serve: Callable[[Request, Send], Awaitable[None]]) -> None:
        self._serve = serve

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._serve(Request(scope, receive), send)


class Service:
    def __init__(self, model: Generator | Task, name: str, max_queue: int) -> None:
        self._model, self._name, self._served = model, name, _served_by(model)
        generator = model if isinstance(model, Generator) else None
        self._open, self._most_open = 0, (generator.max_sessions if generator else 1) + max_queue
        # One for each request, so that none that has a session waits for a thread.
        self._threads = concurrent.futures.ThreadPoolExecutor(self._most_open)
        engine = generator._model if generator and isinstance(generator._model, Engine) else None
        self._metrics = Metrics(engine, lambda: self._open)

    def routes(self) -> Starlette:
        model = {"id": self._name, "object": "model", "created": int(time.time())}
        model["owned_by"] = "buildkit"

        async def describe(request: Request) -> Response:
            if request.path_params["name"] != self._name:
                raise HTTPException(404)
            return JSONResponse(model)

        async def measure(_: Request) -> Response:
            text = await asyncio.to_thread(self._metrics.text)
            return Response(text, media_type="text/plain; version=0.0.4")

        async def refuse(request: Request, error: Any) -> Response:
            message = f"{error.detail.lower()}: {request.method} {request.url.path:.200}"
            return Refusal(error.status_code, message).response()

        def post(path: str) -> Route:
            return Route(path, _Endpoint(functools.partial(self._serve, path)), methods=["POST"])

        routes = [
            *map(post, _GENERATING | _EMBEDDING | _RANKING),
            Route("/v1/models", JSONResponse({"object": "list", "data": [model]}), methods=["GET"]),
            Route("/v1/models/{name:path}", describe),
            Route("/health", JSONResponse({"status": "ok"}), methods=["GET"]),
            Route("/metrics", measure),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: refuse})

    async def _serve(self, path: str, request: Request, send: Send) -> None:
        started = time.perf_counter()
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(self._admitted())
                fields = await self._read(request, path, stack)
                if path not in self._served:
                    fix = f"Use {' or '.join(self._served)}"
                    raise Refusal(400, f"{self._name} is no model for {path}. {fix}")
                reply = await self._in_thread(self._served[path], self._model, self._name, fields)
                stack.callback(self._close, reply, started)
                watch = asyncio.create_task(_cancel_when_gone(request, reply))
                stack.callback(watch.cancel)
                status = await self._send(reply, request, send)
                if any(each.finish_reason == "cancelled" for each in reply.answers):
                    status = _GONE
        except ClientDisconnect:
            status = _GONE
        except Exception as error:
            status = (refusal := _refusal_for(error)).status
            await refusal.response()(request.scope, request.receive, send)
        self._metrics.requests.labels(path, status).inc()
        self._metrics.request_seconds.observe(time.perf_counter() - started)

    @contextlib.contextmanager
    def _admitted(self) -> Iterator[None]:
        if self._open >= self._most_open:
            raise Refusal(429, f"the server has its limit of {self._open} requests. Try again soon")
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    def _in_thread(self, work: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def _read(self, request: Request, path: str, stack: contextlib.AsyncExitStack) -> Any:
        limited = _limited(request, _MOST_MEDIA if path in (_CHAT, _FORM) else _MOST_JSON)
        if path == _FORM:
            return await stack.enter_async_context(limited.form(max_files=1, max_fields=64))
        return await self._in_thread(documents.parse, await limited.body())

    def _close(self, reply: Reply, started: float) -> None:
        for answer in reply.answers:
            answer.cancel()
            self._metrics.count(answer, started)

    async def _send(self, reply: Reply, request: Request, send: Send) -> int:
        if reply.events is None:
            whole = await self._in_thread(reply.whole)
            is_text = isinstance(whole, str)
            response = (
                PlainTextResponse(whole)
                if is_text
                else Response(json.dumps(whole), media_type="application/json")
            )
            await response(request.scope, request.receive, send)
            return 200
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            while (event := await self._in_thread(next, reply.events, None)) is not None:
                await asyncio.wait_for(send(_part(event)), _PATIENCE)
            status, last = 200, b""
        except asyncio.TimeoutError:
            return _GONE
        except Exception as error:  # The status has been sent, so an event tells of it.
            refusal = _refusal_for(error)
            status, last = refusal.status, _part(refusal.document())["body"]
        await send({"type": "http.response.body", "body": last})
        return status


def _part(event: Document | str) -> Message:
    body = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
    return {"type": "http.response.body", "body": body, "more_body": True}


def _limited(request: Request, most: int) -> Request:
    too_large = f"the body is larger than {most // _MIB} MiB. Send less"
    if int(request.headers.get("Content-Length", 0)) > most:
        raise Refusal(413, too_large)
    taken, deadline = 0, time.monotonic() + _PATIENCE

    async def receive() -> Message:
        nonlocal taken
        try:
            message = await asyncio.wait_for(request.receive(), deadline - time.monotonic())
        except asyncio.TimeoutError:
            raise Refusal(408, f"the body took over {_PATIENCE} seconds. Send it again") from None
        if (taken := taken + len(message.get("body", b""))) > most:
            raise Refusal(413, too_large)
        return message

    return Request(request.scope, receive)


async def _cancel_when_gone(request: Request, reply: Reply) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    for answer in reply.answers:
        answer.cancel()


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, documents.Fault):
        return Refusal(400, f"the request is not valid: {error}", error.field or None)
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"the form is not valid: {error.detail}")
    if isinstance(error, InputError):
        return Refusal(400, str(error))
    _LOG.error("A request failed.", exc_info=error)
    message = str(error) if isinstance(error, Error) else "the server failed. Its log has the cause"
    return Refusal(503 if isinstance(error, OutOfMemoryError) else 500, message)
