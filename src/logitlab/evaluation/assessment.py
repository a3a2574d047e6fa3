"""Judging a run: both models and the baseline on the test rows, and every check."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.base.errors import LogitlabError
from logitlab.base.seeded import uniform
from logitlab.base.settings import EvaluateSettings
from logitlab.base.wording import quoted
from logitlab.data.dataset import Dataset
from logitlab.data.fingerprint import Fingerprint, digest_columns
from logitlab.data.rows import Rows
from logitlab.evaluation import checks, coefficients, plot_tables
from logitlab.evaluation.leakage import copied_rows, leaking_columns
from logitlab.evaluation.metrics import HEADLINE, score
from logitlab.evaluation.plot_tables import ReportTable
from logitlab.evaluation.scoring import Predictions, Totals
from logitlab.evaluation.summary import ModelSummary, RowCounts, Summary, account_for_columns
from logitlab.evaluation.thresholds import choose_threshold
from logitlab.logistic.loss import class_log_probabilities
from logitlab.models.classifier import Classifier
from logitlab.parallel.resources import memory_budget, single_threaded_blas
from logitlab.polynomial.model import Polynomial

_MOST_RANKED_CELLS = 4_000_000  # rows times classes; ranking needs them all in one place


@dataclass(frozen=True)
class Assessment:
    classifier: Classifier  # ours, with its threshold and the fingerprint of its training rows
    summary: Summary
    coefficients: ReportTable
    confusion: ReportTable
    roc: ReportTable
    precision_recall: ReportTable
    calibration: ReportTable
    thresholds: ReportTable


@dataclass(frozen=True)
class _Scored:
    totals: dict[str, Totals]
    ranked: list[dict[str, Predictions]]  # one entry a block
    largest_gap: float  # between the two models' probabilities
    summed_gap: float
    unseen: Counter[str]

    def __add__(self, other: "_Scored") -> "_Scored":
        return _Scored(
            {name: totals + other.totals[name] for name, totals in self.totals.items()},
            self.ranked + other.ranked,
            max(self.largest_gap, other.largest_gap),
            self.summed_gap + other.summed_gap,
            self.unseen + other.unseen,
        )


def assess(
    dataset: Dataset,
    ours: Classifier,
    theirs: Classifier,
    curve: Polynomial | None,
    settings: EvaluateSettings,
) -> Assessment:
    threshold = {"threshold": choose_threshold(settings.threshold, dataset, ours)}
    ours, theirs = ours.model_copy(update=threshold), theirs.model_copy(update=threshold)
    models = {"gd": ours, "sklearn": theirs}
    schema, split, classes = dataset.schema, dataset.split, dataset.schema.classes
    if 8 * schema.rows * len(schema.features) < memory_budget() / 2:  # ranking needs the rest
        dataset = replace(dataset, rows=dataset.rows.kept())
    scored_rows = split.test or split.train
    share = min(1.0, _MOST_RANKED_CELLS / (scored_rows * len(classes)))

    with single_threaded_blas():
        scored = dataset.testing.sum(partial(_score_block, models, share))
    if not scored.totals["gd"].confusion.any():
        raise LogitlabError("every test row has weight 0.", "Check {data.weight}.")
    rankings = {}
    for name in scored.totals:
        joined = Predictions.join([block[name] for block in scored.ranked])
        rankings[name] = {label: joined.ranking(label) for label in range(len(classes))}
    scores = {name: score(scored.totals[name], rankings[name], classes, share) for name in rankings}
    described = {
        name: ModelSummary(
            **dict(scores[name]),
            **model.fit.model_dump(include={"solver", "iterations", "converged"}),
            family=model.family,
        )
        for name, model in models.items()
    }

    undefined = {
        f"{name}.{metric}": reason
        for name in models
        for metric in HEADLINE
        if (reason := scores[name].metrics[metric].reason)
    }
    for metric in ("rmse", "r2"):
        if curve and metric in curve.undefined:
            undefined[f"polyfit.{metric}"] = curve.undefined[metric]
    is_binary, objective = len(classes) == 2, ours.fit.settings
    summary = Summary(
        source=schema.source,
        simulated=schema.simulated,
        target=schema.target,
        classes=classes,
        positive=classes[1] if is_binary else None,
        rows=RowCounts(train=split.train, test=split.test, unlabelled=schema.unlabelled),
        split=split.settings.method,
        columns=account_for_columns(schema, ours),
        threshold=ours.threshold if is_binary else None,
        threshold_rule=settings.threshold if isinstance(settings.threshold, str) else None,
        l2=float(objective.l2) * objective.penalised,
        l1=float(objective.l1),
        penalty_scores=ours.fit.penalty_scores,
        gd=described["gd"],
        sklearn=described["sklearn"],
        baseline=scores["baseline"],
        agreeing_digits=checks.agreeing_digits(scored.largest_gap),
        fit=coefficients.goodness(ours),
        checks=[
            checks.convergence(ours, theirs),
            checks.separation(ours),
            checks.agreement(ours, theirs, scored.largest_gap, scored.summed_gap / scored_rows),
            checks.dependent_columns(ours),
            checks.target_leak(leaking_columns(dataset, np.array(ours.fit.class_weights))),
            checks.events_per_term(ours),
            checks.beats_majority(ours, scores["gd"], scores["baseline"]),
            checks.duplicate_rows(copied_rows(dataset) if split.test else None),
            checks.train_test_gap(ours, scores["gd"], held_out=split.test > 0),
        ],
        undefined=undefined,
        notes=_notes(dataset, theirs, curve, share, scored.unseen),
    )

    totals = {name: scored.totals[name] for name in models}
    curves = {name: rankings[name] for name in models}
    terms = [row for pair in models.items() for row in coefficients.coefficient_rows(*pair)]
    return Assessment(
        ours.model_copy(update={"trained_on": _fingerprint(dataset, ours)}),
        summary,
        ReportTable(coefficients.HEADER, list(terms)),
        plot_tables.confusion_table(totals, classes),
        plot_tables.roc_table(curves, classes),
        plot_tables.precision_table(curves, classes),
        plot_tables.calibration_table(totals),
        plot_tables.threshold_table(totals["gd"]),
    )


def _score_block(models: Mapping[str, Classifier], share: float, rows: Rows) -> _Scored:
    ours = models["gd"]
    design = ours.encoder.encode(rows)  # which both models share
    log_probabilities = {
        name: class_log_probabilities(model.logits(design)) for name, model in models.items()
    }
    shares = np.array(ours.fit.class_weights) / sum(ours.fit.class_weights)
    log_probabilities["baseline"] = np.repeat(np.log(shares)[:, None], len(rows), axis=1)
    deciders = {**models, "baseline": ours.model_copy(update={"threshold": 0.5})}
    scored = {
        name: Predictions.of(deciders[name], rows, log_probabilities[name]) for name in deciders
    }
    gaps = np.abs(np.exp(log_probabilities["gd"]) - np.exp(log_probabilities["sklearn"])).max(
        axis=0
    )
    ranked = uniform(rows.positions) < share
    return _Scored(
        {name: Totals.of(each) for name, each in scored.items()},
        [{name: each.where(ranked) for name, each in scored.items()}],
        float(gaps.max(initial=0)),
        float(gaps.sum()),
        ours.encoder.count_unseen(rows),
    )


def _fingerprint(dataset: Dataset, model: Classifier) -> Fingerprint:
    schema = dataset.schema
    names = [schema.target, *(column.name for column in model.encoder.columns)]
    digests = digest_columns(dataset.training, names)
    return Fingerprint(rows=schema.rows, split=dataset.split.settings, digests=digests)


def _notes(
    dataset: Dataset,
    theirs: Classifier,
    curve: Polynomial | None,
    share: float,
    unseen: Counter[str],
) -> list[str]:
    schema, notes = dataset.schema, []
    if schema.simulated:
        notes.append("The table is simulated.")
    if curve and curve.simulated:
        notes.append("The body measurements behind the polynomial are simulated.")
    if not dataset.split.test:
        notes.append("No rows were held out: the metrics are those of the training rows.")
    if schema.weight:
        notes.append(
            f"Rows are weighted by {quoted(schema.weight)}, in the metrics too. Standard errors "
            "take a weight as a count of rows."
        )
    if schema.group:
        notes.append("The metrics' intervals take the rows of one group as independent.")
    if theirs.fit.sampled:
        notes.append(f"scikit-learn fitted a seeded sample of {theirs.fit.rows:,} training rows.")
    if share < 1:
        notes.append(
            f"AUC, average precision and their curves come from a seeded {share:.1%} of the scored "
            "rows. Their intervals allow for that."
        )
    if unseen:
        counts = ", ".join(f"{count:,} in {quoted(name)}" for name, count in unseen.most_common(8))
        notes.append(f"Scored rows with a level that was rare or absent in training: {counts}.")
    return notes + [f"Reading: {note}." for note in schema.notes]
