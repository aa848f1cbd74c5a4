"""Check before starting for errors that would be slow or confusing to meet under Flower and Ray."""

from fedgen_app.builders.schema_checks import check_against_schema
from fedgen_app.common.plugins import is_import_path
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.continuation import Continuation
from fedgen_app.datasets.inspection import Inspection, inspect_sites
from fedgen_app.datasets.sites import Sites


def check_before_start(settings: Settings, sites: Sites, trains_here: bool = True) -> Inspection:
    """Check the code and data of a simulation, whose nodes share those of this machine."""
    check_code(settings, trains_here)
    inspection = inspect_sites(sites, settings, earlier=continuation_for(settings, sites))
    check_against_schema(settings, inspection.schema)
    return inspection


def continuation_for(settings: Settings, sites: Sites) -> Continuation | None:
    if not settings.from_:
        return None
    from fedgen_app.results.earlier_run import EarlierRun  # it imports torch

    return EarlierRun.of(settings).continuation(
        sites.training, [*filter(sites.is_held_out, sites.names)]
    )


def check_code(settings: Settings, trains_here: bool = True) -> None:
    """Check the device and the user's classes, each only if it could fail: they import torch."""
    if trains_here and settings.device in ("cuda", "mps"):
        from fedgen_app.training.devices import choose_device

        choose_device(settings.device)
    if is_import_path(settings.model.name):
        from fedgen_app.models.build import find_network

        find_network(settings.model.name, settings.model.arguments)
    if is_import_path(settings.global_strategy or ""):
        from fedgen_app.strategies.registry import build_strategy

        build_strategy(settings)
