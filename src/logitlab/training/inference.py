"""Standard errors in the table's own units, labelled for what they are."""

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.logistic.centring import Centring
from logitlab.logistic.cholesky import Cholesky
from logitlab.logistic.dependence import KeptTerms
from logitlab.logistic.design import Problem
from logitlab.logistic.information import MOST_COEFFICIENTS, Information
from logitlab.logistic.loss import Penalty, exact_hessian
from logitlab.models.classifier import Classifier, Inference

_MOST_WORK = 2e11  # multiplications, for figures that are only approximate anyway

_NOTES = {
    "wald": "maximum likelihood, with Wald standard errors, intervals and p-values",
    "firth": "Firth's estimate, with Wald standard errors, intervals and p-values",
    "posterior": (
        "penalised estimates. Standard errors and intervals are approximate Bayesian ones, under "
        "the normal prior that the penalty stands for. There are no p-values"
    ),
}


def infer(model: Classifier, problem: Problem, penalty: Penalty, kept: KeptTerms) -> Inference:
    if obstacle := _obstacle(model, problem, penalty):
        return Inference(method="none", note=f"no standard errors, because {obstacle}")
    problem = problem.select(kept.mask)
    centring = Centring.of(problem)
    coefficients = centring.apply(np.array(model.coefficients)[:, kept.mask])
    problem = centring.problem(problem)
    if penalty.is_zero:
        method = "firth" if model.fit.settings.firth else "wald"
        covariance = Information.at(problem, coefficients).covariance()
    else:
        method = "posterior"
        hessian = exact_hessian(problem, coefficients) + np.diag(
            np.tile(penalty.l2, len(coefficients))
        )
        if len(coefficients) > 1:
            hessian[0, 0] *= 2  # pins the intercepts' common level, which no contrast depends on
        covariance = Cholesky(hessian).inverse()

    contrasts = model.contrasts()[1]
    if len(coefficients) > 1:
        contrasts = contrasts - contrasts.mean(axis=1, keepdims=True)
    blocks = covariance.reshape(*coefficients.shape, *coefficients.shape)

    def in_table_units(values: Floats) -> Floats:
        full = kept.scatter(centring.undo(values))
        for levels in model.encoder.unreferenced_levels:
            # Only the prior says how the intercept and these terms share a constant. The estimates
            # add up to zero, so the errors are those of the levels' distances from their mean.
            mean = full[:, levels].mean(axis=1, keepdims=True)
            full[:, levels] -= mean
            full[:, :1] += mean
        return model.encoder.in_table_units(full)

    errors = []
    for contrast in contrasts:
        own = np.tensordot(np.tensordot(contrast, blocks, (0, 0)), contrast, (1, 0))
        variances = in_table_units(in_table_units(own).T).diagonal()
        errors.append(np.sqrt(np.maximum(variances, 0)).tolist())
    return Inference.model_validate(
        {"method": method, "note": _NOTES[method], "std_errors": errors}
    )


def _obstacle(model: Classifier, problem: Problem, penalty: Penalty) -> str | None:
    fit = model.fit
    if not fit.converged:
        return f"the fit did not converge: {fit.termination_reason}"
    if fit.settings.class_weight:
        return "the classes were reweighted"
    if penalty.l1 is not None:
        return "the L1 penalty selects terms, which they would not allow for"
    pairs = problem.classes * (problem.classes - 1) / 2
    work = pairs * problem.cells**2 / problem.rows
    if not penalty.is_zero and (
        work > _MOST_WORK or len(model.coefficients) * problem.terms > MOST_COEFFICIENTS / 2
    ):
        return "the model is penalised and large"
    return None
