"""The model on the subsample: its components, their Bayes factors and their variances.

An effect is a sum of components, each with one prior variance for all its coefficients. Once the
other coefficients are integrated out, a component's log-likelihood is about score·β − ½ βᵀ·
information·β, and its marginal likelihood has a closed form (Tipping and Faul, 2003).

With several classes, these formulas take each logit by itself. So a matrix has the shape (logits,
terms, terms), and the work grows with the number of classes, not with its square or cube.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.cores import unlocked_property
from logitlab.solvers.information import Cholesky
from logitlab.solvers.objective import class_probabilities, losses_and_residuals
from logitlab.training.additive.axes import Axis, Directions
from logitlab.training.additive.subsample import Singles, Subsample, contrasts

Kind = Literal["line", "levels", "level", "curve", "detail", "step", "pair", "pair detail"]
# The prior of a new component's variance is uniform on these: effects of 0.03 to 3 in log-odds.
VARIANCES = np.logspace(-3, 1, 9)
INTERCEPT_PRECISION = 0.01  # next to none, but several classes' intercepts are not identified
# In log-likelihood, what a curve or a pair must be worth if the model is to have it. However
# certain a gain is, it is too small to matter below this share of the loss.
PRICE, NEGLIGIBLE_SHARE = 1.5, 0.0005
# An effect typically has the first variance, an odds ratio of 1.5 for a standard deviation. Many
# effects of one kind share the second instead, which keeps a tiny, wide table close to guessing.
TYPICAL_VARIANCE, _TYPICAL_TOTAL = 0.15, 0.7
# The weights, in degrees of freedom, with which a component's variance is drawn towards that of its
# kind, and a kind's towards the typical variance.
_POOLED_DEGREES, _TYPICAL_DEGREES = 8.0, 3.0
_MOST_VARIANCE = 100.0  # separable classes would raise it without end
_LEAST_RESIDUAL_RATIO = 0.25  # and would take this to zero
_TOLERANCE = 0.5  # in log-likelihood: a change of one standard error
_MOST_STEPS = 12  # of Newton's method, and halvings of one step
_MOST_CONJUGATE_STEPS = 6
_STALE = 0.02  # the share by which the rows' information may change before a new Hessian
_UPDATES_PER_STEP = 2  # an update needs no new Hessian
_BLOCK_CELLS = 2**19  # 2 MB
_VANISHING = np.finfo(np.float32).eps ** 2  # less would make subnormal products, which are slow


@dataclass(frozen=True, eq=False)
class Component:
    kind: Kind
    sides: tuple[Directions, ...]  # one, or two whose functions are all multiplied
    required: bool = False  # is of the linear model, or was asked for by name

    @classmethod
    def pair(cls, first: Directions, second: Directions, required: bool = False) -> "Component":
        """Put the columns in a fixed order, so that a pair has one name."""
        sides = sorted((first, second), key=lambda side: side.axis.name)
        return cls("pair", tuple(sides), required)

    @unlocked_property
    def width(self) -> int:
        return math.prod(side.width for side in self.sides)

    @unlocked_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(side.axis for side in self.sides)

    @unlocked_property
    def design_effect(self) -> float:
        """Its evidence is divided by this, and so is its prior variance in a fit, which shrinks it
        as so much less evidence would. A pair varies within clusters if either column does."""
        return min(axis.design_effect for axis in self.axes)

    @property
    def is_linear(self) -> bool:
        return self.kind in ("line", "levels")

    def values(self) -> Singles:
        """Compute the functions on the subsample, in the shape (width, rows)."""
        first, *others = (side.values for side in self.sides)
        return (first[:, None] * others[0]).reshape(self.width, -1) if others else first


def by_effect(components: Sequence[Component]) -> dict[tuple[Axis, ...], list[int]]:
    """Group the components' places by their column or pair."""
    effects = defaultdict(list)
    for at, component in enumerate(components):
        effects[component.axes].append(at)
    return effects


def log_factors(information: Floats, score: Floats, variances: Floats = VARIANCES) -> Floats:
    """Compute the log Bayes factors of uncorrelated coefficients, for each variance in turn."""
    variances = variances.reshape(-1, *[1] * score.ndim)
    gain = variances * np.maximum(information, 0)
    return (score**2 * variances / (1 + gain) - np.log1p(gain)) / 2


