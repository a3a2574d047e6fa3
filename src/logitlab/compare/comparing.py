"""Comparing two runs of the project."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from logitlab.base.errors import LogitlabError
from logitlab.compare.comparison import Comparison, changed_params, moved_coefficients
from logitlab.compare.pairing import Pairer, classifier_of
from logitlab.compare.polynomial_comparison import compare_polynomials
from logitlab.compare.runs import Run, require_fresh
from logitlab.evaluation.check_results import Check
from logitlab.evaluation.metrics import HEADLINE
from logitlab.evaluation.paired import Change, verdict
from logitlab.polynomial.model import Polynomial, parse_curve
from logitlab.project import paths


def compare_runs(before: Run, after: Run, stale_parts: Callable[[], list[str]]) -> Comparison:
    """`stale_parts` are those of `after`. They are asked for last, as they take the longest."""
    old, new = classifier_of(before), classifier_of(after)
    summaries = before.json(paths.SUMMARY), after.json(paths.SUMMARY)
    found: dict[str, Any] = {
        "before": before.name,
        "after": after.name,
        "params": changed_params(before.params, after.params) if before.params else {},
        "simulated": summaries[1].get("simulated", False),
    }
    own = [run.json(paths.METRICS).get("gd", {}) for run in (before, after)]
    results: dict[str, Any] = {
        "metrics": {
            name: Change(before=own[0].get(name), after=own[1].get(name)) for name in HEADLINE
        },
        "new_checks": _new_checks(*summaries),
        "coefficients": moved_coefficients(old, new) if old and new else [],
    }
    if any(curves := (curve_of(before), curve_of(after))):
        results["polynomial"] = compare_polynomials(*curves)
    try:
        if old is None and new is not None:
            results |= {"verdict": "no baseline", "reason": f"{before.name} has no model"}
        else:
            with TemporaryDirectory() as scratch:
                pairing = Pairer(Path(scratch)).pair(before, after)
            results |= dict(pairing) | {"verdict": verdict(pairing.metrics["log_loss"])}
    except LogitlabError as error:
        results |= {"verdict": "not comparable", "reason": str(error).rstrip(".")}

    stale = stale_parts()
    try:
        require_fresh(after, stale if new else [])
        # DVC's hash of a folder may take in files that git never had. No pull request could then
        # make its base fresh, and every one would pass.
        require_fresh(before, before.stale_parts(folders=False) if old else [])
    except LogitlabError as error:
        results = {"verdict": "not comparable", "reason": str(error)}
    return Comparison(**found, **results)


def curve_of(run: Run) -> Polynomial | None:
    text = run.read(paths.POLYNOMIAL_MODEL)
    return parse_curve(text, f"{paths.POLYNOMIAL_MODEL} of {run.name}") if text else None


def _new_checks(before: dict[str, Any], after: dict[str, Any]) -> list[Check]:
    old, new = (
        [check for check in summary.get("checks", []) if check["outcome"] == "fired"]
        for summary in (before, after)
    )
    return [Check(**check) for check in new if all(check["name"] != was["name"] for was in old)]
