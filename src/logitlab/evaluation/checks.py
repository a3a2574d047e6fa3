"""The checks on every run. Each is named for its problem, and claims no more than it tested."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import counted, listed, quoted
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows
from logitlab.evaluation.metrics import FoldEffects, Performance, performance
from logitlab.evaluation.paired import fold_effects
from logitlab.evaluation.scoring import HeldOut, Scorer
from logitlab.evaluation.summary import Check, ModelSummary, Outcome, Severity
from logitlab.evaluation.table_faults import (
    ColumnStrength,
    column_strengths,
    copied_rows,
    crowded_share,
    describe_outliers,
    find_outliers,
)
from logitlab.model.classifier import CUT_SHORT, CUT_SHORT_AHEAD, Classifier
from logitlab.model.terms import Number
from logitlab.training.fitting import complete_rows

_MOST_NAMED = 3
_LEAST_COPIED, _FEWEST_COPIES = 0.02, 10  # a share of the test rows, and a number
_COPIES_OVER_CHANCE = 3
_MOST_CROWDED = 0.75  # of the repeated rows; doubling a table of common patterns leaves fewer
_MOST_CONFLICTS = 0.2  # as a share of the conflicts in class that unrelated rows would have
# Rows of the rarest class for each term. Ten is the usual rule, and shrinkage needs fewer.
_EVENTS_PER_TERM, _WITH_FIRTH, _WITH_PENALTY = 10, 5, 2
_OVERFIT_RATIO, _OVERFIT_NATS = 1.15, 0.02  # a held-out loss is always somewhat higher
_LARGEST_DISAGREEMENT = 0.02  # between our probability for a row and scikit-learn's


@dataclass(frozen=True)
class Evidence:
    """What the checks look at, and the summary is made of."""

    dataset: Dataset
    ours: Classifier
    theirs: Classifier
    scorer: Scorer
    held_out: HeldOut

    @cached_property
    def folds(self) -> FoldEffects:
        return fold_effects(self.dataset, self.scorer.models)

    @cached_property
    def scores(self) -> dict[str, ModelSummary]:
        return {
            name: ModelSummary(
                **dict(performance(getattr(self.held_out, name), self.folds)),
                **model.fit.model_dump(include={"solver", "iterations", "converged"}),
                family=model.family,
            )
            for name, model in (("gd", self.ours), ("sklearn", self.theirs))
        }

    @cached_property
    def baseline(self) -> Performance:
        return performance(self.held_out.baseline)

    @cached_property
    def differences(self) -> Floats:
        """How far apart the two fits' probabilities are, for each ranked row."""
        ours, theirs = self.held_out.gd.predictions, self.held_out.sklearn.predictions
        return np.abs(np.exp(ours.log_probabilities) - np.exp(theirs.log_probabilities)).max(axis=0)

    @property
    def agreeing_digits(self) -> int:
        """The decimals that agree, up to 4: tolerances and the machine decide the rest."""
        return int(np.count_nonzero(self.differences.max() < 0.5 * 0.1 ** np.arange(1, 5)))

    @cached_property
    def strengths(self) -> list[ColumnStrength]:
        dataset, fit = self.dataset, self.ours.fit
        training = dataset.without(dataset.shipped_fold(fit.settings.refit))
        return column_strengths(training, dataset.schema.features, np.array(fit.class_weights))

    @property
    def leaks(self) -> list[ColumnStrength]:
        """The columns that seem to give the class away."""
        suspects = [column for column in self.strengths if column.is_suspect]
        return [] if self.dataset.schema.simulated else suspects


class Finding(NamedTuple):
    outcome: Outcome
    detail: str
    advice: str | None = None
    stored_detail: str | None = None


def run_checks(evidence: Evidence) -> list[Check]:
    return [
        Check(name=check.__name__, severity=severity, **check(evidence)._asdict())
        for check, severity in _CHECKS
    ]


