"""Let several models train in the same exchanges, though each is written as if it were alone.

Each runs as a coroutine until it sends. When all have, their messages go out together.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from flwr.app import Message
from greenlet import getcurrent, greenlet

from fedgen_app.transport.client_grid import ClientGrid

Result = TypeVar("Result")


class SharedGrid(ClientGrid):
    """This view of a grid sends in lockstep with others, and may hide some training sites."""

    def __init__(self, grid: ClientGrid, held_out: Collection[str] = ()) -> None:
        self.whole, self.held_out = grid, frozenset(held_out)
        if held_out and grid.federation.quorum < 1:  # a share of all sites says nothing of a fold
            self.federation = grid.federation.model_copy(update={"quorum": 0})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)

    @property
    def training(self) -> dict[str, int]:
        return {
            name: node for name, node in self.whole.training.items() if name not in self.held_out
        }

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        if isinstance(current := getcurrent(), _Coroutine):
            return current.parent.switch(list(messages), timeout)
        return self.whole.send_and_receive(messages, timeout=timeout)

    def refresh(self) -> None:
        if not isinstance(getcurrent(), _Coroutine):  # there it is done once for all
            self.whole.refresh()

    def wait_for_any(self, clients: Sequence[int]) -> list[int]:
        """Wait only for the model that will be delivered. A fold uses whoever is back by then."""
        if self.held_out:
            return [client for client in clients if not self.absence_reason(client)]
        return self.whole.wait_for_any(clients)


class _Coroutine(greenlet):  # type: ignore[misc]
    pass


def run_together(grid: ClientGrid, functions: Sequence[Callable[[], Result]]) -> list[Result]:
    """Call the functions in turn, merging what they send through views of `grid`."""
    coroutines = [_Coroutine(each) for each in functions]
    latest = {each: each.switch() for each in coroutines}
    while waiting := [each for each in coroutines if not each.dead]:
        sent, timeouts = zip(*map(latest.get, waiting), strict=True)
        # A node stacks the work of neighbouring messages of one type.
        merged = sorted((e for own in sent for e in own), key=lambda e: e.metadata.message_type)
        replies = grid.send_and_receive(merged, timeout=None if None in timeouts else max(timeouts))
        grid.refresh()
        by_id = {each.metadata.reply_to_message_id: each for each in replies}
        del replies
        for coroutine, own in zip(waiting, sent, strict=True):
            ids = [each.metadata.message_id for each in own]
            latest[coroutine] = coroutine.switch([by_id.pop(each) for each in ids if each in by_id])
    return [latest[each] for each in coroutines]
