"""Run `flower-superlink` with its port closed to other accounts. It takes that command's flags."""

from fedgen_app.launcher.long_polls import LongPolls
from fedgen_app.launcher.same_user import SameUserOnly
from fedgen_app.transport.flower_internals.superlink import run_superlink

if __name__ == "__main__":
    run_superlink(lambda app: SameUserOnly(LongPolls(app)))
