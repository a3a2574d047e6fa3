"""Polynomial fits beside the most accurate call that NumPy has."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from logitlab import PolynomialRegressor

SIZES = ((200, 3), (10_000, 3), (1_000_000, 1), (1_000_000, 3), (1_000_000, 10))


def cases() -> Iterator[tuple[str, dict[str, Callable[[], object]]]]:
    random = np.random.default_rng(0)
    for rows, degree in SIZES:
        yield _case(f"{rows:,} rows", random.uniform(150, 200, rows), degree)
    yield _case("1,000,000 skewed rows", random.lognormal(0, 1, 1_000_000), 10)


def _case(name: str, x: np.ndarray, degree: int) -> tuple[str, dict[str, Callable[[], object]]]:
    y = np.sqrt(x) + np.random.default_rng(1).standard_normal(len(x))
    return f"polynomial, {name}, degree {degree}", {
        "logitlab": partial(PolynomialRegressor(degree).fit, x, y),
        "numpy Polynomial.fit": partial(np.polynomial.Polynomial.fit, x, y, degree),
    }
