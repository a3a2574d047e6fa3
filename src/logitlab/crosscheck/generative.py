"""scikit-learn's Gaussian classifiers, as logits, so that they are stored like the others."""

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.logistic.design import Design

_MOST_CELLS = 100_000_000  # both need a dense matrix


def fit_gda(design: Design, classes: int) -> Floats:
    """Gaussian discriminant analysis. With one shared covariance, the logits are linear."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    totals = np.bincount(design.labels, design.weights, classes)
    typical = (totals / np.bincount(design.labels, minlength=classes))[design.labels]
    if design.weights is not None and not np.allclose(design.weights, typical):
        raise LogitlabError(
            "scikit-learn's gda takes no row weights.",
            "Empty {data.weight}, or set {train_sklearn.model} to logistic or naive_bayes.",
        )
    matrix = _dense(design, "gda")
    with np.errstate(invalid="ignore", divide="ignore"):  # in its explained-variance ratios
        fitted = LinearDiscriminantAnalysis(priors=totals / totals.sum()).fit(matrix, design.labels)
    return np.column_stack([fitted.intercept_, fitted.coef_])


def fit_naive_bayes(design: Design, classes: int) -> tuple[Floats, Floats]:
    """The coefficients of the terms, and those of their squares."""
    from sklearn.naive_bayes import GaussianNB

    fitted = GaussianNB().fit(_dense(design, "naive_bayes"), design.labels, design.weights)
    means, variances = fitted.theta_, fitted.var_
    constants = np.log(fitted.class_prior_) - (np.log(variances) + means**2 / variances).sum(1) / 2
    linear = np.column_stack([constants, means / variances])
    squares = np.column_stack([np.zeros(classes), -0.5 / variances])
    return (
        (np.diff(linear, axis=0), np.diff(squares, axis=0)) if classes == 2 else (linear, squares)
    )


def _dense(design: Design, name: str) -> Floats:
    if design.terms == 1 or len(design) <= design.labels.max() + 1:
        raise LogitlabError(
            f"{name} needs a column that varies, and more training rows than classes.",
            "Set {train_sklearn.model} to logistic.",
        )
    if len(design) * design.terms > _MOST_CELLS:
        raise LogitlabError(
            f"{name} needs {len(design):,} rows by {design.terms:,} terms in memory, and the "
            f"limit is {_MOST_CELLS:,} cells.",
            "Lower {train_sklearn.max_rows}.",
        )
    return design.matrix()