def target_leak(found: Evidence) -> Finding:
    suspects = found.leaks
    named = [f"{quoted(each.name)} (AUC {each.auc:.3f})" for each in suspects or found.strengths]
    if found.dataset.schema.simulated:
        detail = f"a simulated table has no leak; the strongest column is {named[0]}"
        return Finding("skipped", detail)
    if not suspects:
        return Finding("passed", f"the strongest single column is {named[0]}")
    detail = f"the class follows closely from one column alone: {_some(named)}"
    advice = "If it is not known when a prediction is needed, add it to data.drop."
    return Finding("fired", detail, advice)


def duplicate_rows(found: Evidence) -> Finding:
    if not found.dataset.split.test:
        return Finding("skipped", "no rows were held out")
    copies = copied_rows(found.dataset)
    detail = (
        f"{copies.share:.1%} of the test rows equal a training row, and {copies.by_chance:.1%} "
        "would if the columns were unrelated"
    )
    # Different cases that merely look alike often differ in their class, and copies never do.
    shares = found.ours.fit.class_shares
    if_unrelated = copies.share * float(1 - shares @ shares)
    fires = (
        copies.share >= max(_LEAST_COPIED, _FEWEST_COPIES / found.dataset.split.test)
        and copies.share > _COPIES_OVER_CHANCE * copies.by_chance
        and copies.of_another_class < _MOST_CONFLICTS * if_unrelated
    )
    names = [column.name for column in found.dataset.schema.features]
    if fires and next(found.dataset.rows.map(partial(crowded_share, names))) > _MOST_CROWDED:
        return Finding("passed", f"{detail}, but most are common patterns, with many near misses")
    remedy = "remove them, or set split.method to group and split.group to a column that they share"
    if group := found.dataset.schema.group:
        remedy = f"remove them, or give each case one {quoted(group)}: its copies have several"
    elif found.dataset.schema.time:
        remedy = "keep only the earliest of each"
    return _fires_if(
        fires, detail, f"Copies of one case flatter the metrics. If these are, {remedy}."
    )


def no_better_than_guessing(found: Evidence) -> Finding:
    loss, auc = (found.scores["gd"].metrics[name] for name in ("log_loss", "auc"))
    guessing = found.baseline.metrics["log_loss"].value or 0
    detail = f"log-loss is {loss.value:.3f}, and {guessing:.3f} by guessing the classes' shares"
    if auc.low is not None:
        detail += f"; the AUC's 95% interval is {auc.low:.3f} to {auc.high:.3f}"
    # Class weights give up log-loss on purpose.
    is_worse = (loss.low or 0) > guessing and not found.ours.fit.settings.class_weight
    fires = is_worse or (auc.low is not None and auc.low <= 0.5)
    return _fires_if(fires, detail, "See the other checks, or find better columns or more rows.")


def non_convergence(found: Evidence) -> Finding:
    fit = found.ours.fit
    if fit.converged:
        return Finding("passed", f"our solver ({fit.solver}) converged")
    ways = [] if fit.solver in ("preconditioned", "firth") else ["use the `auto` solver"]
    ways += [] if fit.settings.standardize else ["standardise the columns"]
    advice = ", or ".join([*ways, "allow more iterations."]).capitalize()
    return Finding(
        "fired", f"our solver ({fit.solver}) did not converge: {fit.termination_reason}", advice
    )


def separation(found: Evidence) -> Finding:
    fit = found.ours.fit
    if fit.settings.penalised or fit.settings.firth:
        return Finding("skipped", "a penalised estimate is always finite")
    if fit.separation is None:
        return Finding("passed", "the maximum-likelihood estimate is finite")
    advice = "Set model.l2 above 0 or model.firth to true, or leave those columns out."
    return Finding("fired", fit.separation.describe(), advice)


