"""Standard errors, intervals, tests and bands in the table's own units.

Those of a fit without a penalty are its own. A penalised model's come from `unshrunk_fit`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError
from logitlab.data.clusters import Variance
from logitlab.data.rows import Rows
from logitlab.model.classifier import Classifier, Fit, Inference
from logitlab.model.encoder import Encoder
from logitlab.solvers.information import MOST_COEFFICIENTS, Centring, Cholesky, KeptTerms
from logitlab.solvers.newton.lasso import with_penalty
from logitlab.solvers.objective import exact_hessian
from logitlab.training.fitting import TunedFit
from logitlab.training.likelihood_tests import Likelihood, effect_tests, profile_intervals
from logitlab.training.logistic_fit import LogisticFit
from logitlab.training.profiles import EffectProfile, effect_profiles
from logitlab.training.sandwich import Sandwich, for_leverage
from logitlab.training.unshrunk import UnshrunkFit, unshrunk_fit

_MOST_BAND_WORK = 2e10  # the same for robust bands, whose sparse products are slower
_MOST_PRIOR_SHARE = 0.05  # of a variance; with more, that prior bounds it and the rows don't

Readout = Callable[[Floats], Floats]  # from rows of the encoder's coefficients to rows of figures


@dataclass(frozen=True)
class Sampling:
    """How the rows were sampled, which decides the kind of standard error."""

    clusters: str | None  # the column whose rows are not independent
    sampled: bool  # the weights are sampling weights

    @property
    def robust_errors(self) -> str | None:
        if self.clusters:
            return "cluster-robust"
        return "sandwich" if self.sampled else None


@dataclass(frozen=True)
class Uncertainty:
    """How uncertain any linear function of a fit's coefficients is.

    It works in the coordinates that were solved for, which `fitted.to_terms` turns into the
    encoder's.
    """

    fitted: LogisticFit
    contrasts: Floats
    inverse_hessian: Floats
    sandwich: Sandwich
    dispersion: float = 1.0  # the weight that is worth one independent row

    def figures(self, readout: Readout, flat: Floats) -> Floats:
        """Read each row of flattened coefficients as the figures of one class after another."""
        logits = self.contrasts.shape[1]
        read = readout(self.fitted.to_terms(flat.reshape(len(flat) * logits, -1)))
        return (self.contrasts @ read.reshape(len(flat), logits, -1)).reshape(len(flat), -1)

    def variance(self, readout: Readout, robust: bool) -> Variance:
        directions = self.figures(readout, self.inverse_hessian)  # how each answers to the score
        if not robust:
            value = np.maximum(self.figures(readout, directions.T).diagonal(), 0)
            return Variance(self.dispersion * value, np.full(len(value), np.inf))
        found, from_prior = (
            self.sandwich.variance(directions),
            self.owed_to(self.fitted.penalty.l2, readout),
        )
        return replace(found, value=found.value + self.dispersion * from_prior)

    def owed_to(self, l2: Floats, readout: Readout) -> Floats:
        """Return the part of each figure's variance that comes from the prior of this ridge."""
        directions = self.figures(readout, self.inverse_hessian)
        return np.tile(l2, self.contrasts.shape[1]) @ directions**2


def infer(model: Classifier, tuned: TunedFit, rows: Blocks[Rows], sampling: Sampling) -> Fit:
    """Add to the model's fit the figures of its coefficient table and of its curves."""
    fit, fitted, bands = model.fit, tuned.fitted, None

    def uncertainty(fitted: LogisticFit, encoder: Encoder, rows: Blocks[Rows]) -> Uncertainty:
        fitted = _centred(fitted)
        hessian = exact_hessian(fitted.problem, fitted.solution.coefficients)
        inverse = Cholesky(with_penalty(hessian, fitted.penalty)).inverse()
        sandwich = Sandwich(rows, encoder.encode, fitted, sampling.clusters)
        return Uncertainty(fitted, model.centred_contrasts(), inverse, sandwich)

    try:
        if not fit.converged:
            raise LogitlabError(f"the fit did not converge: {fit.termination_reason}")
        if fit.settings.penalised or fit.settings.class_weight:
            second = unshrunk_fit(model, tuned, rows)
            found = uncertainty(second.fitted, second.encoder, second.rows)
            inference = _unshrunk_inference(model, second, found, sampling.robust_errors)
        else:
            bands = uncertainty(fitted, model.encoder, rows)
            inference = _classical_inference(model, bands, sampling.robust_errors)
    except LogitlabError as error:
        inference = Inference(method="none", note=f"no standard errors, because {error}")

    if tuned.additive and fitted.solution.coefficients.size <= MOST_COEFFICIENTS / 2:
        # A learnt curve's band is Bayesian, from the Hessian on which the curve was chosen.
        hessian = tuned.additive.hessian
        sandwich = Sandwich(rows, model.encoder.encode, fitted, sampling.clusters)
        dispersion = hessian.posterior.sample.dispersion
        contrasts = model.centred_contrasts()
        bands = Uncertainty(fitted, contrasts, hessian.inverse(), sandwich, dispersion)
    profiles = effect_profiles(model, rows, tuned.rows.rows)
    margins = _band_margins(profiles, bands, bool(sampling.robust_errors)) if bands else {}
    effects = [profile.effect(model, margins.get(profile.span)) for profile in profiles]
    return fit.model_copy(update={"inference": inference, "effects": effects})


