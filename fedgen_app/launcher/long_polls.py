"""Hold an empty poll at the SuperLink until there is something to pull, if its sender prefers.

A message then arrives as soon as it is whole, and an idle node asks every few seconds.
"""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedgen_app.transport.flower_internals import PREFER_WAIT

# By the interface that is polled: the one through which its messages come, and the longest wait.
SOURCES = {"fleet": "runtime", "runtime": "fleet"}
SECONDS = {"fleet": 10, "runtime": 1}
PUSHES = ("push-messages", "push-object")
SETTLED_SECONDS = 0.02  # without another piece of a message, after which it is likely whole


class LongPolls:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._pushed = {name: asyncio.Event() for name in SOURCES}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        interface, _, call = scope.get("path", "").removeprefix("/v1/").partition("/")
        header = tuple(each.encode() for each in PREFER_WAIT)
        if interface in SOURCES and call == "pull-messages" and header in scope["headers"]:
            await self._poll(interface, scope, receive, send)
            return
        await self._app(scope, receive, send)
        if interface in SOURCES and call in PUSHES:
            if timer := self._timers.get(interface):
                timer.cancel()
            loop = asyncio.get_running_loop()
            self._timers[interface] = loop.call_later(SETTLED_SECONDS, self._wake, interface)

    def _wake(self, interface: str) -> None:
        self._pushed[interface].set()
        self._pushed[interface] = asyncio.Event()

    async def _poll(self, interface: str, scope: Scope, receive: Receive, send: Send) -> None:
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        pushed = self._pushed[SOURCES[interface]]  # before asking, or a push could slip between
        response = await self._ask(scope, request)
        if response[0]["status"] == 200 and not any(each.get("body") for each in response):
            with suppress(TimeoutError):
                await asyncio.wait_for(pushed.wait(), SECONDS[interface])
            # The sender asks again. A message handed to a connection that has died would be lost.
        for each in response:
            await send(each)

    async def _ask(self, scope: Scope, request: list[Message]) -> list[Message]:
        pending, response = asyncio.Queue[Message](), list[Message]()
        for each in request:
            pending.put_nowait(each)

        async def collect(message: Message) -> None:
            response.append(message)

        await self._app(scope, pending.get, collect)
        return response
