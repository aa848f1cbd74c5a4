"""Whether a site's answer has the form that the question calls for, and possible figures."""

import numpy as np

from fedgen_app.audit import PROFILE, SCATTER
from fedgen_app.audit.measure import Arrays
from fedgen_app.audit.sample import MISSING
from fedgen_app.audit.slopes import Steepness

Shapes = dict[str, tuple[int, ...]]

ROW_COUNTS = ("class_rows", "sampled_rows", "freedom", "rows")
WHOLE_NUMBERS = (*ROW_COUNTS, "widths", "roles", "pairs")
NEVER_NEGATIVE = (*WHOLE_NUMBERS, "variance", "scatter", "class_scatter", "squares")


def validate_statistics(
    stage: str, question: Arrays, told: Arrays, widths: list[int], classes: int, rows: int
) -> str | None:
    """`widths` are each feature's audited inputs, and `rows` are all that the site may draw on."""
    shapes = _shapes(stage, question, told, widths, classes)
    if odd := shapes.keys() ^ told.keys():
        return f"its figures {'include' if min(odd) in told else 'lack'} '{min(odd)}'"
    for name, values in told.items():
        if values.shape != shapes[name]:
            return (
                f"its figures have '{name}' shaped {list(values.shape)}, not {list(shapes[name])}"
            )
        if values.dtype.kind not in ("iu" if name in WHOLE_NUMBERS else "iuf"):
            return f"its figures have '{name}' as {values.dtype}"
        if not np.isfinite(values).all():
            return "its figures are not finite"
        if name in NEVER_NEGATIVE and (values < 0).any():
            return f"its figures have a negative '{name}'"
        if name in ROW_COUNTS:
            claimed = values.sum(dtype=np.float64)
            if claimed > rows or not (claimed or name == "freedom"):
                return f"its figures claim {claimed:.0f} rows, and it declared {rows}"
    if stage == PROFILE and (told["widths"].tolist() != widths or told["roles"].max() > MISSING):
        return "its figures are of other features"
    if "hits" in told and max(abs(told[name]).max() for name in ("hits", "joint_hits")) > 2 * rows:
        return "its figures have more hits than rows"  # blurring may add a few, but never so many
    return None


def _shapes(stage: str, question: Arrays, told: Arrays, widths: list[int], classes: int) -> Shapes:
    if stage == PROFILE:
        return {
            **dict.fromkeys(["widths", "scatter", "class_scatter"], (len(widths),)),
            **dict.fromkeys(["roles", "mean", "variance"], (sum(widths),)),
            **dict.fromkeys(["class_rows", "sampled_rows"], (classes,)),
            "class_means": (classes, sum(widths)),
        }
    if stage == SCATTER:
        columns = int(question["columns"].sum())
        halves = 2 if len(told.get("freedom", ())) > 1 else 1
        return {"triangles": (halves, columns * (columns + 1) // 2), "freedom": (halves,)}
    blocks = max(len(told.get("rows", ())), 1)
    features, asked = len(question["features"]), len(question["classes"])
    return {
        "rows": (blocks, asked),
        "hits": (blocks, asked, features),
        "pairs": (blocks + 1,),
        "squares": (2, features),
        "design": (3,),
        "slopes": (blocks + 1, len(question["sloped"]), len(Steepness())),
        "joint_hits": (asked, len(question["joint_biases"])),
    }
