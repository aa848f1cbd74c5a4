"""These are the tasks that `data.task` can name.

Beside the `Task` interface, each class has `check_labels` and `describe_labels` for a site, `agree`
for the server, and `matches` for a resumed run.
"""

from fedgen_app.tasks.classification import Classification

AnyTask = Classification
TASKS: dict[str, type[AnyTask]] = {"classification": Classification}
