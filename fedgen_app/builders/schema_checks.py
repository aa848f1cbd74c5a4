"""The settings that name classes or features, once those are known."""

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.normalize import column_key
from fedgen_app.config.settings import Settings, TrainingSettings
from fedgen_app.config.strategies import FedGenSettings
from fedgen_app.datasets.schema import Schema


def class_weights(training: TrainingSettings, schema: Schema) -> list[float] | None:
    """Scaled so that the mean training row weighs 1, and the learning rate keeps its meaning."""
    chosen, rows = training.class_weights, schema.class_rows
    if not chosen:
        return None
    if isinstance(chosen, dict):
        named = {
            schema.class_index(name, "training.class-weights"): chosen[name] for name in chosen
        }
        weights = [named.get(index, 1.0) for index in range(len(rows))]
    else:
        weights = [1 / max(count, 1) for count in rows]
    mean = sum(weight * count for weight, count in zip(weights, rows, strict=True)) / sum(rows)
    return [weight / mean for weight in weights]


def named_features(fedgen: FedGenSettings, schema: Schema) -> tuple[set[int], set[int]]:
    """The places of the features to trust, and of those to drop."""
    places = {column_key(name): place for place, name in enumerate(schema.names)}
    left_out = {column_key(name): why for name, why in schema.plan.left_out.items()}

    def place_of(name: str, setting: str) -> int:
        if (key := column_key(name)) in places:
            return places[key]
        fix = f"It {left_out[key]}." if key in left_out else suggest(name, schema.names)
        raise FedGenError(f"fedgen.{setting}: there is no feature '{name}'. {fix}")

    trusted = {place_of(name, "trust") for name in fedgen.trust}
    # A column that is no feature is dropped already.
    dropped = {place_of(name, "drop") for name in fedgen.drop if column_key(name) not in left_out}
    if len(dropped) == len(schema.features):
        raise FedGenError("fedgen.drop names every feature. Leave at least one to learn from.")
    return trusted, dropped


def check_against_schema(settings: Settings, schema: Schema) -> None:
    """Refuse now what would otherwise fail after training, or on every client."""
    class_weights(settings.training, schema)
    if settings.global_strategy == "fedgen":
        named_features(settings.fedgen, schema)
    if settings.threshold is not None and len(schema.classes) != 2:
        raise FedGenError(
            f"threshold is for two classes, and there are {len(schema.classes)}. Remove it; "
            "training.class-weights works with any number."
        )
    reads = {"mlp": [1], "gru": [2], "cnn": [2, 3]}.get(settings.model.name, [1, 2, 3])
    if len(schema.row_shape) not in reads:
        holds = "images" if len(schema.row_shape) == 3 else "no sequences"
        raise FedGenError(
            f"The {settings.model.name} cannot read this data, which has {holds}. Remove the "
            "model setting, or see docs/sequences.md."
        )
