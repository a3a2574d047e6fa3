"""From a table's two columns to the stored polynomial, with all that is reported about it."""

import hashlib
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.special import stdtrit
from sklearn.linear_model import LinearRegression

from logitlab.base import limits
from logitlab.base.blocks import LocalBlocks
from logitlab.base.errors import LogitlabError, naming_settings, quoted
from logitlab.base.pooling import pool_starts
from logitlab.base.resources import single_threaded_blas
from logitlab.base.seeded import uniform
from logitlab.base.settings import PolyfitSettings, ReadSettings
from logitlab.data.names import match_key
from logitlab.data.schema import Column
from logitlab.polynomial.basis import rounded_range
from logitlab.polynomial.cross_validation import FOLDS, FoldFactors, by_fold
from logitlab.polynomial.least_squares import BLOCK_ROWS, TAIL, Points, fit_curve
from logitlab.polynomial.model import (
    DegreeScore,
    HeldOutErrors,
    Polynomial,
    SizeScore,
    StoredCurve,
    StraightLine,
)
from logitlab.polynomial.residuals import fit_variance, influential_points, typical_x
from logitlab.reader.reading import read_columns

_PLOTTED_POINTS = 2000  # more would only hide each other
_SAMPLE_SEED = 1
_SCORED_DEGREE = 10  # the degree curve runs this far, or two past the fitted degree
_SPARE_DEGREES = 3  # with two, the band misses a faint cubic or wave where the choice is flat
_LEARNING_SIZES = (5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
_BLOCK_BYTES = 24 * BLOCK_ROWS  # each row has x, y and its number

_CONSTANT_Y = "y is the same in every row"
_SATURATED = "the curve has as many coefficients as there are rows"
_OUT_OF_RANGE = "raw powers of x are too large or too small for floating point; change x's units"
_NO_HELD_OUT = "with a fold held out, the other rows do not determine a curve of this degree"


def fit_polynomial(
    settings: PolyfitSettings, simulated: bool = False, fewest_rows: int = 5
) -> tuple[Polynomial, dict[str, Any]]:
    """Return the model, and the points for its figure. `fewest_rows` is `min_level_rows`."""
    x, y, path = settings.x, settings.y, Path(settings.path)
    if x is None or y is None or match_key(x) == match_key(y):
        raise LogitlabError(
            "polyfit.x and polyfit.y must name two different columns.",
            "Set both in params.yaml, or leave {polyfit.x} empty for no curve.",
        )
    origin = {"x": x, "y": y, "source": path.name, "read": settings.read, "simulated": simulated}
    with TemporaryDirectory() as folder, single_threaded_blas():
        store = Path(folder) / "points"
        rows, digest = _copy_points(path, (x, y), settings.read, store)
        # Blocks are of one size, so that the reader's cuts change no result.
        starts = range(0, store.stat().st_size or 1, _BLOCK_BYTES)
        blocks = LocalBlocks([partial(_load_points, store, start) for start in starts])
        try:
            return _analyse(blocks, rows, digest, settings.degree, fewest_rows, origin)
        except LogitlabError as error:
            place = f"{path}, polyfit of y = {quoted(y)} on x = {quoted(x)}"
            raise error.extended(before=f"{place}: ") from None


def _copy_points(
    path: Path, names: tuple[str, str], read: ReadSettings, store: Path
) -> tuple[int, str]:
    """Copy the complete rows to `store`. Return the count of all rows, and a digest of y."""
    columns = [Column(name=name, kind="number") for name in names]
    digest, seen = hashlib.sha256(), 0
    try:
        with naming_settings({"data.read.": "polyfit.read."}), store.open("wb") as file:
            for table in read_columns(path, columns, read):
                rows = np.arange(seen, seen + table.num_rows)
                points = np.column_stack([*(column.to_numpy() for column in table.columns), rows])
                points = points[~np.isnan(points).any(axis=1)]
                file.write(points.tobytes())
                digest.update(points[:, 1:].astype("<f8").tobytes())
                seen += len(rows)
    except LogitlabError as error:
        keys = "{polyfit.path}, {polyfit.x} and {polyfit.y in params.yaml}"
        raise error.extended(after=f"{keys} choose the curve's data.") from None
    return seen, digest.hexdigest()[:32]


def _load_points(store: Path, start: int) -> Points:
    x, y, rows = np.fromfile(store, count=3 * BLOCK_ROWS, offset=start).reshape(-1, 3).T.copy()
    return Points(x, y, rows.astype(np.int64))


def _analyse(
    blocks: LocalBlocks[Points],
    rows: int,
    digest: str,
    asked: int | str,
    fewest_rows: int,
    origin: dict[str, Any],
) -> tuple[Polynomial, dict[str, Any]]:
    is_auto = asked == "auto"
    highest = limits.POLYNOMIAL_DEGREE if is_auto else _last_scored(int(asked))
    folds = FoldFactors.of(blocks, highest)
    degree = folds.best_degree() if is_auto else int(asked)
    fit, sample = fit_curve(blocks, degree), _shuffled_sample(blocks, folds.extent.count)
    # A chosen degree is chosen again without each fold, so no row helps to predict itself.
    degrees = [folds.best_degree(fold) if is_auto else degree for fold in range(FOLDS)]
    held_out, squared_error = None, math.nan
    if (groups := folds.held_out_errors(degrees)) is not None:
        squared_error = sum(groups[1].tolist())
        sizes, squares = np.add.reduceat(groups, pool_starts(groups[0], fewest_rows), axis=1)
        held_out = HeldOutErrors(digest=digest, rows=sizes, squares=squares)
    # One wild row can make a flat curve win the choice, and only shows once there is a slope.
    is_flat_by_choice = is_auto and degree == 0 and folds.basis.degree > 0
    influential = influential_points(blocks, fit_curve(blocks, 1) if is_flat_by_choice else fit)
    # The choice may have missed faint terms, so the bands are those of a higher degree.
    room = min(_SPARE_DEGREES, folds.basis.degree - degree, fit.degrees_of_freedom // 4)
    wide = fit_curve(blocks, degree + room) if is_auto and room > 0 else fit
    stored, banded = (each.in_round_basis(typical_x(each, sample)) for each in (fit, wide))
    model = Polynomial(
        **origin,
        rows=fit.extent.count,
        dropped=rows - fit.extent.count,
        x_range=rounded_range(fit.extent.x_low, fit.extent.x_high),
        degree=degree,
        auto_degree=is_auto,
        **_scores(folds, squared_error / fit.extent.count),
        undefined={},
        estimates=[_number(estimate) for estimate in fit.powers],
        std_errors=[_number(fit.residual_sd * error) for error in fit.power_errors.tolist()],
        residual_sd=_number(fit.residual_sd),
        t_quantile=_number(stdtrit(fit.degrees_of_freedom, 1 - TAIL)),
        line=_straight_line(folds),
        influential=[],
        degree_curve=_degree_curve(folds)[: _last_scored(degree) + 1],
        learning_curve=_learning_curve(folds, sample, degree),
        curve=StoredCurve.of(stored),
        wider=None if wide is fit else StoredCurve.of(banded),
        variance=fit_variance(blocks, wide, banded, sample, fewest_rows),
        held_out=held_out,
    )
    model = model.model_copy(update={"undefined": dict(_reasons_for_none(model))})
    return model, _plotted(sample, influential, fit.extent.count)


def _shuffled_sample(blocks: LocalBlocks[Points], rows: int) -> Points:
    share = 2 * _PLOTTED_POINTS / rows  # twice as many as are kept, so that there are enough
    drawn = blocks.sum(lambda points: points[uniform(points.rows, _SAMPLE_SEED) < share])
    return drawn[np.argsort(uniform(drawn.rows, _SAMPLE_SEED))[:_PLOTTED_POINTS]]


def _last_scored(degree: int) -> int:
    return min(max(degree + 2, _SCORED_DEGREE), limits.POLYNOMIAL_DEGREE)


def _reasons_for_none(model: Polynomial) -> Iterator[tuple[str, str]]:
    for prefix, scored in (("", model), ("line_", model.line)):
        if scored is None:
            yield "line", "x is the same in every row"
        elif scored.rmse is None:
            yield from ((prefix + name, _NO_HELD_OUT) for name in ("rmse", "r2"))
        elif scored.r2 is None:
            yield f"{prefix}r2", _CONSTANT_Y
    if None in model.estimates:
        yield "estimates", _OUT_OF_RANGE
    if model.residual_sd is None:
        yield from ((name, _SATURATED) for name in ("std_errors", "residual_sd", "t_quantile"))
    elif None in model.std_errors:
        yield "std_errors", _OUT_OF_RANGE


def _scores(folds: FoldFactors, mean_square: float) -> dict[str, Any]:
    r2 = 1 - mean_square / (float(folds.training_errors()[0]) or math.nan)
    return {"rmse": _number(math.sqrt(mean_square)), "r2": _number(r2)}


def _straight_line(folds: FoldFactors) -> StraightLine | None:
    if folds.basis.degree == 0:
        return None
    # The folds' R factors give the same line as the rows would, however many rows there are.
    rows = np.vstack(list(folds.r_factors))
    level, rise = LinearRegression(fit_intercept=False).fit(rows[:, :2], rows[:, -1]).coef_
    slope = rise * folds.basis.scales[0]
    intercept = folds.extent.y_low + level - slope * folds.basis.nodes[0]
    scores = _scores(folds, float(folds.mean_errors()[1][1]))
    return StraightLine(intercept=intercept, slope=slope, **scores)


def _degree_curve(folds: FoldFactors) -> list[DegreeScore]:
    errors = np.sqrt([folds.training_errors(), folds.mean_errors()[1]]).T
    return [
        DegreeScore(degree=degree, train_rmse=training, rmse=_number(held_out))
        for degree, (training, held_out) in enumerate(errors)
    ]


def _learning_curve(folds: FoldFactors, sample: Points, degree: int) -> list[SizeScore]:
    """Score small training sets from the sample, and then all the rows outside each fold."""
    available = len(sample.x) - max(len(part.x) for part in by_fold(sample))
    errors = {n: folds.mean_errors(sample, n) for n in _LEARNING_SIZES if degree < n < available}
    errors[round(folds.extent.count * (1 - 1 / FOLDS))] = folds.mean_errors()
    return [
        SizeScore(
            rows=size,
            train_rmse=math.sqrt(training[degree]),
            rmse=math.sqrt(held_out[degree]),
            best_degree=int(np.nanargmin(held_out)),
        )
        for size, (training, held_out) in errors.items()
        if np.isfinite(held_out[degree])
    ]


def _plotted(sample: Points, influential: Points, total: int) -> dict[str, Any]:
    points = (influential + sample[~np.isin(sample.rows, influential.rows)])[:_PLOTTED_POINTS]
    points = points[np.argsort(points.rows)]
    rows = {"rows": (points.rows + 1).tolist(), "influential": (influential.rows + 1).tolist()}
    return {"x": points.x.tolist(), "y": points.y.tolist(), **rows, "total": total}


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
