"""A fitted classifier, as stored in models/gd.json, sklearn.json and classifier.json."""

from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from logitlab.base.arrays import Floats, Integers
from logitlab.base.errors import counted, listed
from logitlab.base.records import Record, StoredModel
from logitlab.base.settings import Costs, ModelSettings, PointScale, ReadSettings
from logitlab.data.fingerprint import Fingerprint
from logitlab.data.rows import Rows
from logitlab.model.bins import Bins
from logitlab.model.encoder import Encoder, Prior
from logitlab.model.terms import Interaction, Spline, TermGroup
from logitlab.solvers.design import Design
from logitlab.solvers.objective import class_log_probabilities

# The termination reasons of a scikit-learn fit that is only a check.
CUT_SHORT = "it was cut short to keep the run quick"  # so a difference from ours may be its own
CUT_SHORT_AHEAD = f"{CUT_SHORT}, but had already passed our fit on its rows"


class Criteria(Record):
    """What a model's metrics rest on, stored so that later rows are judged alike."""

    costs: Costs | None = None  # of two classes
    weight: str | None = None  # the column, or that of the trials
    weight_kind: Literal["count", "sampling"] | None = None
    has_trials: bool = False


class Recalibration(Record):
    """The log-odds became intercept + slope · the log-odds until then."""

    source: str | None = None  # the labelled file, unless only a prevalence was given
    rows: int = 0
    prevalence: float = Field(gt=0, lt=1)  # the positive class's share, which the model now expects
    intercept: float = 0
    slope: float = 1


class Separation(Record):
    complete: bool
    terms: list[str]

    def describe(self) -> str:
        kind, rows = ("complete", "every row") if self.complete else ("quasi-complete", "some rows")
        return f"{kind} separation: the class of {rows} follows exactly from {listed(self.terms)}"


class PenaltyScore(Record):
    l2: float
    l1: float
    log_loss: float  # held out, by cross-validation


class EffectTest(Record):
    """A test of whether a column could be left out."""

    test: str
    statistic: float
    df: int
    p_value: float


class Inference(Record):
    """What the coefficient table needs beyond the estimates."""

    method: Literal["wald", "firth", "sandwich", "posterior", "none"]
    note: str  # what the standard errors are, or why there are none
    # Each has a row for each class of `Classifier.contrasts`, and an entry for each of the model's
    # terms and then of those left out. Without bounds and p-values, the normal ones hold.
    estimates: list[list[float]] | None = None  # of the second fit, if there is one
    std_errors: list[list[float]] | None = None
    lows: list[list[float]] | None = None
    highs: list[list[float]] | None = None
    p_values: list[list[float]] | None = None
    filled: list[str] = Field(default_factory=list)  # columns whose blanks the second fit kept
    tests: dict[str, EffectTest] = Field(default_factory=dict)


class Effect(Record):
    """What a spline or an interaction adds to the log-odds, less its mean over the training rows.

    A pair's entries are those of the first column's first point, then of its second, and so on.
    """

    columns: list[str]
    points: list[list[float | str]]  # each column's knots or levels; a date is in days since 1970
    shares: list[float]  # of the rows, at or near each point
    values: list[list[float]]  # for each class of `Classifier.contrasts`, and each point
    margins: list[list[float]] | None = None  # a curve's 95% band is value ± margin


