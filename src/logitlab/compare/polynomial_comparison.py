"""Whether a change moved the polynomial's held-out error, from the two model files alone."""

import math

import numpy as np

from logitlab.base.records import Record
from logitlab.base.wording import quoted
from logitlab.evaluation.paired import Verdict
from logitlab.polynomial.least_squares import TAIL
from logitlab.polynomial.model import HeldOutErrors, Polynomial

_ROUNDING = 2.0**-46  # a change in error below this share of the curve's size is rounding


class PolynomialChange(Record):
    verdict: Verdict
    reason: str | None = None  # why there is no interval
    degree_before: int | None
    degree_after: int | None
    rmse_before: float | None
    rmse_after: float | None
    change: float | None = None  # in held-out RMSE; negative is better
    interval: tuple[float, float] | None = None  # paired, 95%

    def describe(self) -> str:
        if self.change is None or self.interval is None:
            return f"{self.verdict}, because {self.reason}"
        if not any(self.interval):
            return f"unchanged, with a held-out RMSE of {self.rmse_after:.4g}"
        low, high = self.interval
        return (
            f"{self.verdict}: held-out RMSE {self.rmse_before:.4g} → {self.rmse_after:.4g}, "
            f"a change of {self.change:+.3g} (95% interval {low:+.3g} to {high:+.3g})"
        )


def compare_polynomials(
    before: Polynomial | None, after: Polynomial | None, tests: int = 1
) -> PolynomialChange:
    """None stands for a run without a curve. All `tests` intervals hold together at 95%."""
    unpaired = PolynomialChange(
        verdict="no baseline" if before is None else "not comparable",
        reason=_obstacle(before, after),
        degree_before=before.degree if before else None,
        degree_after=after.degree if after else None,
        rmse_before=before.rmse if before else None,
        rmse_after=after.rmse if after else None,
    )
    if unpaired.reason or not (before and before.held_out and after and after.held_out):
        return unpaired
    same_x = (before.x, before.x_range) == (after.x, after.x_range)
    unshared = abs(after.degree - before.degree) if same_x else after.degree + before.degree
    change, margin = _paired_change(before.held_out, after.held_out, unshared, tests)
    rounding = _ROUNDING * max(map(abs, before.curve.coefficients + after.curve.coefficients))
    margin = max(margin, rounding) if change else margin
    verdict = (
        "no detectable change" if abs(change) <= margin else "worse" if change > 0 else "better"
    )
    interval = (change - margin, change + margin)
    return unpaired.model_copy(update={"verdict": verdict, "change": change, "interval": interval})


def _obstacle(before: Polynomial | None, after: Polynomial | None) -> str | None:
    if before is None or after is None:
        return f"the {'earlier' if before is None else 'later'} run has no curve"
    if before.held_out is None or after.held_out is None:
        name, model = ("earlier", before) if before.held_out is None else ("later", after)
        return f"the {name} run has no held-out error, because {model.undefined.get('rmse')}"
    if (before.held_out.digest, before.held_out.rows) == (
        after.held_out.digest,
        after.held_out.rows,
    ):
        return None
    if before.y != after.y:
        return f"one run predicts {quoted(before.y)} and the other {quoted(after.y)}"
    if before.rows != after.rows:
        return f"the runs were scored on different rows ({before.rows:,} and {after.rows:,})"
    return f"the values of {quoted(after.y)}, their order or the rows with missing values differ"


def _paired_change(
    before: HeldOutErrors, after: HeldOutErrors, unshared_terms: int, tests: int
) -> tuple[float, float]:
    """The change in RMSE, and the half-width of its t interval over the groups of rows."""
    if before == after:
        return 0.0, 0.0
    from scipy.special import stdtrit

    rows, old, new = np.array(before.rows), np.array(before.squares), np.array(after.squares)
    # a − b = (a² − b²)/(a + b) turns a change in mean squared error into one in its root.
    both_rmse = math.sqrt(old.sum() / rows.sum()) + math.sqrt(new.sum() / rows.sum())
    unit = rows.sum() * both_rmse or 1.0
    shares = (new - old) / unit
    change, groups = float(shares.sum()), len(rows)
    sampling = math.hypot(*(shares - change * rows / rows.sum())) * math.sqrt(groups / (groups - 1))
    # The folds train on each other's rows, which variation between groups misses: each term that
    # only one curve has adds σ²·χ² of chance, with variance 2σ⁴, to the summed squared error.
    refitting = math.sqrt(2 * unshared_terms) * min(old.sum(), new.sum()) / rows.sum() / unit
    return change, float(stdtrit(groups - 1, 1 - TAIL / tests)) * math.hypot(sampling, refitting)