def joint_log_factors(information: Floats, score: Floats, variances: Floats = VARIANCES) -> Floats:
    """Compute one component's log Bayes factor from its information matrix, for each variance."""
    eigenvalues, vectors = np.linalg.eigh(information)
    return log_factors(eigenvalues, np.vecmat(score, vectors), variances).sum(axis=(1, 2))


def averaged(logs: Floats) -> Floats:
    """Average Bayes factors along the first axis. They come and go as logarithms."""
    largest = logs.max(axis=0)
    return largest + np.log(np.exp(logs - largest).sum(axis=0) / len(logs))


def block(matrix: Floats, at: Integers) -> Floats:
    """Return each logit's rows and columns at these places."""
    return matrix[:, at[:, None], at]


def eliminate(matrix: Floats, vector: Floats, at: Integers, ridge: float = 0.0) -> None:
    """Replace both by their Schur complements on these places.

    That integrates coefficients out of an information matrix and a score, or fixes them at zero
    in a covariance matrix and a mean.
    """
    rows = matrix[:, at]
    factors = np.linalg.inv(rows[:, :, at] + ridge * np.eye(len(at))) @ rows
    vector -= np.vecmat(vector[:, at], factors)
    for own, left, right in zip(matrix, rows, factors, strict=True):
        own -= np.dot(left.T, right)  # `@` is several times slower if there is just one row


def centred(by_logit: Floats) -> Floats:
    """Take out what several logits have in common, which changes nothing but the penalty."""
    return by_logit - by_logit.mean(axis=0) if len(by_logit) > 1 else by_logit


