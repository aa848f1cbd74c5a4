"""Check that a site's reply has the form that the request calls for, and possible values."""

import numpy as np

from fedgen_app.audit import CHECK, HISTOGRAMS, MOMENTS, PROFILE, SCATTER, TOKENS, TRIAL
from fedgen_app.audit.checks import KINDS
from fedgen_app.audit.features import Features
from fedgen_app.audit.sample import MISSING
from fedgen_app.audit.slopes import Association
from fedgen_app.common.arrays import Arrays

Shapes = dict[str, tuple[int, ...]]

ROW_COUNTS = ("class_rows", "sampled_rows", "dof", "rows")
WHOLE_NUMBERS = (*ROW_COUNTS, "widths", "roles", "pairs", "counts", "units", "present")
NEVER_NEGATIVE = (*WHOLE_NUMBERS, "variance", "scatter", "class_scatter", "squares")


def validate_statistics(
    stage: str, request: Arrays, reply: Arrays, features: Features, rows: int
) -> str | None:
    """Return any problem. `rows` is the number that the site declared."""
    shapes, widths = _shapes(stage, request, reply, features), features.widths
    if (key := min(shapes.keys() ^ reply.keys(), default=None)) is not None:
        return f"its statistics {'include' if key in reply else 'lack'} '{key}'"
    for name, values in reply.items():
        if values.shape != (shape := shapes[name]):
            return f"its statistics have '{name}' shaped {list(values.shape)}, not {list(shape)}"
        if values.dtype.kind not in ("iu" if name in WHOLE_NUMBERS else "iuf"):
            return f"its statistics have '{name}' as {values.dtype}"
        if not np.isfinite(values).all():
            return "its statistics are not finite"
        if name in NEVER_NEGATIVE and (values < 0).any():
            return f"its statistics have a negative '{name}'"
        if name in ROW_COUNTS:
            claimed = values.sum(dtype=np.float64)
            if claimed > rows or not (claimed or name == "dof"):
                return f"its statistics claim {claimed:.0f} rows, and it declared {rows}"
    if stage == PROFILE and (reply["widths"].tolist() != widths or reply["roles"].max() > MISSING):
        return "its statistics are of other features"
    if stage == TRIAL and max(abs(reply[key]).max() for key in ("hits", "joint_hits")) > 2 * rows:
        return "its statistics have more hits than rows"  # rounding adds only a few
    if stage == CHECK and min(reply["slopes"][..., 1:].min(initial=0), reply["areas"].min()) < 0:
        return "its statistics have a negative weight"
    return None


def _shapes(stage: str, request: Arrays, reply: Arrays, features: Features) -> Shapes:
    widths, classes = features.widths, features.classes
    if stage == TOKENS:
        return {"rows": (classes,), "present": (classes, sum(features.tokens))}
    if stage == HISTOGRAMS:
        binnings = (features.binnings[at] for at in request["binned"])
        bins = [each.count for each in binnings if each]
        return {"counts": (sum(bins), classes), "units": (len(bins),)}
    if stage == MOMENTS:
        curved = len(request["curved"]) * request["curves"].shape[1]
        width = int(request["columns"].sum()) + curved + features.are_bins
        triangle = (width * (width + 1) // 2,)
        return {"rows": (classes,), "means": (classes, width), "triangle": triangle}
    if stage == CHECK:
        units, suspects = max(len(reply.get("slopes", ())), 1), len(request["suspects"])
        return {"slopes": (units, suspects, len(KINDS), 3), "areas": (len(request["models"]) + 1,)}
    if stage == PROFILE:
        return {
            **dict.fromkeys(["widths", "scatter", "class_scatter"], (len(widths),)),
            **dict.fromkeys(["roles", "mean", "variance"], (sum(widths),)),
            **dict.fromkeys(["class_rows", "sampled_rows"], (classes,)),
            "class_means": (classes, sum(widths)),
        }
    if stage == SCATTER:
        columns = int(request["columns"].sum())
        halves = 2 if len(reply.get("dof", ())) > 1 else 1
        return {"triangles": (halves, columns * (columns + 1) // 2), "dof": (halves,)}
    blocks = max(len(reply.get("rows", ())), 1)
    sketched, asked = len(request["features"]), len(request["classes"])
    return {
        "rows": (blocks, asked),
        "hits": (blocks, asked, sketched),
        "pairs": (blocks + 1,),
        "squares": (2, sketched),
        "design": (3,),
        "slopes": (blocks + 1, len(request["sloped"]), len(Association())),
        "joint_hits": (asked, len(request["joint_biases"])),
    }
