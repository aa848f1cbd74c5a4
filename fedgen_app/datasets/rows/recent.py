"""Parsed files are kept for this process's next run, since a comparison has many on one file."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.fingerprint import stat_files

if TYPE_CHECKING:
    from fedgen_app.datasets.rows.site_file import SiteFile

# These decide what becomes of a file's rows, and not how it is read.
APPLIED_AFTER_READING = {
    *("test", "test_clients", "skip_clients", "partition", "validation_share", "test_share"),
    *("inject", "inject_layout", "label_noise"),
}


class RecentFiles:
    """This cache holds files for only one set of reading settings, so memory stays one run's."""

    def __init__(self) -> None:
        self._reading = ""
        self._files: dict[Hashable, SiteFile] = {}

    def open(self, source: str, data: DataSettings, site: str) -> "SiteFile":
        from fedgen_app.datasets.files.read import read_source  # these bring pyarrow
        from fedgen_app.datasets.rows.site_file import SiteFile

        reading = f"{data.by_cell} {data.model_dump_json(exclude=APPLIED_AFTER_READING)}"
        if reading != self._reading:
            self._reading, self._files = reading, {}
        if (key := (source, site, *stat_files([source]))) not in self._files:
            self._files[key] = SiteFile.opened(read_source, source, data, site)
        return self._files[key]

    def clear(self) -> None:
        self._files = {}