def outliers(found: Evidence) -> Finding:
    fitted = {each.name: each for each in found.ours.encoder.columns}  # with the codes it found
    features = (fitted.get(each.name, each) for each in found.dataset.schema.features)
    numbers = [each for each in features if each.kind != "category"]
    if not numbers:
        return Finding("skipped", "no column holds numbers")
    straight = _straight_columns(found.ours)
    odd = find_outliers(found.dataset.rows, numbers)
    odd.sort(key=lambda each: each.column.name not in straight)
    if not odd:
        return Finding("passed", "no column has a few values far from all its others")
    named = [describe_outliers(found.dataset.rows, each) for each in odd[:_MOST_NAMED]]
    stored = (
        f"a few values lie far from all others in {listed(each.column.name for each in odd)}; "
        "`dvc repro -f -s evaluate` prints them and their rows"
    )
    harm = "The model is not harmed: it has no straight line in such a column."
    if harmed := [each.column.name for each in odd if each.column.name in straight]:
        harm = f"Such values decide a straight line's slope, as that of {listed(harmed, 3)}."
    advice = f"{harm} If they are mistakes or marks, fix them or list them in data.read.missing."
    return Finding("fired", _some(named, of=len(odd)), advice, stored)


def overfitting(found: Evidence) -> Finding:
    if not found.dataset.split.test:
        return Finding("skipped", "no rows were held out")
    train, test = found.ours.fit.log_loss, found.scores["gd"].metrics["log_loss"]
    rows = "rows"
    if columns := found.ours.fit.incomplete_columns:  # the training loss is that of such rows
        card = complete_rows(found.dataset.rows, columns).sum(found.scorer.card)
        if not card.cases:
            return Finding("skipped", "no complete rows were held out")
        test, rows = performance(card, found.folds).metrics["log_loss"], "rows without blanks"
    detail = f"log-loss is {train:.3f} on the training rows and {test.value:.3f} on the test {rows}"
    advice = f"The model overfits, or the test rows differ. {_simpler(found.ours)}"
    return _fires_if((test.low or 0) > _OVERFIT_RATIO * train + _OVERFIT_NATS, detail, advice)


def too_few_events(found: Evidence) -> Finding:
    fit, encoder = found.ours.fit, found.ours.encoder
    free = int(encoder.reported.sum())
    if fit.priors is not None:  # which tie a curve's knots, or a pair's cells, together
        free = int(encoder.reported[: encoder.plain_terms].sum()) + len(encoder.curves_and_pairs)
    terms = max(free - 1 - len(fit.dropped), 1)
    assert fit.class_rows is not None
    events = min(fit.class_rows)
    wanted = _WITH_FIRTH if fit.settings.firth else _EVENTS_PER_TERM
    wanted = _WITH_PENALTY if fit.settings.penalised else wanted
    each = f"each of {counted(terms, 'term')}"
    detail = f"the rarest class has {events / terms:.1f} training rows for {each}"
    advice = f"Below {wanted}, estimates are unstable. {_simpler(found.ours)}"
    return _fires_if(events < wanted * terms, detail, advice)


def disagreement(found: Evidence) -> Finding:
    """Check that scikit-learn's fit bears ours out, allowing for any sample and any early stop."""
    ours, theirs = found.ours, found.theirs
    largest, mean = found.differences.max(), found.differences.mean()
    fits = [model.fit for model in (theirs, *theirs.fold_models.values())]
    reasons = {fit.termination_reason for fit in fits}
    for fit in fits:
        if fit.termination_reason not in (None, CUT_SHORT, CUT_SHORT_AHEAD):
            detail = f"scikit-learn's {fit.solver} did not converge: {fit.termination_reason}"
            advice = "Our fit is unaffected. If train_sklearn.solver names one, set it to auto."
            return Finding("fired", detail, advice)
    if theirs.family != "logistic" or theirs.fit.settings != ours.fit.settings:
        return Finding("skipped", "the two trainers were given different objectives")

    differs = largest > _LARGEST_DISAGREEMENT
    detail = f"the two fits' probabilities differ by up to {largest:.2f}"
    if digits := found.agreeing_digits:
        detail = f"the two fits' probabilities agree to {counted(digits, 'decimal')}"
    if samples := [fit.rows for fit in fits if fit.sampled]:
        noise = _sampling_noise(found.dataset, ours, min(samples))
        differs = mean > noise
        detail = (
            f"scikit-learn fitted a sample of {min(samples):,} rows, so probabilities differ "
            f"by {mean:.1g} on average; sampling explains up to {noise:.1g}"
        )
    if reasons != {None}:
        detail += "; scikit-learn was cut short, and an empty train_sklearn.max_rows lets it finish"
    if differs and CUT_SHORT in reasons:
        return Finding("skipped", detail)
    return _fires_if(differs, detail, "If our fit converged, please report this table.")


