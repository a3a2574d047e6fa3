"""From the chosen components to the stored terms, their penalty and a Hessian to start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.model.encoder import Encoder, Prior, ridge_transform
from logitlab.model.terms import Category, Flag, Interaction, Number, Spline, TermGroup
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.information import Cholesky
from logitlab.solvers.newton.constrained import Preconditioned
from logitlab.solvers.newton.descent import Descent
from logitlab.solvers.objective import Iterate, exact_hessian
from logitlab.training.additive.axes import NumberAxis
from logitlab.training.additive.posterior import Component, Posterior, by_effect, centred

_STORED_DECIMALS = 10  # of the priors' matrices; the final fit uses them as rounded
_MOST_INFLATION = 3  # outliers that inflate a standard deviation so many times spoil the mean too


@dataclass(frozen=True)
class Background:
    """The columns of a wide table that have no components, and share one prior."""

    encoder: Encoder
    squares: Floats  # the mean square of each term
    std: float = 1.0


@dataclass(frozen=True)
class Assembly:
    encoder: Encoder
    priors: list[Prior]  # one for each component, and then those of the background
    transform: Any  # T
    background: Background | None

    def to_terms(self, ridge: Floats) -> Floats:
        return np.ascontiguousarray((self.transform @ ridge.T).T)


def curved_columns(posterior: Posterior) -> set[str]:
    """Name the columns that are stored as splines."""
    return {
        axis.name
        for component in posterior.components
        if len(component.axes) == 1 and isinstance(axis := component.axes[0], NumberAxis)
        if axis.may_bend
        and (not component.is_linear or axis.number.std > _MOST_INFLATION * axis.unit)
    }


def assemble(posterior: Posterior, background: Background | None) -> Assembly:
    """Turn the components into stored terms and their priors."""
    components, stds = posterior.components, np.sqrt(posterior.variances).tolist()
    effects, curved = by_effect(components), curved_columns(posterior)
    groups: list[TermGroup] = []
    kept_terms: list[Sequence[Integers] | None] = []
    for (axis, *others), own in effects.items():
        if not others and (axis.name not in curved or isinstance(axis.finest, Flag)):
            groups.append(axis.number if isinstance(axis, NumberAxis) else axis.finest)
            kept_terms.append(None)
            continue
        # Each column keeps the knots or levels that any of the effect's components needs.
        stored = [
            sides[0].axis.stored(np.unique(np.concatenate([side.kept for side in sides])))
            for sides in zip(*(components[at].sides for at in own), strict=True)
        ]
        margins, own_terms = zip(*stored, strict=True)
        groups.append(Interaction(first=margins[0], second=margins[1]) if others else margins[0])
        kept_terms.append(own_terms)
    every = [*groups, *(background.encoder.main_effects if background else [])]
    encoder = Encoder(
        numbers=[each for each in every if isinstance(each, Number)],
        categories=[each for each in every if isinstance(each, Category)],
        splines=[each for each in every if isinstance(each, Spline)],
        interactions=[each for each in every if isinstance(each, Interaction)],
    )

    spans = {_key(group): span for group, span in encoder.groups}
    found: dict[int, Prior] = {}
    is_reached = np.zeros(encoder.width + 1, bool)
    for group, kept, own in zip(groups, kept_terms, effects.values(), strict=True):
        for at in own:
            component, span = components[at], spans[_key(group)]
            if kept is not None:
                found[at] = _prior(component, kept, span.start, stds[at])
            else:
                if isinstance(group, Number) and component.kind == "levels":
                    span = spans[Flag, (group.name,), None]
                found[at] = _plain_prior(component, span, stds[at])
            is_reached[span.start : span.stop] = True
    priors = [found[at] for at in range(len(components))]
    if background:  # which has a prior for each run of its terms
        is_reached[[0, -1]] = True
        runs = (np.flatnonzero(np.diff(is_reached)).reshape(-1, 2) + 1).tolist()
        priors += [Prior(first_term=at, width=end - at, std=background.std) for at, end in runs]
    transform = ridge_transform(priors, encoder.width)
    return Assembly(encoder, priors, _centred(transform, components, priors), background)


def _key(group: TermGroup) -> tuple[type, tuple[str, ...], float | None]:
    return type(group), tuple(group.columns), group.code if isinstance(group, Flag) else None


def _plain_prior(component: Component, span: range, std: float) -> Prior:
    axis = component.axes[0]
    if component.kind == "level":
        return Prior(first_term=span[component.sides[0].kept[0]], width=1, std=std)
    if component.kind == "levels":
        return Prior(first_term=span.start, width=len(span), std=std)
    if isinstance(axis, NumberAxis):
        return Prior(first_term=span.start, width=1, std=std * (axis.number.scale / axis.unit))
    return _prior(component, [np.arange(2)], span.start, std)


def _prior(component: Component, kept: Sequence[Integers], first_term: int, std: float) -> Prior:
    matrices = [
        side.table[terms].round(_STORED_DECIMALS).tolist()
        for side, terms in zip(component.sides, kept, strict=True)
    ]
    return Prior(first_term=first_term, width=component.width, std=std, matrices=matrices)


def _centred(transform: Any, components: Sequence[Component], priors: Sequence[Prior]) -> Any:
    """Centre the plain numbers in T as on the subsample, which moves only the intercept."""
    from scipy.sparse import csc_array

    offsets, column = np.zeros((1, transform.shape[1])), 1
    for component, prior in zip(components, priors, strict=False):
        axis = component.axes[0]
        if isinstance(axis, NumberAxis) and component.kind == "line" and not prior.matrices:
            offsets[0, column] = prior.std * (axis.number.centre - axis.centre) / axis.number.scale
        column += prior.width
    first_row = csc_array(offsets)
    first_row.resize(transform.shape)
    return transform + first_row


class RidgeHessian:
    """The Hessian over all rows in the ridge's coefficients γ, estimated from the subsample.

    Rare levels and the background, which the components leave out, get only their diagonal entries.
    """

    def __init__(self, posterior: Posterior, assembly: Assembly) -> None:
        """The posterior's weights must be those that stand for all rows."""
        self.posterior, priors, background = posterior, assembly.priors, assembly.background
        self._edges = np.cumsum([1, *(prior.width for prior in priors)])
        self._diagonal = np.zeros((posterior.sample.logits, self._edges[-1]))  # of the loss
        sampled = [np.zeros(1, int)]
        for at, (component, prior) in enumerate(zip(posterior.components, priors, strict=False)):
            columns = self.columns([at])
            if component.width < prior.width:
                sums = component.axes[0].transposed @ posterior.row_information.T
                self._diagonal[:, columns] = prior.std**2 * sums.T
                columns = columns[component.sides[0].kept]
            sampled.append(columns)
        if background:
            sums = np.outer(posterior.row_information.sum(axis=1), background.squares)
            self._diagonal[:, -len(background.squares) :] = background.std**2 * sums
        self.sampled = np.concatenate(sampled)  # the place in γ of each of the posterior's terms
        self.stds = np.append(1, np.sqrt(posterior.variances).repeat(posterior.widths))

    def columns(self, priors: Sequence[int]) -> Integers:
        """Return the places in γ of these priors' coefficients."""
        return np.concatenate([np.arange(*self._edges[at : at + 2]) for at in priors])

    @cached_property
    def sampled_inverse(self) -> Floats:
        """For each logit, the inverse at the `sampled` places."""
        return self.posterior.covariance(self.posterior.variances) / np.outer(self.stds, self.stds)

    def descent(
        self, problem: Problem, start: Floats | None = None, l2: Floats | None = None
    ) -> Descent:
        """Begin a fit on X·T, by default from the subsample's coefficients and with a unit ridge.

        This Hessian spares measuring one on that matrix, which is dense and wide.
        """
        if start is None:
            start = np.zeros(self._diagonal.shape)
            start[:, self.sampled] = self.posterior.coefficients / self.stds
        solve = partial(self._solve, self._diagonal + (1 if l2 is None else l2 + (l2 == 0)))
        return Descent(problem, Iterate.at(problem, start), Preconditioned(solve, start.shape))

    def _solve(self, diagonal: Floats, gradients: Floats) -> Floats:
        result = gradients / diagonal[:, None]
        result[:, :, self.sampled] = gradients[:, :, self.sampled] @ self.sampled_inverse
        return centred(result)

    def inverse(self) -> Floats:
        """Invert the whole Hessian over the flattened γ, with the blocks between logits."""
        posterior, (logits, width) = self.posterior, self._diagonal.shape
        sample = posterior.sample
        design = Design(posterior.values[1:].T, None, sample.rows.labels, sample.weights)  # type: ignore[arg-type]
        hessian = exact_hessian(
            Problem.in_memory(design, len(sample.rates)), posterior.coefficients
        )
        hessian += np.diag(np.tile(posterior.precisions(posterior.variances), logits))
        inverse = np.diag(1 / (1 + self._diagonal.ravel()))
        places = (np.arange(logits)[:, None] * width + self.sampled).ravel()
        scales = np.tile(1 / self.stds, logits)
        inverse[np.ix_(places, places)] = Cholesky(hessian).inverse() * np.outer(scales, scales)
        return inverse
