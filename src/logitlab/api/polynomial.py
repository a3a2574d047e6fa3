"""The polynomial fit as a scikit-learn estimator."""

from contextlib import nullcontext
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from logitlab.base import limits
from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.resources import single_threaded_blas
from logitlab.polynomial.cross_validation import FoldFactors
from logitlab.polynomial.least_squares import BLOCK_ROWS, fit_curve, in_blocks
from logitlab.prediction.frames import as_pandas


class PolynomialRegressor(RegressorMixin, BaseEstimator):
    """Least-squares polynomial in one variable, of degree 0 to 30 or "auto".

    X is one column or one-dimensional. After `fit`, `degree_` is the degree and `coef_` holds
    w₀…w_D, the coefficients of the raw powers. They are for reading: `predict` uses a basis that
    keeps its digits, so it works even where a coefficient is NaN for lying outside float64's range.
    """

    def __init__(self, degree: int | Literal["auto"] = 3) -> None:
        self.degree = degree

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        degree, highest = self.degree, limits.POLYNOMIAL_DEGREE
        if degree != "auto" and not (isinstance(degree, Integral) and 0 <= degree <= highest):
            raise LogitlabError(
                f'degree is {degree!r}, but should be a whole number from 0 to {highest} or "auto".'
            )
        xs, ys = self._read_x(X, reset=True), _column(y, "y")
        if len(xs) != len(ys):
            raise LogitlabError(f"X has {len(xs)} rows and y has {len(ys)}. Give one y for each x.")
        blocks = in_blocks(xs, ys)
        with single_threaded_blas() if len(xs) > BLOCK_ROWS else nullcontext():
            if degree == "auto":
                degree = FoldFactors.of(blocks, highest).best_degree()
            fit = fit_curve(blocks, int(degree))
        self.degree_, self.coef_, self.curve_ = int(degree), fit.powers, fit.curve
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return the curve at each x, or NaN where x is missing."""
        check_is_fitted(self)
        return self.curve_(self._read_x(X, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        return tags

    def _read_x(self, X: ArrayLike, reset: bool) -> Floats:
        xs = _column(X := as_pandas(X), "X")
        if hasattr(X, "columns") or hasattr(self, "feature_names_in_"):
            named = X if hasattr(X, "columns") else xs[:, None]
            validate_data(self, named, reset=reset, skip_check_array=True)
        if reset:
            self.n_features_in_ = 1
        return xs


def _column(values: ArrayLike, name: str) -> Floats:
    # scikit-learn's checks take longer than a small fit does, and a float array needs none of them.
    if type(values) is np.ndarray and values.dtype == np.float64:
        array = values
    elif values is None:
        raise LogitlabError(f"{name} is None. Give one column of numbers.")
    else:
        values = np.asarray(values) if hasattr(values, "sparse") else values  # of pandas
        array = check_array(
            values, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name=name
        )
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise LogitlabError(f"{name} has shape {array.shape}. Give one column of numbers.")
    return array.ravel()
