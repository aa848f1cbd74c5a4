"""LGFL (Goswami, Agarwal, Ratha, Singh and Vatsa): personalisation checked by peer review.

After each round of adaptation a client scores its model on its own validation rows (rho), and its
reviewers score it on theirs (gamma). It keeps the candidate with the highest
`alpha * rho + beta * gamma`. Reviewers are drawn at random, or elected as the clients whose last
updates were least like its own.

Departures from the paper:
- The global model, and blends of it with each round's weights, are candidates too (`blends`).
  Unless the learning rate is tuned, one round already forgets much.
- The first rounds are cheap refits (`refits`), and later ones are distilled (`distillation`). With
  classes they aim at a mixture of the client's class shares and the federation's.
- A gain at home is discounted by its uncertainty (`standard-errors`).
- A candidate must not clearly trail the model that the client trains alone.
- A candidate must keep a share of the global model's score with the reviewers (`floor`). That holds
  on their validation rows, so on new rows it is an estimate.
- No client reviews much more than its share (`max-load`), or an unusual site would review everyone.
- Reviewers are random by default, since the least similar are harsher than the rest as a whole.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import MASKS
from fedgen_app.queries.records import model_record
from fedgen_app.strategies.averaging import Aggregated, arrays_from
from fedgen_app.strategies.lifecycle import State
from fedgen_app.strategies.personal import election
from fedgen_app.strategies.personal.election import Enrollments, Reviewers
from fedgen_app.strategies.personalized import Personalized


class LGFL(Personalized):
    def __init__(self, base: Strategy, settings: Settings) -> None:
        super().__init__(base, settings)
        # By node id, from the last round in which both trained. NaN if there was none.
        self.similarity = np.zeros((0, 0), dtype=np.float32)
        self._sent: Arrays = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # If everyone trains in every round, only the last round's similarities count.
        may_be_last = server_round == self.settings.rounds or self.settings.patience
        needed = may_be_last or self.settings.federation.participation < 1
        if needed and self.settings.lgfl.election != "random":
            self._sent = {name: each.numpy() for name, each in arrays.items() if name != MASKS}
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        replies, sent, self._sent = list(replies), self._sent, {}
        if sent:  # before the base strategy, which may change the replies
            nodes = [reply.metadata.src_node_id for reply in replies]
            trained = arrays_from(replies, model_record(replies[0].content))
            self._grow_similarity(nodes)
            self.similarity[np.ix_(nodes, nodes)] = election.similarities(sent, trained)
        return super().aggregate_train(server_round, replies)

    def state_dict(self) -> State:
        return super().state_dict() | {"similarity": self.similarity}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.similarity = state["similarity"]

    def choose_reviewers(
        self, nodes: Mapping[str, int], enrollments: Enrollments, assigned: Reviewers
    ) -> Reviewers:
        lgfl = self.settings.lgfl
        generator = np.random.default_rng(derive_seed(self.settings.seed, "reviewers"))
        names, rankings = sorted(enrollments), {}
        ids = np.array([nodes[name] for name in names])
        if lgfl.election != "random":
            self._grow_similarity(nodes.values())
        for author in generator.permutation(len(names)):
            order = generator.permutation(len(names))
            if lgfl.election != "random":
                # A pair that never trained together counts as neither alike nor opposed.
                similarity = np.nan_to_num(self.similarity[ids[author], ids[order]])
                order = order[np.argsort(similarity, kind="stable")]
            if names[author] not in assigned:
                rankings[names[author]] = [names[index] for index in order]
        available = election.remaining_capacity(enrollments, assigned)
        return election.assign_reviewers(rankings, available, lgfl.reviewer_count, lgfl.max_load)

    def _grow_similarity(self, nodes: Iterable[int]) -> None:
        if (missing := max(nodes) + 1 - len(self.similarity)) > 0:
            self.similarity = np.pad(self.similarity, (0, missing), constant_values=np.nan)