def _unshrunk_inference(
    model: Classifier, second: UnshrunkFit, uncertainty: Uncertainty, robust: str | None
) -> Inference:
    encoder = second.encoder
    # The terms of a learnt curve mean nothing one by one. It has a band instead.
    shown = encoder.plain_terms if model.fit.priors else len(encoder.terms)

    def readout(coefficients: Floats) -> Floats:
        return encoder.report(coefficients)[:, :shown]

    estimates = uncertainty.figures(readout, uncertainty.fitted.solution.coefficients[None])[0]
    variance = uncertainty.variance(readout, bool(robust))
    from_prior = uncertainty.owed_to(second.weak_l2, readout)
    is_bounded = from_prior <= _MOST_PRIOR_SHARE * uncertainty.variance(readout, False).value
    figures = _student_figures(estimates, variance, bool(robust)) | {"estimates": estimates}
    # The table lists the model's terms and then those that it left out. Zero stands for no figure.
    places = {key: at for at, key in enumerate(encoder.term_keys[:shown])}
    left_out = model.fit.left_out_terms.term_keys[1:] if model.fit.left_out_terms else []
    at = np.array([places.get(key, -1) for key in [*model.encoder.term_keys, *left_out]])
    is_known = is_bounded.reshape(-1, shown)[:, at] & (at >= 0)
    shaped: dict[str, Any] = {
        name: np.where(is_known, each.reshape(-1, shown)[:, at], 0).tolist()
        for name, each in figures.items()
    }
    note = (
        "the estimates are the model's, which suit prediction. The unshrunk ones and their "
        f"{robust or 'Wald'} errors, intervals and p-values are from a second fit, which keeps "
        f"every column and shrinks only curves and pairs.{second.note}"
    )
    shaped |= {"note": note.removesuffix("."), "filled": second.filled}
    return Inference(method="sandwich" if robust else "wald", **shaped)


def _classical_inference(
    model: Classifier, uncertainty: Uncertainty, robust: str | None
) -> Inference:
    """Work out what R prints for a fit without a penalty, or for Firth's."""
    encoder, firth, fitted = model.encoder, model.fit.settings.firth, uncertainty.fitted
    estimates, covariance = model.estimates(), uncertainty.inverse_hessian
    likelihood = Likelihood(fitted.problem, fitted.solution.coefficients, firth)
    variance = uncertainty.variance(encoder.report, bool(robust))
    figures = {"std_errors": np.sqrt(variance.value)}
    # As in R's `drop1`, a column in an interaction has no test of its own.
    crossed = {name for pair in encoder.interactions for name in pair.columns}
    kept = KeptTerms.without(model.fit.dropped, len(encoder.terms))
    spans = {
        name: kept.among(at) for name, at in encoder.effect_terms.items() if name not in crossed
    }
    method, words = "wald", "Wald standard errors, intervals and p-values"
    if robust:
        figures = _student_figures(estimates.ravel(), variance, robust=True)
        method, words = "sandwich", f"{robust} standard errors, and t intervals and p-values"
        hypotheses = {name: likelihood.functionals(at) for name, at in spans.items() if len(at)}
        tests = uncertainty.sandwich.wald_tests(covariance, hypotheses)
    else:
        tests = effect_tests(likelihood, covariance, spans)
    if firth and not robust:
        functionals = uncertainty.figures(encoder.report, np.eye(len(covariance))).T
        if profile := profile_intervals(likelihood, functionals, figures["std_errors"]):
            figures |= profile
            method = "firth"
            words = "Wald standard errors, and profile-likelihood intervals and p-values"
    estimate = "Firth's estimate" if firth else "maximum likelihood"
    shaped = {name: each.reshape(estimates.shape).tolist() for name, each in figures.items()}
    note = f"{estimate}, with {words}"
    return Inference.model_validate({"method": method, "note": note, "tests": tests, **shaped})


def _student_figures(estimates: Floats, variance: Variance, robust: bool) -> dict[str, Floats]:
    from scipy.special import stdtr

    errors = np.sqrt(variance.value)
    variance = for_leverage(variance) if robust else variance
    margin = variance.margin()
    statistics = np.abs(estimates) / np.sqrt(np.where(errors > 0, variance.value, 1))
    return {
        "std_errors": errors,
        "lows": estimates - margin,
        "highs": estimates + margin,
        "p_values": 2 * stdtr(variance.degrees_of_freedom, -statistics),
    }


def _band_margins(
    profiles: list[EffectProfile], uncertainty: Uncertainty, robust: bool
) -> dict[range, Floats]:
    """Return the half-width of each curve's 95% band, at each of its points.

    The bands cover at that rate on average along a curve, not at every point.
    """
    curves = [profile for profile in profiles if len(profile.group.factors) == 1]
    edges = np.cumsum([len(curve.shares) for curve in curves])
    if not curves or (robust and uncertainty.fitted.problem.cells * edges[-1] > _MOST_BAND_WORK):
        return {}
    variance = uncertainty.variance(
        lambda coefficients: np.hstack([curve.values(coefficients) for curve in curves]), robust
    )
    margins = (for_leverage(variance) if robust else variance).margin()
    parts = np.split(margins.reshape(len(uncertainty.contrasts), -1), edges[:-1], axis=1)
    return {curve.span: part for curve, part in zip(curves, parts, strict=True)}


def _centred(fitted: LogisticFit) -> LogisticFit:
    """Restate a fit on centred columns, whose Hessian can be inverted without losing digits."""
    centring = Centring.of(fitted.problem)
    return replace(
        fitted,
        problem=centring.problem(fitted.problem),
        solution=replace(
            fitted.solution, coefficients=centring.apply(fitted.solution.coefficients)
        ),
        to_terms=lambda centred: fitted.to_terms(centring.undo(centred)),
    )
