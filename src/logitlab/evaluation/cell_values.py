"""A column's values in words."""

import numpy as np

from logitlab.data.schema import Column


def spelled(value: float, column: Column, digits: int = 12) -> str:
    if column.kind == "date":
        return str(np.datetime64(int(np.floor(value)), "D"))
    return f"{float(f'{value:.{digits}g}') + 0:,.12g}"
