"""Read the run that `from` names, and carry its models over to this run's encoding."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedgen_app.builders.network import initial_network
from fedgen_app.builders.warm_start import moved_state
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import column_key
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.continuation import START_AFRESH, Continuation
from fedgen_app.datasets.plan import EarlierSite
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import CLOSED, OPEN, ModelState
from fedgen_app.results.checkpoint import Checkpoint, Lineage
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import REDUCED, SavedModel

# These `data` settings decide what the model's inputs and outputs mean.
FIXED = ["label", "duration", "derive", "match-case", "summaries", "text", "image", "dataset"]
FIXED_IN_WINDOW = ["length", "horizon", "interval"]
OF_NO_SPLIT = {"train", "test", "test_clients", "skip_clients", "allow_shift", "subgroups"}


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    model: SavedModel
    progress: Checkpoint
    settings: Settings  # of the run that continues it

    @classmethod
    def of(cls, settings: Settings) -> "EarlierRun":
        assert settings.from_
        folder = RunFolder.existing(Path(settings.from_))
        if not (
            folder.summary.is_file() and folder.checkpoint.is_file() and folder.model.is_file()
        ):
            raise FedGenError(
                f"{folder.path} is not a finished run with a global model and its checkpoint. "
                "Finish it with 'fedgen resume' or, for an adapted model, name the run that it "
                "came from."
            )
        found = cls(
            folder, SavedModel.read(folder.model), Checkpoint.read(folder.checkpoint), settings
        )
        found._check_settings()
        return found

    def continuation(self, training: Collection[str], unseen: Collection[str]) -> Continuation:
        """Return what the sites need to go on from this run, given who trains and tests now."""
        sites = {
            n: e.model_copy(update={"is_gone": n not in training}) for n, e in self._sites.items()
        }
        if seen := [name for name in unseen if name in sites]:
            raise FedGenError(
                f"The earlier model trained at {join_limited(seen, 4)}, which therefore cannot be "
                f"an unseen site. Take it out of data.test-clients, {START_AFRESH}."
            )
        # The rows of a site that left no record may be back under another name.
        is_dealt = self.progress.settings.data.partition.clients
        if any(not each.record and (each.is_gone or is_dealt) for each in sites.values()):
            sites = dict.fromkeys(training, EarlierSite()) | sites
        return Continuation(self.model.schema, self.progress.settings.data, sites)

    def carried_over(self, schema: Schema, continuation: Continuation) -> SavedModel:
        """Return the model under the extended encoding. What is new has no effect in it."""
        model, names = self.model, self.model.schema.names
        kept = np.array(continuation.source_inputs(schema))
        before, after = (initial_network(self.settings.model, e, 0) for e in (model.schema, schema))
        feature_of = np.array(model.schema.feature_of)

        def move(state: ModelState) -> ModelState:
            if state.masks is None:
                return moved_state(state, before, after, kept, len(feature_of))
            # A masked feature's weights never trained, and its mask may be opened.
            sources = np.where(state.masks[feature_of[kept]] > CLOSED, kept, -1)
            by_name = dict(zip(names, state.masks, strict=True))
            masks = np.array([by_name.get(name, OPEN) for name in schema.names], np.float32)
            return replace(moved_state(state, before, after, sources, len(feature_of)), masks=masks)

        fields: dict[str, Any] = {"settings": self.settings.model, "schema": schema, "doubts": None}
        for key in REDUCED:
            if reduced := getattr(model, key):
                fields[key] = replace(reduced, state=move(reduced.state))
        return replace(model, state=move(model.state), personalised=False, **fields)

    def lineage(self, changes: dict[str, Any]) -> Lineage:
        summary, before = self.folder.read_summary(), self.progress.lineage
        audited = self.folder.audited_features()
        # A mask outlasts a run that did without its column.
        absent = {n: e for n, e in (before.masked if before else {}).items() if n not in audited}
        named = [
            *self.progress.settings.fedgen.drop,
            *(n for n in audited if audited[n]["named_in"]),
        ]
        return Lineage(
            run=self.folder.path.name,
            weights_sha256=self.model.sha256,
            rounds=summary["delivered_round"] + (before.rounds if before else 0),
            expected=summary["expected_at_new_site"],
            masked=absent
            | {name: each for name, each in audited.items() if each["masked"] or each["tokens"]},
            named=[
                name
                for name in self.model.schema.names
                if column_key(name) in map(column_key, named)
            ],
            changes=changes,
        )

    @cached_property
    def _sites(self) -> dict[str, EarlierSite]:
        before, now, older = self.progress.settings, self.settings, self.model.schema.plan.earlier
        reading = [each.data.model_dump(exclude=OF_NO_SPLIT) for each in (before, now)]
        splits_alike = before.seed == now.seed and reading[0] == reading[1]
        sites = {name: EarlierSite(record=each.record) for name, each in (older or {}).items()}
        members = self.progress.members
        if not members:  # an early release listed them in the summary alone
            tested = self.folder.read_summary()["clients"]
            names = [n for n in self.model.clients or tested if not tested.get(n, {}).get("unseen")]
            sites |= dict.fromkeys(names, EarlierSite())
        for each in (each for each in members if each.rows and not each.held_out):
            was_carried = (
                older and older.get(each.name, EarlierSite()).fingerprint != each.fingerprint
            )
            files = each.fingerprint if splits_alike and not was_carried else ""
            sites[each.name] = EarlierSite(record=each.split_record, fingerprint=files)
        return sites

    def _check_settings(self) -> None:
        before, now = self.progress.settings, self.settings
        if before.privacy.epsilon:
            raise FedGenError(f"{self.folder.path} had privacy.epsilon. Train without --from.")
        axes = len(self.model.schema.row_shape)
        old, new = (each.data.model_dump() for each in (before, now))
        pairs = {f"data.{key}": (old[key], new[key]) for key in FIXED}
        pairs |= {f"data.window.{k}": (old["window"][k], new["window"][k]) for k in FIXED_IN_WINDOW}
        models = self.model.settings, now.model
        pairs["model.name"] = models[0].network_for(axes), models[1].network_for(axes)
        pairs["model.hidden"] = models[0].hidden, models[1].hidden
        if now.model.raw_windows != before.model.raw_windows:
            pairs["model.windows"] = "raw" if before.model.raw_windows else "summaries", None
        for key, (was, is_now) in pairs.items():
            if was != is_now:
                raise FedGenError(
                    f"{key} was {was or 'not set'} in the earlier run. Set it so again, "
                    f"{START_AFRESH}."
                )
