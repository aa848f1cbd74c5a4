"""Columns of images: encoded in the cells, or named by paths."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fedgen_app.datasets.cells.column import Column
from fedgen_app.errors import LONGEST_CELL_SHOWN, CellError


def image_contents(column: Column) -> Iterator[bytes]:
    """A path starts from the folder of the file that holds it."""
    for index, cell in enumerate(column.cells):
        value = cell.as_py()
        if isinstance(value, str):
            try:
                value = (Path(column.sheet.source).parent / value.replace("\\", "/")).read_bytes()
            except OSError as error:
                _refuse(column, index, f"cannot be read: {error.strerror}. Correct the path.")
        yield value if isinstance(value, bytes) else b""


def open_images(column: Column) -> Iterator[Image.Image]:
    """Upright and in RGB, whatever the file's mode."""
    for index, content in enumerate(image_contents(column)):
        try:
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
            if image.mode[0] in "IF":  # more than eight bits, which `convert` would clip
                levels = np.nan_to_num(np.asarray(image, dtype=np.float64))
                white = next((top for top in (1, 255) if levels.max() <= top), 65_535)
                white = 65_535 if image.mode.startswith("I;16") else white
                image = Image.fromarray((levels * 255 / white).clip(0, 255).astype(np.uint8))
            elif image.has_transparency_data:
                image = Image.alpha_composite(
                    Image.new("RGBA", image.size, "white"), image.convert("RGBA")
                )
            image = image.convert("RGB")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            _refuse(column, index, "is not an image that can be opened. Replace it, or remove it.")
        yield image


def read_pixels(column: Column, size: int) -> NDArray[np.uint8]:
    pixels = np.zeros((len(column.sheet), size, size, 3), dtype=np.uint8)
    for index, image in enumerate(() if column.is_absent else open_images(column)):
        pixels[index] = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return pixels


def _refuse(column: Column, index: int, problem: str) -> NoReturn:
    path = column.cells[index].as_py() if column.cells.type == pa.string() else None
    end = "/".join(Path(path or "").parts[-2:])[-LONGEST_CELL_SHOWN:]
    raise CellError(column.sheet.place(column.name, index), end, problem)
