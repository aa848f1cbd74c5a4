"""Carry the global model's momentum, its moving average and the shared mean squared gradient."""

from dataclasses import dataclass, field, replace

from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import ModelState


@dataclass
class ServerState:
    velocity: Arrays = field(default_factory=dict)
    average: Arrays = field(default_factory=dict)
    squares: Arrays = field(default_factory=dict)

    def advance(
        self, old: ModelState, new: ModelState, momentum: float, smoothing: float
    ) -> ModelState:
        """Return the model for the next round, given a round's start and its aggregated result."""
        weights = new.weights
        if momentum:
            self.velocity = {
                name: values - old.weights[name] + momentum * self.velocity.get(name, 0)
                for name, values in weights.items()
            }
            weights = {name: old.weights[name] + self.velocity[name] for name in weights}
        if smoothing:
            earlier = self.average or old.weights
            self.average = {
                name: smoothing * earlier[name] + (1 - smoothing) * values
                for name, values in weights.items()
            }
        return replace(new, weights=weights)

    def smoothed(self, state: ModelState) -> ModelState:
        """Return the model that is validated and delivered, which training never starts from."""
        return replace(state, weights=self.average) if self.average else state
