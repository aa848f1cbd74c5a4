"""Read a few rows of many columns of numbers at once, for the small clients of a pooled file."""

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices

CELLS_READ_AHEAD = 2**17


class NumberBlock:
    """It keeps a stretch of rows as one array, since the next client's rows often follow."""

    def __init__(self, columns: list[NDArray[np.float64]]) -> None:
        self._columns, self._start, self._stretch = columns, 0, np.empty((0, 0))
        self._length = CELLS_READ_AHEAD // max(len(columns), 1)
        self._last = -1  # of the previous request. A file of one client is never read ahead.

    def take(self, rows: Indices) -> NDArray[np.float64]:
        """Return a copy of these rows, as `[columns, rows]`."""
        if not len(rows):
            return np.empty((len(self._columns), 0))
        first, last, before = int(rows.min()), int(rows.max()), self._last
        self._last = last
        if not self._start <= first <= last < self._start + self._stretch.shape[1]:
            if not 0 <= before < first <= last < before + self._length // 2:
                return np.array([each[rows] for each in self._columns], float)
            stretch = [each[first : first + self._length] for each in self._columns]
            self._start, self._stretch = first, np.array(stretch, float)
        return self._stretch.take(rows - self._start, axis=1)
