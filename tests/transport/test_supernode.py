"""A SuperNode's replies keep in step with its messages."""

import time

from flwr.app import Error, Message, Metadata, RecordDict
from flwr.supercore.constant import TaskType
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supernode import start_client_internal as loop
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState

from fedgen_app.transport.flower_internals.servers import push_until_answered, tasks_withheld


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


def test_a_task_is_claimed_only_once_its_message_has_arrived():
    state = InMemoryNodeState(InMemoryObjectStore())
    with tasks_withheld(state):
        task = state.create_task(task_type=TaskType.CLIENT_APP, run_id=1, fab_hash="code")
        assert state.claim_task(task) is None
    assert state.claim_task(task)
