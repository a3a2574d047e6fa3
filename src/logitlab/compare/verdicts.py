"""The verdict on two runs, which `compare` and a sweep's leaderboard share."""

import math
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import Field

from logitlab.base.arrays import Integers
from logitlab.base.errors import LogitlabError, listed, quoted
from logitlab.base.records import Record
from logitlab.compare.changes import (
    DataChange,
    Move,
    changed_params,
    data_change,
    moved_coefficients,
    shapes_only_in,
)
from logitlab.compare.pairing import Judgement, pair_runs
from logitlab.compare.results import LEAK, Results, Tables
from logitlab.compare.runs import Run
from logitlab.data.clusters import Cases, Variance
from logitlab.data.names import match_key
from logitlab.evaluation.metrics import HEADLINE
from logitlab.evaluation.paired import Change, Verdict, unpaired_changes, verdict
from logitlab.evaluation.summary import Check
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


class Comparison(Judgement):
    before: str
    after: str
    simulated: bool = False
    params: dict[str, dict[str, Any]] = Field(default_factory=dict)  # key -> before and after
    data: DataChange | None = None
    coefficients: list[Move] = Field(default_factory=list)
    # Such as `the curve of "age"`, in the model to ship.
    shapes_added: list[str] = Field(default_factory=list)
    shapes_gone: list[str] = Field(default_factory=list)
    new_checks: list[Check] = Field(default_factory=list)
    polynomial: PolynomialChange | None = None

    @property
    def failures(self) -> list[str]:
        """Why `--fail-if-worse` fails, if it does."""
        severe = (check.name for check in self.new_checks if check.severity == "severe")
        found = [f"the severe check {name} began to fire" for name in severe]
        if self.verdict in ("worse", "not comparable"):
            found.insert(0, f"the verdict is `{self.verdict}`")
        return found


def compare_runs(before: Run, after: Run, stale_parts: Callable[[], list[str]]) -> Comparison:
    """`stale_parts` lists those of `after`. It is called last, as it takes the longest."""
    old, new = Results(before), Results(after)
    was, now = old.scores(), new.scores()
    metrics = {name: Change(before=was.get(name), after=now.get(name)) for name in HEADLINE}
    results: dict[str, Any] = {"metrics": metrics, "new_checks": new_checks(old, new)}
    if old.has_model and new.has_model:
        results["coefficients"] = moved_coefficients(old.model, new.model)
        results["shapes_added"] = shapes_only_in(new.model, old.model)
        results["shapes_gone"] = shapes_only_in(old.model, new.model)
        results["data"] = data_change(old, new)
    if any(curves := (old.curve, new.curve)):
        results["polynomial"] = compare_polynomials(*curves)
    try:
        if new.has_model and not old.has_model:
            results |= {"verdict": "no baseline", "reason": f"{before.name} has no model"}
        else:
            with TemporaryDirectory() as scratch:
                results |= dict(judge(old, new, Tables(Path(scratch))))
    except LogitlabError as error:
        results |= {"verdict": "not comparable", "reason": str(error).rstrip(".")}

    # DVC's hash of a folder may take in files that git never had. No pull request could then make
    # its base fresh, and every one would fail.
    for side, stale in ((old, before.stale_parts(folders=False)), (new, stale_parts())):
        if stale and side.has_model:
            remedy = "Run `dvc repro`" + ("" if side.run.files is None else " there, and commit")
            cause = f"the outputs of {side.run.name} are stale: {listed(stale, 3)} changed"
            results = {"verdict": "not comparable", "reason": f"{cause}. {remedy}"}
    results["params"] = changed_params(before.params, after.params) if before.params else {}
    results["simulated"] = new.summary.get("simulated", False)
    return Comparison(before=before.name, after=after.name, **results)


def judge(before: Results, after: Results, tables: Tables, tests: int = 1) -> Judgement:
    """Judge two runs' classifiers, or raise an error that says why they are not comparable."""
    _require_comparable(before, after)
    data = data_change(before, after)
    try:
        found = pair_runs(before, after, tables, tests)
        if data:
            found = found.model_copy(update={"caveat": _data_caveat(before, after, found)})
    except LogitlabError as error:
        metrics = unpaired_changes(before.estimates(), after.estimates(), tests)
        if (before.costs, before.model.classes) != (after.costs, after.model.classes):
            metrics.pop("cost", None)  # the two runs price their errors differently
        reason = str(error).rstrip(".")
        found = Judgement(verdict=verdict(metrics["log_loss"]), reason=reason, metrics=metrics)
    return _allowing_for_leaks(found, before, after, data)


def compare_polynomials(
    before: Polynomial | None, after: Polynomial | None, tests: int = 1
) -> PolynomialChange:
    """Test the change in held-out RMSE. None stands for a run without a curve."""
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
    change, margin = _rmse_change(before.held_out, after.held_out, unshared, tests)
    rounding = _ROUNDING * max(map(abs, before.curve.coefficients + after.curve.coefficients))
    # With a `before` of 0, `verdict` takes no change beyond its margin as negligible.
    found = Change.between(0, change, max(margin, rounding) if change else margin)
    judged = {"verdict": verdict(found), "change": change, "interval": (found.low, found.high)}
    return unpaired.model_copy(update=judged)


