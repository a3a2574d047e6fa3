"""A fitted polynomial, as stored in models/polyfit.json."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from logitlab.base.arrays import Floats
from logitlab.base.errors import counted, quoted
from logitlab.base.records import NoCurve, Record, StoredModel, parse_model
from logitlab.base.settings import ReadSettings
from logitlab.polynomial.basis import Basis
from logitlab.polynomial.least_squares import CurveFit

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_NEGLIGIBLE = 1e-12  # share of the curve's size below which a term is left out of the formula


class StoredCurve(Record):
    """The curve in the basis that it was fitted in. Raw powers would lose digits."""

    nodes: list[float]
    scales: list[PositiveFloat]
    coefficients: list[float]
    root: list[list[float]]  # (AᵀA)^−½, which gives the bands under one variance

    @classmethod
    def of(cls, fit: CurveFit) -> Self:
        return cls(
            nodes=fit.basis.nodes.tolist(),
            scales=fit.basis.scales.tolist(),
            coefficients=fit.coefficients.tolist(),
            root=fit.root.tolist(),
        )

    @property
    def basis(self) -> Basis:
        return Basis(np.array(self.nodes), np.array(self.scales))

    @property
    def lengths(self) -> set[int]:
        """The numbers of terms that the parts imply, which agree unless the file is damaged."""
        rows = map(len, [self.coefficients, *self.root])
        return {len(self.nodes) + 1, len(self.scales) + 1, len(self.root), *rows}


class VarianceFunction(Record):
    """The variance at each knot. It is interpolated between them, and constant beyond them."""

    knots: list[float]
    ratios: list[PositiveFloat]  # to the variance of all residuals
    t_quantiles: list[PositiveFloat]  # larger where few rows tell the variance
    root: list[list[float]]  # of the coefficients' sandwich covariance, in place of (AᵀA)^−½

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        if not 0 < len(self.knots) == len(self.ratios) == len(self.t_quantiles):
            raise ValueError("its variances do not match their knots")
        return self

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the ratio and the t quantile at each x."""
        ratios = np.exp(np.interp(x, self.knots, np.log(self.ratios)))
        return ratios, np.interp(x, self.knots, self.t_quantiles)


class StraightLine(Record):
    """scikit-learn's straight line through all rows."""

    intercept: float
    slope: float
    rmse: float | None  # held out, on the polynomial's folds
    r2: float | None

    def predict(self, x: Floats) -> Floats:
        return self.intercept + self.slope * np.asarray(x, dtype=np.float64)


class DegreeScore(Record):
    degree: NonNegativeInt
    train_rmse: float
    rmse: float | None  # held out; None if some fold's training rows leave the curve open


class SizeScore(Record):
    rows: PositiveInt  # training rows
    train_rmse: float
    rmse: float  # held out
    best_degree: NonNegativeInt  # the degree with the least held-out error at this size


class HeldOutErrors(Record):
    """Squared held-out errors summed over fixed groups of rows, to pair one run with another."""

    digest: str  # of the row numbers and their y, so that curves on different x can be paired
    rows: list[PositiveInt]
    squares: list[NonNegativeFloat]


