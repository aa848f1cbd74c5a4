"""One row, or one person, moves no reply of a private run by more than the noise allows for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, Error, RecordDict

from fedgen_app.datasets.schema import Schema
from fedgen_app.node import dispatch, release
from fedgen_app.queries import private, training
from fedgen_app.queries.base import Release, decode, encode
from fedgen_app.transport.jobs import Job, pack_jobs, unpack_jobs, unpack_outcomes
from tests.fleet import PLAIN_SUMS
from tests.privacy.studies import TASKS, Hospitals
from tests.support import execute

# Each cell would change how the rest of its column is read, if that were inferred.
ODD = {"person": "new", "acidity": "1,5", "cost": -1e30, "ward": "Zoë's own", "smoker": "maybe"}
ODD |= {"outcome": "Well", "grade": 0, "pressure": 1e12, "days": 0, "died": 1}


def recorded_run(hospitals, overrides, monkeypatch):
    """Return every message that `a` was sent in a run, whose noise is then turned off."""
    fleet, sent = hospitals.fleet(), []
    deliver = fleet._deliver

    def recording(message):
        sent.extend([message.content] * (message.metadata.dst_node_id == fleet.nodes["a"]))
        return deliver(message)

    fleet._deliver = recording
    settings = PLAIN_SUMS | {"rounds": 2, "privacy.epsilon": 30, "data.test-clients": []}
    execute(hospitals.deployed(settings | overrides), fleet)
    monkeypatch.setattr(release, "with_noise", lambda sums, _: sums)
    return sent


def replies(messages, rows, folder):
    folder.mkdir()
    rows.to_csv(folder / "a.csv", index=False)
    config = {"client": "a", "data": str(folder / "a.csv"), "state-dir": str(folder / "state")}
    config["approved-config"] = str(folder.parent / "approved.yaml")
    context = Context(1, 2, config, RecordDict(), {})
    handlers = [
        dispatch.serve if unpack_jobs(each)[1] else dispatch.list_clients for each in messages
    ]
    return [
        unpack_outcomes(handle(each, context))[0]
        for handle, each in zip(handlers, messages, strict=True)
    ]


@pytest.mark.parametrize(
    ("task", "data"),
    [
        *((task, {}) for task in TASKS),
        ("classes", {"group": ["person"]}),
        ("classes", {"features": ["ward"], "filter": ["smoker != true", "acidity > 7.3"]}),
    ],
)
def test_no_reply_moves_by_more_than_one(tmp_path, monkeypatch, task, data):
    hospitals, group = Hospitals(tmp_path, task, rows=400), "group" in data
    hospitals.base["data"] |= data
    messages, rows = recorded_run(hospitals, {}, monkeypatch), hospitals.frames["a"]
    names = [jobs[0].message_type if (jobs := unpack_jobs(each)[1]) else "" for each in messages]
    before, largest = replies(messages, rows, tmp_path / "before"), dict.fromkeys(names, 0)
    copies = [rows[at : at + 1].assign(person=f"new-{at}") for at in range(2 if group else 7)]
    copies = [each.assign(smoker="no") for each in copies]
    for number, added in enumerate([pd.DataFrame([ODD]), *copies]):
        changed = pd.concat([rows[:9], *[added] * (25 if group else 1), rows[9:]])
        after = replies(messages, changed, tmp_path / str(number))
        for name, old, new in zip(names, before, after, strict=True):
            if name in ("", private.HEADER.name):
                assert _without_key(old) == _without_key(new)
            else:
                moved = np.linalg.norm(decode(dict, new)["sums"] - decode(dict, old)["sums"])
                largest[name] = max(largest[name], moved)
    assert max(largest.values()) <= 1 + 1e-6
    assert (
        min(largest[each.name] for each in (private.HISTOGRAMS, private.GRAM, private.GRADIENT))
        > 0.5
    )


def _without_key(reply):
    return reply["config"]["json"].partition('"key"')[0]


def test_a_private_run_gets_no_other_query_and_no_schema_that_links_rows(tmp_path, monkeypatch):
    hospitals = Hospitals(tmp_path, rows=400)
    spec, [job] = unpack_jobs(recorded_run(hospitals, {}, monkeypatch)[-1])
    others = [q for q in dispatch.HANDLERS if q.release in (Release.SUM, Release.PER_SITE)]
    others = [each for each in others if each.request in (dict, RecordDict)]
    assert training.TEST in others
    messages = [pack_jobs(spec, [Job(each.name, encode({}), ["a"])]) for each in others]
    schema = Schema.model_validate_json(spec.schema)
    schema.plan.split_by_hash = False
    messages.append(pack_jobs(replace(spec, schema=schema.model_dump_json()), [job]))
    *refused, linked = replies(messages, hospitals.frames["a"], tmp_path / "node")
    assert all("does not fit this run's privacy.epsilon" in each.reason for each in refused)
    assert isinstance(linked, Error)


def test_a_request_cannot_undo_the_clipping_or_choose_the_replys_length(tmp_path, monkeypatch):
    hospitals = Hospitals(tmp_path, rows=400)
    spec, [job] = unpack_jobs(recorded_run(hospitals, {}, monkeypatch)[-1])
    request = decode(private.NoisyRequest, job.content)
    wide = {"weights": request.arrays["weights"].repeat(9, 1), "calibration": np.ones((2, 18))}
    requests = [request.model_copy(update={"bound": 1e-300})]
    requests += [request.with_arrays(request.arrays | wide), request]
    messages = [pack_jobs(spec, [replace(job, content=encode(each))]) for each in requests]
    # Under this name, what it costs would sort after the node's accounts.
    messages.insert(0, pack_jobs(replace(spec, run="\U0010ffffx"), [job]))
    found = replies(messages, hospitals.frames["a"], tmp_path / "node")
    assert [isinstance(each, Error) for each in found] == [True, True, True, False]