def new_checks(before: Results, after: Results) -> list[Check]:
    """Return the checks that began to fire. A known leak doesn't excuse another."""
    known = set(before.fired)
    if LEAK in known and before.has_model and not all(map(before.uses, after.leaks)):
        known.remove(LEAK)
    return [check for name, check in after.fired.items() if name not in known]


def _require_comparable(before: Results, after: Results) -> None:
    old, new = before.model, after.model
    if match_key(old.target) != match_key(new.target):
        raise LogitlabError(f"the runs predict {listed([old.target, new.target])}")
    if not before.has_classes(new.classes):
        raise LogitlabError(
            f"{before.run.name} has the classes {listed(old.classes)}, and {after.run.name} has "
            f"{listed(new.classes)}"
        )
    for side in (before, after):
        if not side.holds_out:
            raise LogitlabError(f"{side.run.name} held out no rows; see split.test_size")


def _data_caveat(before: Results, after: Results, pairing: Judgement) -> str | None:
    """Warn of a damaged table, on which any retrained model would beat the earlier one."""
    own, change = before.estimates()["log_loss"], pairing.metrics["log_loss"]
    was, today = own.value or 0, change.before or 0
    if today <= (own.high or was):
        return None
    old_guess, new_guess = (side.scores("baseline")["log_loss"] or 0 for side in (before, after))
    if was < old_guess and today > new_guess:
        raise LogitlabError(
            f"the model of {before.run.name} beat guessing on its own table and loses to it on "
            "this one, so the labels or the columns no longer mean the same"
        )
    if verdict(change) != "better":
        return None
    return (
        f"The model of {before.run.name} had a log-loss of {was:.4g} on its own table, and has "
        f"{today:.4g} on this one. Check that the data changed as you meant it to."
    )


def _allowing_for_leaks(
    found: Judgement, before: Results, after: Results, data: DataChange | None
) -> Judgement:
    if found.verdict == "better" and LEAK in after.fired:
        note = f"The scores rose, but may rest on a leak: {after.fired[LEAK].detail}."
        return found.model_copy(update={"verdict": "leak suspected", "caveat": note})
    # A leak may also be fixed in the table, but shuffling the labels is no way to do that.
    severe = any(check.severity == "severe" for check in new_checks(before, after))
    fixed = data is not None and LEAK not in after.fired and not severe
    removed = [name for name in before.leaks if fixed or not after.uses(name)]
    if found.verdict == "worse" and removed:
        note = (
            f"The scores fell, but those of {before.run.name} rested on a suspected leak in "
            f"{listed(removed)}, which is gone."
        )
        return found.model_copy(update={"verdict": "leak removed", "caveat": note})
    return found


def _obstacle(before: Polynomial | None, after: Polynomial | None) -> str | None:
    if before is None or after is None:
        return f"the {'earlier' if before is None else 'later'} run has no curve"
    if before.held_out is None or after.held_out is None:
        name, model = ("earlier", before) if before.held_out is None else ("later", after)
        return f"the {name} run has no held-out error, because {model.undefined.get('rmse')}"
    old, new = before.held_out, after.held_out
    if (old.digest, before.rows) == (new.digest, after.rows):
        is_enough = old == new or len(_shared_ends(old, new)) > 1
        return None if is_enough else "there are too few rows; see model.min_level_rows"
    if before.y != after.y:
        return f"one run predicts {quoted(before.y)} and the other {quoted(after.y)}"
    if before.rows != after.rows:
        return f"the runs were scored on different rows ({before.rows:,} and {after.rows:,})"
    return f"the values of {quoted(after.y)}, their order or the rows with missing values differ"


def _shared_ends(before: HeldOutErrors, after: HeldOutErrors) -> Integers:
    """Return the counts of rows at which a group ends in both runs, which may pool differently."""
    return np.intersect1d(np.cumsum(before.rows), np.cumsum(after.rows))


def _rmse_change(
    before: HeldOutErrors, after: HeldOutErrors, unshared_terms: int, tests: int
) -> tuple[float, float]:
    """Return the change in RMSE, and the half-width of its t interval over the groups of rows."""
    if before == after:
        return 0.0, 0.0
    ends = _shared_ends(before, after)
    rows = np.diff(ends, prepend=0)
    old, new = (
        np.bincount(ends.searchsorted(np.cumsum(run.rows)), run.squares) for run in (before, after)
    )
    # a − b = (a² − b²)/(a + b) turns a change in mean squared error into one in its root.
    both_rmse = math.sqrt(old.sum() / rows.sum()) + math.sqrt(new.sum() / rows.sum())
    unit = rows.sum() * both_rmse or 1.0
    shares = (new - old) / unit
    change = float(shares.sum())
    influence = np.array([shares - change * rows / rows.sum()])
    sampling = Cases(np.ones(len(rows))).moments(influence, np.ones_like(influence)).variance()
    # The folds train on each other's rows, which variation between groups misses: each term that
    # only one curve has adds σ²·χ² of chance, with variance 2σ⁴, to the summed squared error.
    refitting = math.sqrt(2 * unshared_terms) * min(old.sum(), new.sum()) / rows.sum() / unit
    variance = Variance(sampling.value + refitting**2, sampling.degrees_of_freedom)
    return change, variance.margin(1 - 0.05 / tests).item()
