"""The shortcut audit as part of a run: asking the sites, and choosing the masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from numpy.typing import NDArray

from fedgen_app.audit.evidence import build_report
from fedgen_app.audit.measure import Arrays, measure
from fedgen_app.audit.validation import validate_statistics
from fedgen_app.audit.verdicts import SCALAR, SIGNAL, UNBOUNDED, Overrides, decide_verdicts
from fedgen_app.builders.audit_inputs import audited_widths
from fedgen_app.builders.schema_checks import named_features
from fedgen_app.config.settings import Settings
from fedgen_app.config.strategies import FedGenSettings
from fedgen_app.datasets.features.base import Feature
from fedgen_app.datasets.features.categorical import Events
from fedgen_app.datasets.features.media import Pixels, Words
from fedgen_app.datasets.features.numeric import Signal, Vector
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import CLOSED, OPEN
from fedgen_app.queries.records import ARRAYS, AUDIT, ROUND, from_record, to_record
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.inquiry import inquire
from fedgen_app.transport.registry import ClientInfo

Report = dict[str, Any]

FEW_EVENTS = 12  # kinds of them, or one and a half per class: more make a log, and not a flag
TOO_FEW = "too few rows of any one class (data.min-count)"


def audit_sites(
    grid: ClientGrid, settings: Settings, schema: Schema, fedgen: FedGenSettings
) -> Report:
    """A site that fails to answer is left out, and the report says so."""
    wishes = Overrides(*named_features(fedgen, schema), fedgen.unverified == "mask")
    widths, classes = audited_widths(schema), len(schema.classes)
    left_out: dict[str, str] = {}

    def ask(stage: str, question: Arrays, sites: Sequence[str]) -> dict[str, Arrays]:
        def fault(told: Arrays, member: ClientInfo) -> str | None:
            rows = member.rows["train"] + member.rows["validation"]
            return (
                validate_statistics(stage, question, told, widths, classes, rows) if told else None
            )

        content = RecordDict({ARRAYS: to_record(question), ROUND: ConfigRecord({ROUND: stage})})
        requests = dict.fromkeys(sites, content)
        told, answers = inquire(grid, f"{AUDIT}_{stage}", requests, _arrays_in, fault)
        answers.require(settings.federation.needed(len(sites)), "could be audited")
        left_out.update({name: TOO_FEW for name in told if not told[name]} | answers.left_out)
        return {name: arrays for name, arrays in told.items() if arrays}

    sizes = [_measurements(feature, classes) for feature in schema.features]
    found = measure(ask, list(grid.training), settings.data.min_count, sizes)
    report = build_report(found, decide_verdicts(found, sizes, wishes), schema.names, wishes)
    return report | {"left_out": left_out}


def starting_masks(
    fedgen: FedGenSettings, schema: Schema, report: Report | None
) -> NDArray[np.float32]:
    """After an audit every mask is open or closed. Without one, the paper's rule moves the rest."""
    if report:
        masks = [CLOSED if report["features"][name]["masked"] else OPEN for name in schema.names]
    else:
        trusted, dropped = named_features(fedgen, schema)
        masks = [
            OPEN if index in trusted else CLOSED if index in dropped else fedgen.initial_mask
            for index in range(len(schema.features))
        ]
    return np.array(masks, dtype=np.float32)


def _arrays_in(reply: RecordDict) -> Arrays:
    return from_record(reply.array_records[ARRAYS])


def _measurements(feature: Feature, classes: int) -> float:
    if isinstance(feature, Events):
        return SCALAR if len(feature.values) <= max(FEW_EVENTS, 1.5 * classes) else UNBOUNDED
    if isinstance(feature, Words | Pixels | Vector):
        return UNBOUNDED
    return SIGNAL if isinstance(feature, Signal) else SCALAR
