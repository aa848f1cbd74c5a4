"""Run Flower's own SuperLink, with a guard around its port and lasting node ids."""

import hashlib
import importlib
import os
import threading
import time
from typing import Any

from fedgen_app.transport.flower_internals.web_apps import Guard, guard_web_app


def run_superlink(guard: Guard) -> None:
    """Do as `flower-superlink`, but end if its SuperExec does, as no run could start then."""
    from flwr.superlink import main
    from flwr.superlink.cli import flower_superlink as command

    module: Any = importlib.import_module(getattr(command, "__module__", command.__name__))
    startup = module.SuperLinkLifespan.startup

    def watch(lifespan: Any) -> None:
        lifespan.superexec_process.wait()
        time.sleep(1)
        if lifespan.superexec_process:  # which a shutdown clears
            os._exit(1)

    def start_and_watch(lifespan: Any) -> None:
        startup(lifespan)
        threading.Thread(target=watch, args=[lifespan], daemon=True).start()

    module.SuperLinkLifespan.startup = start_and_watch
    _name_nodes_by_key()
    _refuse_unlisted_keys()
    guard_web_app(main, guard)
    module.flower_superlink()


def _name_nodes_by_key() -> None:
    """Derive a node's id from its key, so that it stays valid when the SuperLink restarts."""
    from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState

    states: Any = InMemoryLinkState
    create_node = states.create_node

    def create_named(state: Any, *values: Any, **named: Any) -> int:
        drawn = create_node(state, *values, **named)
        with state.lock:
            node = state.nodes.pop(drawn)
            node.node_id = int.from_bytes(hashlib.sha256(node.public_key).digest()[:8])
            state.nodes[node.node_id] = node
            state.node_public_key_to_node_id[node.public_key] = node.node_id
            state.owner_to_node_ids[node.owner_aid] ^= {drawn, node.node_id}
        return int(node.node_id)

    states.create_node = create_named


def _refuse_unlisted_keys() -> None:
    """Answer 401, where Flower answers as it does to a listed node that need only try again."""
    from flwr.supercore.error import ApiErrorCode, FlowerError
    from flwr.superlink.servicer.fleet import fleet_handlers

    activate = fleet_handlers.activate_node

    def activate_listed(request: Any, state: Any) -> Any:
        if state.get_node_id_by_public_key(request.public_key) is None:
            raise FlowerError(ApiErrorCode.ACCOUNT_AUTHENTICATION_FAILED, "The key is not listed.")
        return activate(request, state)

    vars(fleet_handlers).update(activate_node=activate_listed)
