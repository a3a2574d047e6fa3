"""Standard errors, intervals and tests in the table's own units, labelled for what they are."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.data.clusters import Variance
from logitlab.data.rows import Rows
from logitlab.logistic.centring import Centring
from logitlab.logistic.cholesky import Cholesky
from logitlab.logistic.design import Design
from logitlab.logistic.information import MOST_COEFFICIENTS, Information
from logitlab.logistic.loss import exact_hessian
from logitlab.models.classifier import Classifier, Inference
from logitlab.parallel.blocks import Blocks
from logitlab.training.likelihood_tests import Likelihood, effect_tests, profile_intervals
from logitlab.training.sandwich import Sandwich, for_leverage
from logitlab.training.tuning import TunedFit

_MOST_WORK = 2e11  # multiplications, for figures that are only approximate anyway


@dataclass(frozen=True)
class RowDesign:
    """How the rows came about."""

    clusters: str | None  # the column whose rows are not independent
    sampled: bool  # the weights are sampling weights

    @property
    def robust_errors(self) -> str | None:
        if self.clusters:
            return "cluster-robust"
        return "sandwich" if self.sampled else None


@dataclass(frozen=True)
class _Coordinates:
    """Between the coefficients that were solved for and the estimates that are reported."""

    model: Classifier
    tuned: TunedFit
    centring: Centring

    def encode(self, rows: Rows) -> Design:
        return self.centring.design(
            self.model.encoder.encode(rows).select(self.tuned.fitted.kept.mask)
        )

    def estimates(self, flat: Floats) -> Floats:
        """For each row of flattened coefficients, the flattened estimates."""
        contrasts = self.model.contrasts()[1]
        if (logits := contrasts.shape[1]) > 1:  # their common level is no part of the model
            contrasts = contrasts - contrasts.mean(axis=1, keepdims=True)
        by_logit = self.centring.undo(flat.reshape(len(flat) * logits, -1))
        reported = self.model.encoder.report(self.tuned.fitted.kept.scatter(by_logit))
        return (contrasts @ reported.reshape(len(flat), logits, -1)).reshape(len(flat), -1)


def infer(model: Classifier, tuned: TunedFit, rows: Blocks[Rows], design: RowDesign) -> Inference:
    if obstacle := _obstacle(model, tuned):
        return Inference(method="none", note=f"no standard errors, because {obstacle}")
    kept, firth = tuned.fitted.kept, tuned.settings.firth
    problem, penalty = kept.restrict(tuned.problem, tuned.penalty)
    centring = Centring.of(problem)
    problem, coordinates = centring.problem(problem), _Coordinates(model, tuned, centring)
    solved = centring.apply(tuned.fitted.coefficients[:, kept.mask])
    ridge = np.tile(penalty.l2, len(solved))
    if penalty.is_zero:
        covariance = Information.at(problem, solved).covariance()
    else:
        hessian = exact_hessian(problem, solved) + np.diag(ridge)
        if len(solved) > 1:
            hessian[0, 0] *= 2  # pins the intercepts' common level, which no contrast depends on
        covariance = Cholesky(hessian).inverse()

    estimates = model.estimates()
    directions = coordinates.estimates(covariance)  # how each estimate answers to the score
    errors = np.sqrt(np.maximum(coordinates.estimates(directions.T).diagonal(), 0))
    figures: dict[str, Floats] = {"std_errors": errors}
    likelihood, tests = Likelihood(problem, solved, firth), None
    spans = {name: kept.among(terms) for name, terms in model.encoder.effect_terms.items()}
    method, words = "wald", "Wald standard errors, intervals and p-values"

    if robust := design.robust_errors:
        sandwich = Sandwich(rows, coordinates.encode, solved, design.clusters, problem.rows)
        variance = sandwich.variance(directions)
        variance = replace(variance, value=variance.value + ridge @ directions**2)
        figures = _student_figures(estimates.ravel(), variance, with_tests=penalty.is_zero)
        method, words = "sandwich", f"{robust} standard errors, and t intervals and p-values"
        if penalty.is_zero:
            tests = sandwich.wald_tests(covariance, spans)
    elif penalty.is_zero:
        tests = effect_tests(likelihood, covariance, spans)
        functionals = coordinates.estimates(np.eye(solved.size)).T if firth else None
        if functionals is not None and (
            profile := profile_intervals(likelihood, functionals, errors)
        ):
            figures |= profile
            method = "firth"
            words = "Wald standard errors, and profile-likelihood intervals and p-values"

    note = "Firth's estimate" if firth else "maximum likelihood"
    note = f"{note}, with {words}"
    if not penalty.is_zero:
        method = "posterior"
        note = (
            f"penalised estimates. Standard errors and intervals are {robust or 'approximate'} "
            "Bayesian ones, under the normal prior that the penalty stands for. There are no "
            "p-values"
        )
    shaped: dict[str, Any] = {
        name: each.reshape(estimates.shape).tolist() for name, each in figures.items()
    }
    return Inference.model_validate(
        {"method": method, "note": note, "tests": tests or {}, **shaped}
    )


def _student_figures(estimates: Floats, variance: Variance, with_tests: bool) -> dict[str, Floats]:
    from scipy.special import stdtr

    errors, variance = np.sqrt(variance.value), for_leverage(variance)
    margin = variance.margin()
    figures = {"std_errors": errors, "lows": estimates - margin, "highs": estimates + margin}
    if with_tests:
        statistics = np.abs(estimates) / np.sqrt(np.where(errors > 0, variance.value, 1))
        figures["p_values"] = 2 * stdtr(variance.degrees_of_freedom, -statistics)
    return figures


def _obstacle(model: Classifier, tuned: TunedFit) -> str | None:
    fit, problem, penalty = model.fit, tuned.problem, tuned.penalty
    if not fit.converged:
        return f"the fit did not converge: {fit.termination_reason}"
    if fit.settings.class_weight:
        return "the classes were reweighted"
    if penalty.l1 is not None:
        return "the L1 penalty selects terms, which they would not allow for"
    pairs = problem.classes * (problem.classes - 1) / 2
    work = pairs * problem.cells**2 / problem.rows
    if not penalty.is_zero and (
        work > _MOST_WORK or problem.logits * problem.terms > MOST_COEFFICIENTS / 2
    ):
        return "the model is penalised and large"
    return None
