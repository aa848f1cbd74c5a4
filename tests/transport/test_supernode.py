"""A SuperNode's replies keep in step with its messages."""

import time

import pytest
from flwr.app import Error, Message, Metadata, RecordDict
from flwr.supercore.constant import TaskType
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supernode import start_client_internal as loop
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState

from fedgen_app.transport.flower_internals.supernode import (
    pull_whole_or_nothing,
    push_until_answered,
)


def instruction(name):
    metadata = Metadata(1, name, 1, 2, "", "", time.time(), 60, "query")
    return Message(RecordDict(), metadata=metadata)


def test_a_reply_to_a_dropped_message_does_not_hold_back_the_next():
    state = InMemoryNodeState(store := InMemoryObjectStore())
    dropped, current, sent = instruction("dropped"), instruction("current"), []

    def answer(message):
        loop._insert_message(
            Message(Error(0, message.metadata.message_id), reply_to=message), state, store
        )

    def send(reply, *_):
        sent.append(reply.metadata.reply_to_message_id)
        if len(sent) == 1:
            answer(current)
        return set(), "session"

    answer(dropped)
    state.store_message(current)
    push_until_answered(loop._push_messages, state, object_store=store, send=send, push_object=None)
    assert sent == ["dropped", "current"]


@pytest.mark.parametrize("run", [1, None], ids=["arrives", "its run ends on the way"])
def test_a_task_is_offered_only_for_a_message_that_has_arrived(run):
    state, tasks = InMemoryNodeState(InMemoryObjectStore()), []

    def pull(state):
        tasks.append(state.create_task(task_type=TaskType.CLIENT_APP, run_id=1, fab_hash="code"))
        state.store_message(instruction("message"))
        assert state.claim_task(tasks[0]) is None
        return run

    assert pull_whole_or_nothing(pull, state) == run
    assert bool(state.claim_task(tasks[0])) == bool(state.get_messages_legacy()) == (run == 1)