def row_blocks(values: Singles) -> list[slice]:
    """Cut the rows into blocks whose weighted copies stay in the cache."""
    size = max(_BLOCK_CELLS // len(values), 2 * len(values))
    return [slice(start, start + size) for start in range(0, values.shape[1], size)]


def stacked(parts: Iterable[Singles], functions: int, rows: int) -> Singles:
    """Concatenate, holding one part at a time, because fresh memory costs more than the copy."""
    whole, start = np.empty((functions, rows), np.float32), 0
    for part in parts:
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def singles(by_row: Floats) -> Singles:
    return np.where(np.abs(by_row) > _VANISHING, by_row, 0).astype(np.float32)


@dataclass(frozen=True, slots=True)
class Proposal:
    """A component worth a closer look."""

    component: Component
    screened: float  # roughly, its log Bayes factor
    rivals: float  # the prior odds against it while none of its kind has been found
    search_cost: float = 0.0  # in log Bayes factor, of having chosen the best place for a step


@dataclass(eq=False)
class Posterior:
    sample: Subsample
    components: Sequence[Component]
    variances: Floats  # for each component
    coefficients: Floats  # of shape (logits, terms), the intercept first
    values: Singles  # of shape (terms, rows)

    @classmethod
    def start(cls, sample: Subsample, components: Sequence[Component]) -> "Posterior":
        intercepts = contrasts(np.log(sample.class_weights))[:, None]
        ones = np.ones((1, len(sample.rows)), np.float32)
        return cls(sample, [], np.zeros(0), intercepts, ones).extended(components)

    def extended(self, components: Sequence[Component]) -> "Posterior":
        """Add these components, with coefficients of zero."""
        zeros = np.zeros((self.sample.logits, sum(each.width for each in components)))
        variances = [TYPICAL_VARIANCE / each.design_effect for each in components]
        parts = chain([self.values], (each.values() for each in components))
        return Posterior(
            self.sample,
            [*self.components, *components],
            np.append(self.variances, variances),
            np.hstack([self.coefficients, zeros]),
            stacked(parts, len(self.values) + zeros.shape[1], len(self.sample.rows)),
        )

    def select(self, kept: Sequence[int], means: Floats | None = None) -> "Posterior":
        """Keep these components and their part of the Hessian. `means` moves the coefficients."""
        if len(kept) == len(self.components):
            return self
        terms = np.append(0, self.terms(kept))
        means = self.coefficients if means is None else means
        smaller = Posterior(
            self.sample,
            [self.components[at] for at in kept],
            self.variances[list(kept)],
            centred(means[:, terms]),
            self.values[terms],
        )
        smaller.hessian = block(self.hessian, terms)
        return smaller

    def for_all_rows(self) -> "Posterior":
        """Convert the weights, intercepts and variances to those of the objective over all rows."""
        sample, coefficients = self.sample, self.coefficients.copy()
        factors = sample.class_factors * sample.mean_weights / sample.rates
        coefficients[:, 0] += contrasts(np.log(factors))
        variances = self.variances / sample.dispersion
        sample = replace(sample, weights=sample.table_weights)
        return replace(self, sample=sample, variances=variances, coefficients=coefficients)

    @unlocked_property
    def widths(self) -> Integers:
        return np.array([each.width for each in self.components], np.intp)

    @unlocked_property
    def edges(self) -> Integers:
        """Each component's first term, and then the number of terms."""
        return np.append(1, self.widths).cumsum()

    def terms(self, components: Sequence[int]) -> Integers:
        spans = (np.arange(self.edges[at], self.edges[at + 1]) for at in components)
        return np.concatenate([np.zeros(0, int), *spans])

    def by_component(self, values: Floats) -> Floats:
        """Sum a value for each coefficient within each component."""
        return np.add.reduceat(values.sum(axis=0), self.edges[:-1])

    def precisions(self, variances: Floats) -> Floats:
        """Return the prior's precision for each term."""
        return np.append(INTERCEPT_PRECISION, (1 / variances).repeat(self.widths))

    @unlocked_property
    def logits(self) -> Floats:
        return np.dot(self.coefficients.astype(np.float32), self.values).astype(np.float64)

    @unlocked_property
    def _losses_and_residuals(self) -> tuple[Floats, Floats]:
        losses, residuals = losses_and_residuals(self.logits.copy(), self.sample.rows.labels)
        return losses * self.sample.weights, residuals * self.sample.weights

    @property
    def loss(self) -> float:
        return float(self._losses_and_residuals[0].sum())

    @property
    def residuals(self) -> Floats:
        """The derivative of each row's loss by each logit."""
        return self._losses_and_residuals[1]

    @unlocked_property
    def _probabilities(self) -> Floats:
        return class_probabilities(self.logits)[-self.sample.logits :]

    @unlocked_property
    def row_information(self) -> Floats:
        """The second derivative of each row's loss by each logit."""
        return self._probabilities * (1 - self._probabilities) * self.sample.weights

    @unlocked_property
    def residual_ratio(self) -> float:
        """The residuals' variance over what the model expects, if that is below one."""
        observed = (self.residuals**2 / self.sample.weights).sum()
        expected = max(self.row_information.sum(), observed, np.finfo(float).tiny)
        return float(max(observed / expected, _LEAST_RESIDUAL_RATIO))

    @unlocked_property
    def gradient(self) -> Floats:
        return np.dot(singles(self.residuals), self.values.T).astype(np.float64)

    @unlocked_property
    def hessian(self) -> Floats:
        roots, terms = np.sqrt(singles(self.row_information)), len(self.values)
        hessian = np.zeros((len(roots), terms, terms))
        for rows in row_blocks(self.values):
            for own, root in zip(hessian, roots, strict=True):
                scaled = self.values[:, rows] * root[rows]
                own += np.dot(scaled, scaled.T)
        return hessian

    def covariance(self, variances: Floats) -> Floats:
        ridge = np.diag(self.precisions(variances))
        return np.array([Cholesky(each + ridge).inverse() for each in self.hessian])

    def objective(self, variances: Floats) -> float:
        return self.loss + float((self.coefficients**2 @ self.precisions(variances)).sum()) / 2

    def newton_step(self, variances: Floats) -> Floats:
        """With several classes, conjugate gradients add what each logit does to the others."""
        precisions = self.precisions(variances)
        remainder = -self.gradient - precisions * self.coefficients
        if self.sample.logits == 1:
            return Cholesky(self.hessian[0] + np.diag(precisions)).solve(remainder[0])[None]
        covariance = self.covariance(variances)
        shares, weights = singles(self._probabilities), self.sample.weights.astype(np.float32)
        direction = centred(np.matvec(covariance, remainder))
        step, size = np.zeros_like(direction), np.vdot(remainder, direction)
        for _ in range(_MOST_CONJUGATE_STEPS):
            if not size > _TOLERANCE / _MOST_STEPS:
                break
            moves = np.dot(direction.astype(np.float32), self.values)
            moves -= np.einsum("kr,kr->r", shares, moves)
            bent = np.dot(moves * shares * weights, self.values.T) + precisions * direction
            length = size / np.vdot(direction, bent)
            step, remainder = step + length * direction, remainder - length * bent
            solved, last_size = centred(np.matvec(covariance, remainder)), size
            size = np.vdot(remainder, solved)
            direction = solved + size / last_size * direction
        return step


def converge(posterior: Posterior) -> Posterior:
    """Update coefficients and variances in turn, until a step gains less than the tolerance.

    Coefficients follow Newton's method. Variances follow the Fellner–Schall update (Wood and
    Fasiolo, 2017), which for ridges is MacKay's (1992): the sum of squared coefficients over their
    effective degrees of freedom.
    """
    measured = posterior.row_information
    for _ in range(_MOST_STEPS):
        here, variances = posterior.coefficients, posterior.variances
        for _ in range(_UPDATES_PER_STEP):
            variances = _updated(posterior, variances)
        step = posterior.newton_step(variances)
        before, hessian = posterior.objective(variances), posterior.hessian
        for halvings in range(_MOST_STEPS):
            moved = here + step / 2**halvings
            posterior = replace(posterior, variances=variances, coefficients=moved)
            if (gain := before - posterior.objective(variances)) > -_TOLERANCE:
                break
        # A shortened step shows that the Hessian misleads, as when a few far rows have moved. It
        # also gains little even far from the optimum.
        change = np.abs(posterior.row_information - measured).sum()
        if change < _STALE * measured.sum() and not halvings:
            posterior.hessian = hessian
        else:
            measured = posterior.row_information
        if gain < _TOLERANCE and not halvings:
            break
    return posterior


def _updated(posterior: Posterior, variances: Floats) -> Floats:
    """Each variance is drawn towards that of its kind, so that one coefficient can't decide it."""
    precisions, covariance = posterior.precisions(variances), posterior.covariance(variances)
    here, free_share, pooling = posterior.coefficients, 1.0, _POOLED_DEGREES
    if len(here) > 1:
        free_share = 1 - 1 / len(here)  # the logits' sum is fixed
        # Where classes barely overlap, a few columns part them, and need variances of their own.
        pooling *= posterior.residual_ratio
    # This step takes each logit by itself, which needs no pass over the rows and is close enough.
    step = -free_share * centred(np.matvec(covariance, posterior.gradient + precisions * here))
    errors = covariance.diagonal(axis1=1, axis2=2)
    squares = posterior.by_component((here + step) ** 2)
    degrees = free_share * posterior.by_component(np.maximum(1 - errors * precisions, 0))
    kinds = _numbered(each.kind for each in posterior.components)
    # Components that stand out beyond chance are a kind of their own. Otherwise many useless
    # columns would draw a strong line towards zero, and a curve would take its place.
    counts = np.bincount(kinds)[kinds]
    usual = np.exp(np.bincount(kinds, np.log(variances))[kinds] / counts)
    stands_out = squares > 4 * np.log1p(counts) * usual * degrees
    kinds = _numbered((2 * kinds + stands_out).tolist())
    # With these weights, neither one huge effect nor many tiny ones set a kind's variance.
    effects = np.array([each.design_effect for each in posterior.components])
    weights = 1 / ((degrees + pooling) * np.sqrt(variances * effects))
    weights /= (np.bincount(kinds, weights) / np.bincount(kinds))[kinds]
    typical = np.minimum(_TYPICAL_TOTAL / np.bincount(kinds), TYPICAL_VARIANCE)
    pooled = np.bincount(kinds, weights * squares) + _TYPICAL_DEGREES * typical
    pooled /= np.bincount(kinds, weights * degrees) + _TYPICAL_DEGREES
    learned = (squares + pooling * pooled[kinds]) / (degrees + pooling)
    return np.minimum(learned, _MOST_VARIANCE) / effects


def _numbered(keys: Iterable[object]) -> Integers:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
