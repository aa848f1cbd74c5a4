"""Manage a SuperLink's keys and runs, with the details that the `flwr` command does not show."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flwr.cli.build import build_fab_from_disk
from flwr.common.constant import HEARTBEAT_PATIENCE, Status
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2, fab_pb2
from flwr.supercore.constant import NodeStatus
from flwr.supercore.control import ControlHttpClient


class NodeState(NamedTuple):
    node_id: int
    key: bytes
    name: str
    is_online: bool
    last_contact: float | None  # a time stamp


class RunState(NamedTuple):
    status: str  # as `flwr ls` shows it, such as finished:completed
    details: str


class Control:
    """Every call raises `httpx.HTTPError` if the SuperLink is down, or refuses."""

    def __init__(self, address: str, authority: bytes) -> None:
        self._client = ControlHttpClient.from_server_address(address, False, authority, [])

    def nodes(self) -> list[NodeState]:
        found = []
        for each in self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info:
            # Leaving cuts `online_until` short, and a missed heartbeat does not.
            is_online = each.status == NodeStatus.ONLINE
            heard = each.online_until - HEARTBEAT_PATIENCE * each.heartbeat_interval
            if each.status != NodeStatus.UNREGISTERED:
                state = is_online, heard if each.last_activated_at else None
                found.append(NodeState(each.node_id, each.public_key, each.name, *state))
        return found

    def register(self, key: bytes, name: str) -> None:
        self._client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key, name=name))

    def unregister(self, node: int) -> None:
        self._client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node))

    def start(self, app: Path, run_config: dict[str, str]) -> int:
        """Do as `flwr run`, and return the run's id."""
        content = build_fab_from_disk(app)
        request = control_pb2.StartRunRequest(
            fab=fab_pb2.Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content),
            override_config=user_config_to_proto({**run_config}),
        )
        return int(self._client.StartRun(request).run_id)

    def output(self, run: int) -> Iterator[str]:
        """Yield what the run prints, until it ends."""
        request = control_pb2.StreamLogsRequest(run_id=run, after_timestamp=0)
        return (each.log_output for each in self._client.StreamLogs(request))

    def state(self, run: int) -> RunState:
        own = self._client.ListRuns(control_pb2.ListRunsRequest(run_id=run)).run_dict[run].status
        return RunState(":".join(filter(None, [own.status, own.sub_status])), own.details)

    def unfinished(self) -> list[int]:
        runs = self._client.ListRuns(control_pb2.ListRunsRequest()).run_dict
        return [run for run in runs if runs[run].status.status != Status.FINISHED]

    def stop(self, run: int) -> None:
        self._client.StopRun(control_pb2.StopRunRequest(run_id=run))