def dependent_columns(found: Evidence) -> Finding:
    fit = found.ours.fit
    if fit.dependent is None:
        return Finding("skipped", "the model is penalised, and too wide to check")
    named = [
        f"{quoted(term)} follows from {listed(parts, 7)}"
        if parts
        else f"{quoted(term)} is all zero"
        for term, parts in fit.dependent.items()
    ]
    advice = (
        "Each was dropped, as the later of its set. Use data.drop to choose otherwise."
        if fit.dropped
        else "The penalty shares their effect among them. Predictions are sound; to read the "
        "coefficients, put one of each set in data.drop."
    )
    return _fires_if(bool(named), _some(named) or "no term follows from others", advice)


_CHECKS: list[tuple[Callable[[Evidence], Finding], Severity]] = [
    (target_leak, "severe"),
    (duplicate_rows, "severe"),
    (no_better_than_guessing, "severe"),
    (non_convergence, "severe"),
    (separation, "severe"),
    (outliers, "warning"),
    (overfitting, "warning"),
    (too_few_events, "warning"),
    (disagreement, "warning"),
    (dependent_columns, "note"),
]
CHECK_SEVERITIES: dict[str, str] = {check.__name__: severity for check, severity in _CHECKS}


def _fires_if(fires: bool, detail: str, advice: str) -> Finding:
    return Finding("fired", detail, advice) if fires else Finding("passed", detail)


def _some(findings: list[str], of: int | None = None) -> str:
    """Join the first findings. `of` is their number, if not all were put into words."""
    rest = (of or len(findings)) - _MOST_NAMED
    return "; ".join(findings[:_MOST_NAMED] + ([f"and {rest} more"] if rest > 0 else []))


def _simpler(model: Classifier) -> str:
    """Advise a simpler model, without naming a setting that already has that value."""
    if model.fit.penalty_scores or model.fit.settings.l2 == "auto":
        return "Use fewer columns, or more rows."
    return "Use fewer columns, or set model.l2 to auto."


def _straight_columns(model: Classifier) -> set[str]:
    """Return the columns that have a slope in some fit. A spline ends at its outer knots."""
    fits = (model, *model.fold_models.values())
    groups = (group for fit in fits for group, _ in fit.encoder.groups)
    return {each.name for group in groups for each in group.factors if isinstance(each, Number)}


def _sampling_noise(dataset: Dataset, model: Classifier, sampled_rows: int) -> float:
    """Return the largest mean difference of probabilities that fitting a sample explains.

    In a fit to m rows, a probability p has a variance of about p(1 − p)·terms/m. That product is
    at most ¼, and its sum over several classes less than 1. Unequal weights make m smaller (Kish's
    design effect). The bound is twice the standard deviation.
    """
    factors = np.ones(len(model.classes))
    if model.fit.settings.class_weight:
        factors = factors / model.fit.class_weights
    rows, total, squares = dataset.rows.sum(partial(_weight_moments, factors))
    design_effect = rows * squares / total**2
    variance = 1 / 4 if len(model.classes) == 2 else 1
    return 2 * math.sqrt(variance * design_effect * len(model.encoder.terms) / sampled_rows)


def _weight_moments(class_factors: Floats, rows: Rows) -> Floats:
    weights = class_factors[rows.labels] * (1 if rows.weights is None else rows.weights)
    return np.array([len(rows), weights.sum(), weights @ weights])