class Fit(Record):
    """How a model came about."""

    solver: str
    rows: int
    sampled: bool = False  # the rows are a sample of the training rows
    incomplete: int = 0  # rows left out for a missing value
    incomplete_columns: list[str] = Field(default_factory=list)  # where those values are
    iterations: int
    converged: bool
    termination_reason: str | None = None  # why it did not converge
    settings: ModelSettings  # with `auto` penalties replaced by those chosen
    penalty_scores: list[PenaltyScore] = Field(default_factory=list)
    class_weights: list[float]  # the summed row weights of each class
    class_rows: list[int] | None = None  # and its number of rows, whatever they weigh
    whole_class_weights: list[float] | None = None  # with the incomplete rows, if there are any
    deviance: float  # on the training rows, by their own weights
    dependent: dict[str, list[str]] | None = None  # term -> its parts; None if not looked for
    dropped: list[int] = Field(default_factory=list)  # terms held at zero for that reason
    separation: Separation | None = None
    inference: Inference | None = None
    left_out: list[str] = Field(default_factory=list)  # columns that don't help prediction
    left_out_terms: Encoder | None = None  # those columns, for the coefficient table
    effects: list[Effect] = Field(default_factory=list)  # of the splines and interactions
    priors: list[Prior] | None = None  # the penalty, if it was learnt; only in models/gd.json
    # Also only there: the shapes' constraints on γ, summed by their multipliers. With the single
    # constraint pull·γ = 0 in their place, the priors' ridge has the same optimum.
    pull: list[float] | None = None

    @property
    def class_shares(self) -> Floats:
        """Each class's share of the weight of the training rows, the incomplete ones included."""
        weights = self.whole_class_weights or self.class_weights
        return np.array(weights) / sum(weights)

    @property
    def fitted_shares(self) -> Floats:
        """Each class's share of the weight of the fitted rows, which the model expects."""
        return np.array(self.class_weights) / sum(self.class_weights)

    @property
    def log_loss(self) -> float:
        return self.deviance / 2 / sum(self.class_weights)

    @property
    def unused_auto(self) -> str | None:
        """Why `auto` looked for no spline or interaction, in a trainer's own model."""
        settings = self.settings
        if not settings.seeks_shapes or self.priors is not None:
            return None
        reason = f"{self.solver} can't learn their penalties"
        if settings.degree > 1:
            reason = "model.degree takes their place"
        elif not settings.learns_shapes:
            reason = "that needs a ridge penalty alone, and p-values would not allow for the search"
        return f"`auto` added no spline or interaction, because {reason}"

    def describe(self) -> str:
        rows = f"{'a sample of ' if self.sampled else ''}{self.rows:,} rows"
        if self.incomplete:
            rows += f" (and {self.incomplete:,} with a missing value left out)"
        if self.penalty_scores:
            rows += f" with l2 {self.settings.l2} and l1 {self.settings.l1}, by cross-validation"
        if self.left_out:
            rows += f", leaving out {counted(len(self.left_out), 'column')}"
        if self.termination_reason in (CUT_SHORT, CUT_SHORT_AHEAD):
            return f"{self.solver} on {rows}: {self.termination_reason}"
        if not self.converged:
            return f"{self.solver} on {rows}: NOT CONVERGED, because {self.termination_reason}"
        return f"{self.solver} on {rows}: converged in {counted(self.iterations, 'iteration')}"


