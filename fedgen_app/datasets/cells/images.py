"""Read columns of images, which are either encoded in the cells or named by paths."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fedgen_app.common.arrays import Indices, Numbers
from fedgen_app.common.errors import LONGEST_CELL_SHOWN, CellError
from fedgen_app.datasets.cells.column import Column

IMAGES_SAMPLED = 50
WHITE_LEVELS = (1, 255, 1023, 4095, 16_383, 65_535)
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def image_contents(column: Column) -> Iterator[bytes]:
    return (_image_bytes(column, index) for index in range(len(column.cells)))


def _image_bytes(column: Column, index: int) -> bytes:
    """Return an image's bytes. A path starts from the folder of the file that holds it."""
    value = column.cells[index].as_py()
    if isinstance(value, str):
        try:
            value = (Path(column.sheet.source).parent / value.replace("\\", "/")).read_bytes()
        except OSError as error:
            _refuse(column, index, f"cannot be read: {error.strerror}. Correct the path.")
    return value if isinstance(value, bytes) else b""


def open_images(column: Column) -> Iterator[Image.Image]:
    """Yield each image upright and in 8-bit RGB, whatever the file's mode."""
    window, factor = _intensity_window(column), column.factor
    for index, content in enumerate(image_contents(column)):
        try:
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
            levels = _deep_levels(content) if window or image.mode[0] in "IF" else None
            if levels is None and factor != 1:
                levels = np.asarray(image.convert("RGB"), dtype=np.float64)
            if levels is not None:
                black, white = window or (0, _default_white(image, levels))
                scaled = (levels * factor - black) * 255 / (white - black)
                image = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
            elif image.has_transparency_data:
                background = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(background, image.convert("RGBA"))
            image = image.convert("RGB")
        except UNREADABLE:
            _refuse(column, index, "is not an image that can be opened. Replace it, or remove it.")
        yield image


def _intensity_window(column: Column) -> tuple[float, float] | None:
    """Return the black and white levels of training or, if that had 8 bits, of this file."""
    if not column.parsing:
        return None
    if column.parsing.intensities:
        return column.parsing.intensities
    span = intensity_range(column, np.arange(len(column.sheet)), 1)
    return span and (0, next((top for top in WHITE_LEVELS if span[1] <= 1.15 * top), span[1]))


def intensity_range(column: Column, rows: Indices, min_count: int) -> tuple[float, float] | None:
    """Return the darkest and brightest levels of images deeper than 8 bits, rounded outwards.

    The most extreme images do not count, so that the range reveals no single image.
    """
    extremes = []
    for row in rows[:: max(1, len(rows) // IMAGES_SAMPLED)].tolist():
        with suppress(*UNREADABLE, CellError):
            if (levels := _deep_levels(_image_bytes(column, row))) is not None:
                # A hot pixel lies far above all others.
                low, high = np.quantile(levels, [0, 0.99]) * column.factor
                top = levels.max() * column.factor
                extremes.append((low, high if top - low > 8 * (high - low) > 0 else top))
    if not extremes:
        return None
    lows, highs = np.sort(extremes, axis=0).T
    rank = min(min_count, (len(extremes) + 1) // 2)
    low, high = lows[rank - 1], highs[-rank]
    step = 2.0 ** np.floor(np.log2((high - low) or abs(high) or 1)) / 8
    return float((low // step) * step), float((high // step + 1) * step)


def _deep_levels(content: bytes) -> Numbers | None:
    """Return an upright image's levels if it has over 8 bits a channel, which `convert` clips."""
    image = Image.open(io.BytesIO(content))
    if image.mode[0] in "IF":
        return np.nan_to_num(np.asarray(ImageOps.exif_transpose(image), dtype=np.float64))
    if not re.search(r"RGB[AX]?;16[BLN]", str(image.tile)):
        return None
    # Pillow keeps only the high byte of 16-bit colour. The other byte order gives the low one.
    swapped = Image.open(io.BytesIO(content))
    swapped.tile = [each._replace(args=_other_byte_order(each.args)) for each in swapped.tile]
    high, low = (np.asarray(ImageOps.exif_transpose(each))[..., :3] for each in (image, swapped))
    return 256.0 * high + low


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_byte_order(arguments[0]), *arguments[1:]
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


def _default_white(image: Image.Image, levels: Numbers) -> int:
    """Return the white level of a high-bit-depth image, for a model trained on 8 bits."""
    fits = (top for top in (1, 255) if levels.max() <= top and not image.mode.startswith("I;16"))
    return next(fits, 65_535)


def read_pixels(column: Column, size: int) -> NDArray[np.uint8]:
    pixels = np.zeros((len(column.sheet), size, size, 3), dtype=np.uint8)
    for index, image in enumerate(() if column.is_absent else open_images(column)):
        pixels[index] = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return pixels


def _refuse(column: Column, index: int, problem: str) -> NoReturn:
    path = column.cells[index].as_py() if column.cells.type == pa.string() else None
    shown = "/".join(Path(path or "").parts[-2:])[-LONGEST_CELL_SHOWN:]
    raise CellError(column.sheet.location(column.name, index), shown, problem)
