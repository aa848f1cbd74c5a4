"""Download a public data set from its publisher."""

import hashlib
from pathlib import Path
from zipfile import BadZipFile

import httpx
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import warn
from fedgen_app.datasets.public.catalogue import CATALOGUE, Download

CONNECT_TIMEOUT, READ_TIMEOUT = 10, 60  # seconds


def download(name: str, folder: Path) -> None:
    data = CATALOGUE[name]
    warn(f"downloading {name} ({data.credit}; licence: {data.licence}). It is kept for later runs.")
    advice = f"Or set FEDGEN_DATA to a folder that holds {name}/, as docs/paper.md describes."
    files = {each.name: _fetch(each, advice) for each in data.downloads}
    try:
        data.write_files(files, folder)
    except (BadZipFile, KeyError, ValueError) as error:
        raise FedGenError(
            f"The download of {name} is not as it was published ({error}). Try again. {advice}"
        ) from None


def _fetch(file: Download, advice: str) -> bytes:
    content, timeout = bytearray(), httpx.Timeout(READ_TIMEOUT, connect=CONNECT_TIMEOUT)
    columns = TextColumn(file.name), BarColumn(), DownloadColumn(), TransferSpeedColumn()
    try:
        with httpx.stream("GET", file.url, timeout=timeout, follow_redirects=True) as response:
            if not response.is_success:
                raise FedGenError(
                    f"Cannot download {file.url}: the server answers {response.status_code} "
                    f"{response.reason_phrase}. Try again later. {advice}"
                )
            size = response.headers.get("Content-Length", "")
            with Progress(*columns, console=Console(stderr=True)) as progress:
                task = progress.add_task("", total=int(size) if size.isdigit() else None)
                for chunk in response.iter_bytes():
                    content += chunk
                    progress.update(task, completed=response.num_bytes_downloaded)
    except httpx.HTTPError as error:
        raise FedGenError(
            f"Cannot download {file.url}: {str(error).rstrip('.') or type(error).__name__}. "
            f"Connect to the internet, which is needed only once. {advice}"
        ) from None
    for method, checksum in {"md5": file.md5, "sha256": file.sha256}.items():
        if checksum and hashlib.new(method, content, usedforsecurity=False).hexdigest() != checksum:
            raise FedGenError(f"{file.url} fails its checksum. Try again. {advice}")
    return bytes(content)
