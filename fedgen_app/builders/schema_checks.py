"""Check the settings that name classes, features or a network against the agreed schema."""

from fedgen_app.builders.audit_inputs import audit_features
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.names import MODEL_AXES
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema


def check_against_schema(settings: Settings, schema: Schema) -> None:
    """Refuse now what would otherwise fail after training, or on every client."""
    schema.task.class_weights(settings.training.class_weights)
    if settings.threshold is not None:
        schema.task.check_threshold()
    if settings.global_strategy == "fedsr" and not schema.task.has_classes:
        raise FedGenError(
            "fedsr keeps a distribution for each class, so it needs classes. Try fediir."
        )
    if settings.personal.metric == "balanced-accuracy" and not schema.task.has_classes:
        raise FedGenError("personal.metric is for classes. Remove it.")
    if settings.global_strategy == "fedgen":
        audit_features(schema).resolve(settings.fedgen.trust, settings.fedgen.drop)
    if len(schema.row_shape) not in MODEL_AXES.get(settings.model.name, (1, 2, 3)):
        holds = "images" if len(schema.row_shape) == 3 else "no sequences"
        raise FedGenError(
            f"The {settings.model.name} cannot read this data, which has {holds}. Remove the "
            "model setting, or see docs/tasks.md."
        )