class Classifier(StoredModel):
    KIND = "classifier"
    NESTED: ClassVar[set[str]] = {"fold_models", "straight_models"}
    LARGEST = 1e160  # a fit squares each column, which none beyond this would survive

    target: str
    classes: list[str] = Field(min_length=2)  # of two, the second is the positive one
    reference: str | None = None  # the class that the others' estimates are relative to
    family: Literal["logistic", "gda", "naive_bayes"] = "logistic"
    threshold: float = Field(default=0.5, ge=0, le=1)  # for two classes
    criteria: Criteria | None = None  # only the model to ship has them
    points: PointScale | None = None
    read: ReadSettings
    encoder: Encoder
    coefficients: list[list[float]]  # of the encoder's terms: one row, or one for each class
    squares: list[list[float]] | None = None  # naive Bayes: those of the squared terms
    fit: Fit  # describes the model as it was trained
    recalibrations: list[Recalibration] = Field(default_factory=list)  # what was done since
    # How the training rows were spread, which only the model to ship holds.
    score_bins: Bins | None = None
    column_bins: dict[str, Bins] = Field(default_factory=dict)  # of the numbers and dates
    trained_on: Fingerprint | None = None
    # After a refit, the models that the metrics come from, by the fold that each never saw. The
    # file to ship leaves them to models/gd.json, and keeps only their thresholds.
    fold_models: "dict[int, Classifier]" = Field(default_factory=dict)
    # Also only there: for each held-out fold, the model without splines and interactions.
    straight_models: "dict[int, Classifier]" = Field(default_factory=dict)
    fold_thresholds: dict[int, float] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        shape = [len(self.encoder.terms)] * (1 if len(self.classes) == 2 else len(self.classes))
        for matrix in (self.coefficients, self.squares):
            if matrix is not None and list(map(len, matrix)) != shape:
                raise ValueError("its coefficients do not match its terms and classes")
        fitted = self.fit.class_weights
        for weights in (fitted, self.fit.whole_class_weights or fitted):
            if not len(set(self.classes)) == len(self.classes) == len(weights) or min(weights) <= 0:
                raise ValueError("its classes do not match their weights")
        if self.points and len(self.classes) > 2:
            raise ValueError("it has points for more than two classes")
        if self.fit.rows < 1 or self.target in (column.name for column in self.encoder.columns):
            raise ValueError("it has no rows, or its target is among its columns")
        return self

    @model_validator(mode="after")
    def _effects_agree(self) -> Self:
        effects = {tuple(each.columns): each for each in self.fit.effects}
        # Effects are worked out with the standard errors, which the models of folds lack.
        for group, _ in self.encoder.curves_and_pairs if self.fit.inference else []:
            sizes = [len(factor.grid()[1]) for factor in group.factors]
            own = effects.get(tuple(group.columns))
            fits = own and list(map(len, own.points)) == sizes and len(own.shares) == np.prod(sizes)
            if not (own and fits and sum(own.shares) > 0):
                raise ValueError("its effects do not match its curves and pairs")
        return self

    def log_probabilities(self, rows: Rows) -> Floats:
        """The result has the shape (classes, rows)."""
        return class_log_probabilities(self.logits(self.encoder.encode(rows)))

    def logits(self, design: Design) -> Floats:
        logits = design.logits(np.array(self.coefficients))
        if self.squares is not None:
            logits += design.squared().logits(np.array(self.squares))
        return logits

    def decide(self, log_probabilities: Floats) -> Integers:
        """Choose each row's class: the likeliest or, of two, the positive from the threshold up."""
        if len(self.classes) > 2:
            return log_probabilities.argmax(axis=0)
        log_odds = log_probabilities[1] - log_probabilities[0]
        return (log_odds >= self.threshold_log_odds).astype(np.intp)

    @property
    def threshold_log_odds(self) -> float:
        with np.errstate(divide="ignore"):
            return float(np.log(self.threshold) - np.log1p(-self.threshold))

    def recalibrated(self, change: Recalibration) -> Self:
        """Return this model of two classes with its log-odds changed, and a record of that."""
        coefficients = change.slope * np.array(self.coefficients)
        coefficients[0, 0] += change.intercept
        bins = self.score_bins
        if bins:  # they move with the scores, so that each row stays in its bin
            edges = [change.intercept + change.slope * edge for edge in bins.edges]
            bins = bins.model_copy(update={"edges": edges})
        changed = {
            "coefficients": coefficients.tolist(),
            "squares": self.squares and (change.slope * np.array(self.squares)).tolist(),
            "score_bins": bins,
            "recalibrations": [*self.recalibrations, change],
        }
        return self.model_copy(update=changed)

    def typical_terms(self, group: TermGroup) -> list[Floats]:
        """Return the terms of the typical row, for each of the group's factors."""
        if not isinstance(group, Spline | Interaction):
            return [factor.typical(None) for factor in group.factors]
        profile = next(each for each in self.fit.effects if each.columns == group.columns)
        shares = np.reshape(profile.shares, (len(profile.points[0]), -1))
        shares = shares / shares.sum()  # they are stored rounded
        margins = [shares.sum(axis=1), shares.sum(axis=0)]
        return [each.typical(own) for each, own in zip(group.factors, margins, strict=False)]

    def contrasts(self) -> tuple[list[str], Floats]:
        """Return the classes that get estimates, and the matrix from logits to those."""
        if len(self.classes) == 2:
            if self.reference == self.classes[1]:
                return self.classes[:1], -np.ones((1, 1))
            return self.classes[1:], np.ones((1, 1))
        identity = np.eye(len(self.classes))
        if self.reference is None:
            # Centring the slopes would hide the zeros of an L1 penalty.
            return self.classes, identity
        others = np.array(self.classes) != self.reference
        return np.array(self.classes)[others].tolist(), identity[others] - identity[~others]

    def centred_contrasts(self) -> Floats:
        """Return contrasts that ignore the common level of several logits, which means nothing."""
        matrix = self.contrasts()[1]
        return matrix - matrix.mean(axis=1, keepdims=True) if matrix.shape[1] > 1 else matrix

    def estimates(self) -> Floats:
        """Return the coefficients in the table's units: a row for each class of `contrasts`."""
        return self.encoder.report(self.contrasts()[1] @ np.array(self.coefficients))
