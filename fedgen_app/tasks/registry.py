"""These are the tasks that `data.task` can name. `datasets/label_statistics.py` agrees them."""

from typing import Annotated

from pydantic import Field

from fedgen_app.tasks.classification import Classification
from fedgen_app.tasks.regression import Regression
from fedgen_app.tasks.survival import Survival

AnyTask = Annotated[Classification | Regression | Survival, Field(discriminator="name")]
TASKS: dict[str, type[AnyTask]] = {
    "classification": Classification,
    "regression": Regression,
    "survival": Survival,
}
