"""Any base strategy, followed by each client's adaptation of the global model.

Fine-tuning goes on minimising the client's own cross-entropy, and `local` does so from an untrained
network. Ditto (Li, Hu, Beirami and Smith 2021) adds `lambda / 2 * |v - w|^2`, for personal weights
`v` and global `w`. Without review a client keeps the round that is best on its own validation rows.

Departure from Ditto's paper: `w` is the finished global model, and is not trained alongside `v`.
"""

from collections.abc import Mapping

from flwr.serverapp.strategy import Strategy

from fedgen_app.config.settings import Settings
from fedgen_app.queries.personal import Enrollment, PersonalizationConfig
from fedgen_app.queries.records import PROXIMAL_MU
from fedgen_app.strategies.personal.election import Reviewers
from fedgen_app.strategies.wrapper import Wrapper
from fedgen_app.training.selection import SelectionRule

GENTLER = 10  # than global training. docs/personal-results.md has the comparison.


class Personalized(Wrapper):
    """The round loop trains `base` through it. `PersonalLoop` then carries out `method`."""

    def __init__(self, base: Strategy, method: PersonalizationConfig) -> None:
        super().__init__(base)
        self.method = method

    def choose_reviewers(
        self, nodes: Mapping[str, int], offers: Mapping[str, Enrollment], settled: Reviewers
    ) -> Reviewers:
        """For the clients in `offers` that `settled` lacks. `nodes` gives their ids on the grid."""
        return {}


def personal_method(settings: Settings) -> PersonalizationConfig:
    personal, lgfl, name = settings.personal, settings.lgfl, settings.adaptation
    if name == "local":  # as much training as a client does in a federation
        return PersonalizationConfig(
            rounds=settings.rounds, from_scratch=True, metric=personal.metric
        )
    rule = SelectionRule()
    if settings.strategy == "lgfl":
        terms = lgfl.model_dump(include={"alpha", "beta", "floor", "patience", "enough"})
        rule = SelectionRule(reviewed=True, blends=tuple(lgfl.blends), **terms)
    rate = personal.learning_rate or settings.training.learning_rate / GENTLER
    training = {"learning-rate": rate} | personal.model_dump(include={"epochs"}, exclude_none=True)
    return PersonalizationConfig(
        rounds=personal.rounds,
        training=training | ({PROXIMAL_MU: settings.ditto.pull} if name == "ditto" else {}),
        head_only=name == "finetune" and settings.finetune.layers == "head",
        metric=personal.metric,
        rule=rule,
        min_rows=lgfl.min_rows,
    )
