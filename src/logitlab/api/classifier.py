"""`LogitClassifier`: the pipeline's encoder and solvers as a scikit-learn estimator."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from logitlab.api.inputs import (
    GROUPS,
    Matrix,
    PlainNumbers,
    Table,
    encode_frame,
    frame_features,
    matrix_design,
    matrix_features,
    numeric_matrix,
)
from logitlab.base.arrays import Floats, Integers
from logitlab.base.errors import LogitlabError, naming_settings
from logitlab.base.resources import single_threaded_blas
from logitlab.base.settings import ARGUMENTS, ModelSettings, ReadSettings
from logitlab.model.encoder import Encoder
from logitlab.prediction.frames import as_pandas
from logitlab.solvers.design import Design
from logitlab.solvers.objective import Solver, class_log_probabilities, class_probabilities
from logitlab.training.fitting import TunedFit, Tuner
from logitlab.training.logistic_fit import default_solver, require_optimum

_NAMING = {"model.": "", "train_gd.": "", **ARGUMENTS}
_MODEL_SETTINGS = ("l2", "l1", "standardize", "splines", "interactions", "firth", "min_level_rows")


class LogitClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression that minimises Σ weight·cross-entropy + (l2/2)·‖β‖² + l1·‖β‖₁.

    `l2`, `l1`, `standardize`, `splines`, `interactions`, `monotone`, `firth`, `class_weight` and
    `min_level_rows` are those of `model` in params.yaml; `tol`, `max_iter` and `seed` are those of
    `train_gd`; `read` is a dict like `data.read`. A linear model's "auto" penalty is chosen from
    the values in `grid`, or else from the pipeline's, over `cv`: a number of shuffled, stratified
    folds, or a splitter as in scikit-learn.

    X is an array, a sparse matrix or a DataFrame. A DataFrame takes the pipeline's column rules,
    and one whose numbers are unlike the training rows' is refused, unless `allow_drift` is set.
    `coef_` is in the columns' own units, in the order of `terms_`.
    """

    def __init__(
        self,
        l2: float | Literal["auto"] = 1.0,
        l1: float | Literal["auto"] = 0.0,
        standardize: bool = True,
        *,
        splines: Literal["auto"] | Sequence[str] = (),
        interactions: Literal["auto"] | int | Sequence[Sequence[str]] = (),
        monotone: Mapping[str, Literal["up", "down"]] | None = None,
        firth: bool = False,
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
        tol: float | None = None,
        max_iter: int = 10_000,
        cv: Any = 5,
        grid: Sequence[float] | None = None,
        seed: int = 0,
        min_level_rows: int = 5,
        read: Mapping[str, Any] | None = None,
        allow_drift: bool = False,
    ) -> None:
        self.l2 = l2
        self.l1 = l1
        self.standardize = standardize
        self.splines = splines
        self.interactions = interactions
        self.monotone = monotone
        self.firth = firth
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.cv = cv
        self.grid = grid
        self.seed = seed
        self.min_level_rows = min_level_rows
        self.read = read
        self.allow_drift = allow_drift

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. Rows of the same `groups` stay together when "auto" values are chosen."""
        given = {name: getattr(self, name) for name in _MODEL_SETTINGS}
        balanced = None if isinstance(self.class_weight, Mapping) else self.class_weight
        settings = ModelSettings(**given, monotone=dict(self.monotone or {}), class_weight=balanced)
        solver = default_solver(tol=self.tol, max_iter=self.max_iter, seed=self.seed)
        X = self._validated(X, reset=True)
        self.classes_, labels = _encode_labels(y, X.shape[0])
        weights = _checked_weights(sample_weight, labels, len(self.classes_))
        self._read = ReadSettings.model_validate(self.read or {})
        with naming_settings(_NAMING):
            data, plain = self._training_input(X, labels, weights, groups, settings)
        try:
            with single_threaded_blas(), naming_settings(_NAMING):
                tuned = self._tune(data, labels, groups, settings, solver)
                require_optimum(tuned.fitted)
        except LogitlabError:
            if not isinstance(X, pd.DataFrame):  # looking only now spares sound fits a pass over X
                assert_all_finite(X, input_name="X")
            raise

        encoder = tuned.encoder
        self.left_out_ |= dict.fromkeys(tuned.left_out, "it doesn't help prediction")
        self._contract: Encoder | PlainNumbers | None = plain or encoder
        self._coefficients = shown = tuned.fitted.coefficients
        if encoder:
            shown = encoder.report(shown)
        self.intercept_, self._slopes = shown[:, 0], shown[:, 1:]
        self.l2_ = tuned.settings.l2 if settings.penalised else 0.0
        self.l1_, self.penalty_scores_ = float(tuned.settings.l1), tuned.penalty_scores
        self.n_iter_ = len(tuned.fitted.solution.objectives)
        return self

    @property
    def coef_(self) -> Floats:
        """scikit-learn's selectors take the n-th coefficient for the n-th column's, unchecked."""
        slopes, encoder = self._slopes, self._contract
        is_selecting = "sklearn.feature_selection" in sys._getframe(1).f_globals.get("__name__", "")
        lines = len(encoder.numbers) if isinstance(encoder, Encoder) else slopes.shape[1]
        if is_selecting and not lines == slopes.shape[1] == self.n_features_in_:
            raise LogitlabError(
                "a selector needs one coefficient for each column, but X has text, missing "
                "values, curves or columns that were left out.",
                "Encode X first, as with a ColumnTransformer, or select with l1.",
            )
        return slopes

    @property
    def terms_(self) -> list[str]:
        return self._contract.terms[1:] if isinstance(self._contract, Encoder) else self._names()

    def decision_function(self, X: Any) -> Floats:
        logits = self._logits(X)
        return logits[0] if len(logits) == 1 else logits.T

    def predict(self, X: Any) -> np.ndarray:
        logits = self._logits(X)
        return self.classes_[
            (logits[0] >= 0).astype(int) if len(logits) == 1 else logits.argmax(axis=0)
        ]

    def predict_proba(self, X: Any) -> Floats:
        return class_probabilities(self._logits(X)).T

    def predict_log_proba(self, X: Any) -> Floats:
        return class_log_probabilities(self._logits(X)).T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not (self.splines or self.interactions or self.monotone)
        return tags

    def _validated(self, X: Any, reset: bool) -> Any:
        X = as_pandas(X)
        is_table = isinstance(X, pd.DataFrame) and (reset or self._contract is not None)
        if is_table and 0 in X.shape:
            raise LogitlabError(f"X has shape {X.shape}, and needs at least one row and column.")
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_table,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=not reset,
        )

    def _names(self) -> list[str]:
        numbered = (f"x{at}" for at in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def _logits(self, X: Any) -> Floats:
        check_is_fitted(self, "coef_")
        design = self._design(self._validated(X, reset=False))
        return np.hstack([rows.logits(self._coefficients) for rows in design.cache_blocks()])

    def _design(self, X: Any) -> Design:
        if self._contract is None or not isinstance(X, pd.DataFrame | np.ndarray):
            if isinstance(self._contract, Encoder):
                raise LogitlabError(
                    "this model was fitted on a DataFrame, and needs one to predict."
                )
            return matrix_design(X)
        if isinstance(X, np.ndarray):  # in the order of the columns at the fit
            X = pd.DataFrame(X, columns=self._names(), copy=False)
        with naming_settings(_NAMING):
            return encode_frame(X, self._contract, self._read, self.allow_drift)

    def _training_input(
        self, X: Any, labels: Integers, weights: Floats | None, groups: Any, settings: ModelSettings
    ) -> tuple[Matrix | Table, PlainNumbers | None]:
        """Use X as a matrix unless it needs an encoder, for its columns or for splines."""
        self.left_out_: dict[str, str] = {}
        is_additive = settings.splines or settings.interactions or settings.monotone
        if not isinstance(X, pd.DataFrame):
            if is_additive:
                return Table(matrix_features(X, self._names()), labels, weights, groups), None
            return Matrix(X, labels, weights), None
        matrix = None if is_additive else numeric_matrix(X, self._read)
        if matrix is not None and (
            plain := PlainNumbers.of(X, matrix, weights, settings.min_level_rows)
        ):
            return Matrix(matrix, labels, weights), plain
        features = frame_features(X, self._read)
        self.left_out_ = features.left_out
        return Table(features, labels, weights, groups), None

    def _tune(
        self, data: Any, labels: Integers, groups: Any, settings: ModelSettings, solver: Solver
    ) -> TunedFit:
        prepare = partial(data.prepare, len(self.classes_), settings)
        splits = self._splits(labels, groups)
        folds = ((data.take(learning), data.take(judging)) for learning, judging in splits)
        clusters = None if groups is None else GROUPS
        factors = None
        if isinstance(self.class_weight, Mapping):
            factors = compute_class_weight(
                dict(self.class_weight), classes=self.classes_, y=self.classes_
            )
        names = getattr(self, "feature_names_in_", None)
        tuner = Tuner(prepare, settings, solver, factors, self.grid, clusters, column_names=names)
        return tuner.fit(prepare(data.whole), folds)

    def _splits(self, labels: Integers, groups: Any) -> Iterator[tuple[Integers, Integers]]:
        splitter = self.cv
        if isinstance(self.cv, Integral):  # shuffled, because tables often come sorted
            kind = StratifiedKFold if groups is None else StratifiedGroupKFold
            splitter = kind(self.cv, shuffle=True, random_state=self.seed)
        yield from check_cv(splitter, labels, classifier=True).split(labels, labels, groups)


def _encode_labels(y: Any, rows: int) -> tuple[np.ndarray, Integers]:
    if y is None:
        raise LogitlabError("LogitClassifier requires y to be passed, but the target y is None.")
    if not (isinstance(y, np.ndarray) and y.ndim == 1):
        y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise LogitlabError(f"X has {rows:,} rows, but y has {len(y):,}.")
    if y.dtype.kind in "biu" and y.min() == 0 and y.max() == 1:  # the usual case needs no search
        return np.array([0, 1], y.dtype), y.astype(np.int8)
    codes, classes = pd.factorize(y, sort=True, use_na_sentinel=False)
    assert_all_finite(classes, input_name="y")
    if classes.dtype.kind not in "biu":
        check_classification_targets(np.repeat(classes, 3))
    if len(classes) < 2:
        raise LogitlabError(f"y has only one class, {classes[0]}, and at least two are needed.")
    return classes.astype(y.dtype), codes.astype(np.min_scalar_type(-len(classes)))


def _checked_weights(sample_weight: Any, labels: Integers, classes: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="weights")
    if weights.shape != labels.shape or weights.min() < 0:
        raise LogitlabError("sample_weight should hold one weight of zero or more for each row.")
    if not np.bincount(labels, weights, classes).all():
        raise LogitlabError(
            "sample_weight is zero for all rows of a class; each needs some weight."
        )
    return weights
