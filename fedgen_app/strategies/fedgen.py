"""FedGen (Venkateswaran, Isahagian, Muthusamy and Venkatasubramanian), Algorithm 2.

The network sees `sigmoid(m) * x`, with one mask `m` per feature. Clients minimise cross-entropy
plus `l1 * |w|_1` plus an invariance penalty. After each step they set
`m += mask-rate * (mean(v) - alpha * v)`, with `v` the running variance of a feature's weights.
The server averages weights and masks by row count.

Under the guard, `initialize` runs the shortcut audit, which opens or closes every mask. Then none
is left to learn, and clients minimise cross-entropy alone unless `l1` or `penalty` is set.

Departures from the paper, which gives no hyper-parameters:
- Its "epoch" is read as one step, and its warm-up as a share of a client's steps, so that a small
  client's masks move too.
- Its penalty, equation 7, is read as IRMv1's, from two half-batches so that it is unbiased.
- A round starts from the averaged masks, not from 1, or averaging them would do nothing.
- Variances are divided by their mean (`normalise`). Their size depends on the network and grows in
  training, and a large `alpha` would drive every mask down.
- An averaged mask below `close-below` becomes exactly zero, and stays so. An unused feature's
  variance falls, so its mask would reopen.

The running mean starts each round at zero, so `v` mostly measures the size of a feature's weights.
`alpha` therefore has a narrow useful range, and in long runs real features close too.
"""

import logging
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, ConfigRecordValues, Message
from flwr.serverapp import Grid

from fedgen_app.audit.console import brief_lines
from fedgen_app.config.strategies import FedGenSettings
from fedgen_app.config.validation import validate
from fedgen_app.models.state import CLOSED, MASKS, OPEN, ModelState
from fedgen_app.queries.records import FEATURE_COUNT, L1_SCOPE, L1_STRENGTH, MASK_RULE, PENALTY
from fedgen_app.strategies.averaging import Aggregated
from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.strategies.lifecycle import Federation, Lifecycle
from fedgen_app.strategies.shortcut_audit import audit_sites, audit_tokens, token_indices

DEFAULT_PENALTY, DEFAULT_L1 = 1.0, 1e-5  # the paper's, while masks are learned


class FedGen(FedAvg, Lifecycle):
    def __init__(self, **settings: object) -> None:
        """Take the keys of the `fedgen` section, with underscores for hyphens."""
        keys = {name.replace("_", "-"): value for name, value in settings.items()}
        self.settings = validate(FedGenSettings, keys, under="fedgen")
        self.tokens: dict[str, list[dict[str, Any]]] = {}

    def prepare(self, federation: Federation) -> None:
        """Mask the words and activities that predict the label at some sites only."""
        if self.settings.guard:
            min_count = federation.settings.data.min_count
            self.tokens = audit_tokens(
                federation.grid, federation.features, self.settings, min_count
            )
            federation.mask_tokens(token_indices(self.tokens))

    def initialize(self, federation: Federation, model: ModelState) -> ModelState:
        """Set the masks by the audit or, without the guard, by `trust` and `drop` alone."""
        settings, features = self.settings, federation.features
        masks = np.full(len(features.names), settings.initial_mask, dtype=np.float32)
        if settings.guard:
            min_count = federation.settings.data.min_count
            grid, seeks_leaks = federation.grid, not federation.is_fold
            report = audit_sites(grid, features, settings, min_count, self.tokens, seeks_leaks)
            federation.write("audit.json", report)
            federation.show(*brief_lines(report))
            entries = report["features"]
            masks[:] = [CLOSED if entries[name]["masked"] else OPEN for name in features.names]
        else:
            trusted, dropped = features.resolve(settings.trust, settings.drop)
            masks[list(trusted)], masks[list(dropped)] = OPEN, CLOSED
        return federation.initial_model(masks)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if MASKS not in arrays:
            features = cast(int, config[FEATURE_COUNT])
            masks = np.full(features, self.settings.initial_mask, dtype=np.float32)
            arrays = ArrayRecord({**arrays, MASKS: Array(masks)})
        frozen = self.settings.guard and np.isin(arrays[MASKS].numpy(), (OPEN, CLOSED)).all()
        config = ConfigRecord({**config, **self._train_config(learns_masks=not frozen)})
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        arrays, metrics = super().aggregate_train(server_round, replies)
        if arrays is not None and self.settings.close_below is not None:
            masks = arrays[MASKS].numpy()
            arrays[MASKS] = Array(np.where(masks < self.settings.close_below, CLOSED, masks))
        return arrays, metrics

    def summary(self) -> None:
        logging.getLogger("flwr").info("\t└──> FedGen: %s", self.settings)

    def _train_config(self, learns_masks: bool) -> dict[str, ConfigRecordValues]:
        settings = self.settings
        l1, penalty = (DEFAULT_L1, DEFAULT_PENALTY) if learns_masks else (0.0, 0.0)
        terms: dict[str, ConfigRecordValues] = {
            L1_STRENGTH: l1 if settings.l1 is None else settings.l1,
            L1_SCOPE: settings.l1_scope,
            PENALTY: penalty if settings.penalty is None else settings.penalty,
        }
        if not learns_masks:
            return terms
        rule = settings.model_dump(include={"alpha", "beta", "delta", "normalise"})
        rule |= {"warm-up": settings.warm_up, "rate": settings.mask_rate}
        return terms | {f"{MASK_RULE}.{key}": value for key, value in rule.items()}