class Polynomial(StoredModel):
    KIND = "polynomial"

    x: str
    y: str
    source: str  # the file's name
    read: ReadSettings
    simulated: bool
    rows: PositiveInt
    dropped: NonNegativeInt  # rows with a missing value in x or y
    x_range: tuple[float, float]  # rounded outwards
    degree: NonNegativeInt
    auto_degree: bool
    rmse: float | None  # held out, by cross-validation
    r2: float | None
    undefined: dict[str, str]  # name of a field that is or holds None -> reason
    estimates: list[float | None]  # w₀…w_D, for display
    std_errors: list[float | None]
    residual_sd: NonNegativeFloat | None
    t_quantile: PositiveFloat | None  # standard errors from the curve to the edge of a 95% band
    line: StraightLine | None
    influential: list[dict[str, float | None]]  # the stage prints such rows, and stores none
    degree_curve: list[DegreeScore]
    learning_curve: list[SizeScore]
    curve: StoredCurve
    wider: StoredCurve | None = None  # of a higher degree, for the bands around a chosen one
    variance: VarianceFunction | None = None  # None: one variance at every x
    held_out: HeldOutErrors | None

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        lengths = self.curve.lengths | {len(self.estimates), len(self.std_errors)}
        of_bands = (self.wider or self.curve).lengths
        if self.variance:
            of_bands |= {len(self.variance.root), *map(len, self.variance.root)}
        if lengths != {self.degree + 1} or len(of_bands) > 1:
            raise ValueError("its coefficients do not match its degree")
        if self.held_out and len(self.held_out.rows) != len(self.held_out.squares):
            raise ValueError("its held-out errors do not match their groups")
        return self

    def predict(self, x: Floats) -> Floats:
        """Return the curve at each x, or NaN where x is missing or the result overflows."""
        x = np.asarray(x, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            return _finite(self.curve.basis.evaluate(np.array(self.curve.coefficients), x))

    def confidence_band(self, x: Floats) -> tuple[Floats, Floats]:
        """Return 95% bounds on the mean of y at each x. They are NaN if `residual_sd` is None."""
        return self._band(x, for_new_row=False)

    def prediction_band(self, x: Floats) -> tuple[Floats, Floats]:
        """Return 95% bounds on one new y at each x. They are NaN if `residual_sd` is None."""
        return self._band(x, for_new_row=True)

    def predict_columns(self, x: Floats) -> dict[str, np.ndarray]:
        x = np.asarray(x, dtype=np.float64)
        lower, upper = self.prediction_band(x)
        outside = (x < self.x_range[0]) | (x > self.x_range[1])
        middle = self.predict(x)
        return {"prediction": middle, "lower": lower, "upper": upper, "extrapolated": outside}

    def formula(self) -> str:
        """Return the right-hand side in raw powers of x, to six digits, such as `3 + 2·x`."""
        if None in self.estimates:
            return f"a polynomial in x ({self.undefined['estimates']})"
        smallest = _NEGLIGIBLE * max(map(abs, self.curve.coefficients))
        reach = max(map(abs, self.x_range)) or 1.0
        text = ""
        for power, estimate in enumerate(self.estimates):
            if estimate and abs(estimate) > smallest:
                exponent = str(power).translate(_SUPERSCRIPTS) if power > 1 else ""
                term = f"{abs(estimate):.6g}" + (f"·x{exponent}" if power else "")
                text += f" {'-' if estimate < 0 else '+'} {term}"
            smallest /= reach
        return (text[3:] if text.startswith(" +") else f"-{text[3:]}") if text else "0"

    @property
    def counted_rows(self) -> str:
        return counted(self.rows, "simulated row" if self.simulated else "row")

    def describe(self) -> list[str]:
        chosen = " (chosen by cross-validation)" if self.auto_degree else ""
        rows = self.counted_rows
        if self.dropped:
            rows += f"; {counted(self.dropped, 'incomplete row')} left out"
        lines = [
            f"{quoted(self.y)} from {quoted(self.x)}: degree {self.degree}{chosen} on {rows}",
            f"y = {self.formula()}",
            self._describe_error(),
        ]
        if self.variance and self.residual_sd:
            deviations = self.residual_sd * np.sqrt(self.variance.ratios)
            lines.append(
                f"the residual standard deviation varies with x, from {deviations.min():.3g} to "
                f"{deviations.max():.3g}; the bands allow for that, and the standard errors do not"
            )
        return lines

    def _describe_error(self) -> str:
        if self.rmse is None:
            return f"held-out RMSE is undefined: {self.undefined['rmse']}"
        text = f"held-out RMSE {self.rmse:.4g}"
        if self.r2 is not None:
            text += f", R² {self.r2:.4g}"
        fixed = next((each.rmse for each in self.degree_curve if each.degree == self.degree), None)
        if self.auto_degree and fixed is not None:
            text += f", choosing the degree anew for each fold (RMSE {fixed:.4g} at this degree)"
        if self.line and self.line.rmse is not None:
            text += f"; the straight line's RMSE is {self.line.rmse:.4g}"
        return text

    def _band(self, x: Floats, for_new_row: bool) -> tuple[Floats, Floats]:
        x = np.asarray(x, dtype=np.float64)
        if self.residual_sd is None or self.t_quantile is None:
            return np.full(x.shape, np.nan), np.full(x.shape, np.nan)
        curve = self.wider or self.curve
        own, root = self.predict(x), np.array((self.variance or curve).root)
        noise, t_quantile = self.variance.at(x) if self.variance else (1, self.t_quantile)
        with np.errstate(over="ignore", invalid="ignore"):
            middle = curve.basis.evaluate(np.array(curve.coefficients), x)
            ratio = curve.basis.leverages(root, x.ravel()).reshape(x.shape)
            half = t_quantile * self.residual_sd * np.sqrt(ratio + noise if for_new_row else ratio)
            return _finite(np.minimum(middle - half, own)), _finite(np.maximum(middle + half, own))


def load_curve(path: Path) -> Polynomial | None:
    return parse_curve(path.read_bytes(), str(path))


def parse_curve(text: bytes | str, place: str) -> Polynomial | None:
    """Return the polynomial in a model file, or None if the project has no curve."""
    model = parse_model(text, place, Polynomial, NoCurve)
    return model if isinstance(model, Polynomial) else None


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)
