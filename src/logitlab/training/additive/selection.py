"""Growing the model from the linear one, in rounds: screen, admit, refit, prune.

It ends by deciding which columns can be straight after all, and which can leave the model.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.solvers.information import Cholesky
from logitlab.training.additive.axes import Axis, NumberAxis
from logitlab.training.additive.posterior import (
    NEGLIGIBLE_SHARE,
    PRICE,
    TYPICAL_VARIANCE,
    VARIANCES,
    Component,
    Posterior,
    Proposal,
    averaged,
    block,
    by_effect,
    converge,
    eliminate,
    joint_log_factors,
)
from logitlab.training.additive.screening import (
    LEAST_SCREENED,
    screen_bends,
    screen_levels,
    screen_pair_details,
    screen_pairs,
)

_MOST_ROUNDS = 6
_MOST_ADDED = 800  # terms, with two classes
_KEPT = 0.5  # a Bayes factor. At one, weak components that help together would leave too
# Screening ignores the other columns, so it is allowed to fall short, in log Bayes factor.
_SCREENING_SLACK = 3.0
_SHARES_TRIED, _MOST_SHARE = 8, 0.95  # the grid for the share of the columns that have an effect


def grow(
    posterior: Posterior,
    named: Sequence[Component],
    most_pairs: int,
    find_levels: bool,
    drops_columns: bool,
) -> Posterior:
    """Add to the linear model the named components, and those that the subsample supports."""
    posterior = converge(posterior.extended(named)) if named else posterior
    room = int(_MOST_ADDED / math.sqrt(posterior.sample.logits))
    most_terms = posterior.edges[-1] + room
    curved = _with_curves(posterior, screen_bends(posterior, refines=False), room)
    posterior = posterior if curved is posterior else converge(curved)
    for _ in range(_MOST_ROUNDS):
        proposals = [*screen_bends(posterior), *screen_pair_details(posterior)]
        proposals += screen_pairs(posterior) if most_pairs else []
        proposals += screen_levels(posterior) if find_levels else []
        chosen = _Chosen(posterior, most_pairs)
        proposals = chosen.promising(proposals)
        tried = _within(min(most_terms - posterior.edges[-1], room // 2), proposals)
        larger, gain = _admit(posterior, tried, chosen)
        if not gain:
            break
        posterior = _pruned(converge(larger))
        if gain < NEGLIGIBLE_SHARE * posterior.loss:
            break
    if (straighter := _straightened(posterior)) is not posterior:
        posterior = converge(straighter)
    posterior = without_useless(posterior) if drops_columns else posterior
    # Classes that barely overlap make the posterior skewed, and its mode too timid.
    # Chance also makes a tiny table's residuals small, so this goes by how much is explained.
    sizes = posterior.sample.class_weights
    explained = max(1 + posterior.loss / (sizes @ np.log(sizes / sizes.sum())), 0)
    return replace(posterior, variances=posterior.variances / posterior.residual_ratio**explained)


class _Chosen:
    """The components that have entered so far, which set the terms on which others may."""

    def __init__(self, posterior: Posterior, most_pairs: int) -> None:
        self.components = [each for each in posterior.components if not each.required]
        self._most_pairs = most_pairs

    def threshold(self, proposal: Proposal) -> float:
        """Return the log prior odds against one more of this kind (Scott and Berger, 2010). They
        grow with the number tested, and fall with the number found.

        The first curve or pair adds `PRICE`, since it gives the reader a new kind of thing to take
        in, and each later one adds less. Freeing one level from its column's shrinkage adds
        nothing: the model already has a term for each level.
        """
        component, effects = proposal.component, {each.axes for each in self.components}
        alike = sum(each.kind == component.kind for each in self.components)
        log_odds = math.log(max((proposal.rivals - alike) / (alike + 1), 1))
        if component.axes in effects or component.kind == "level":
            return log_odds
        is_full = (
            len(component.axes) == 2 and sum(len(axes) == 2 for axes in effects) >= self._most_pairs
        )
        return math.inf if is_full else log_odds + PRICE / (alike + 1)

    def promising(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        likely = (each for each in proposals if each.screened > LEAST_SCREENED)
        shortfalls = [(self.threshold(each) - each.screened, each) for each in likely]
        shortfalls.sort(key=itemgetter(0))
        return [each for shortfall, each in shortfalls if shortfall < _SCREENING_SLACK]


def _within(room: int, proposals: Sequence[Proposal]) -> list[Proposal]:
    """Take the first proposals that have no more than so many terms together."""
    chosen = []
    for proposal in proposals:
        if proposal.component.width <= room:
            chosen.append(proposal)
            room -= proposal.component.width
    return chosen


def _admit(
    posterior: Posterior, proposals: Sequence[Proposal], chosen: _Chosen
) -> tuple[Posterior, float]:
    """Admit proposals, the best first, each judged given the model and those admitted before it.

    Also return their gain in log posterior odds.
    """
    if not proposals:
        return posterior, 0.0
    joint = posterior.extended([each.component for each in proposals])
    count = len(posterior.components)
    information, score = _given_the_model(joint, count)
    own = [joint.terms([count + at]) - joint.edges[count] for at in range(len(proposals))]

    def judged(at: int) -> tuple[float, float]:
        component = proposals[at].component
        design_effect = component.design_effect
        scores = score[:, own[at]] / design_effect
        if chosen.components and len(component.axes) == 2:
            # As in quasi-likelihood. Without it, pairs are missed where classes barely overlap.
            scores = scores / math.sqrt(posterior.residual_ratio)
        factors = joint_log_factors(block(information, own[at]) / design_effect, scores)
        cost = proposals[at].search_cost + chosen.threshold(proposals[at])
        return float(averaged(factors)) - cost, VARIANCES[factors.argmax()] / design_effect

    kept, gain = list(range(count)), 0.0
    # An admission seldom helps the others, so only the leader is judged afresh (Minoux, 1978).
    waiting = {at: judged(at)[0] for at in range(len(proposals))}
    while waiting and waiting[at := max(waiting, key=waiting.__getitem__)] > -_SCREENING_SLACK:
        del waiting[at]
        surplus, variance = judged(at)
        if 0 < surplus < max(waiting.values(), default=0):
            waiting[at] = surplus
        elif surplus > 0:
            eliminate(information, score, own[at], ridge=1 / variance)
            chosen.components.append(proposals[at].component)
            joint.variances[count + at] = variance
            kept.append(count + at)
            gain += surplus
    return joint.select(sorted(kept)), gain


def _given_the_model(joint: Posterior, count: int) -> tuple[Floats, Floats]:
    """Return the information and score of the later components, given the first `count`."""
    edge = joint.edges[count]
    ridge, hessian = joint.precisions(joint.variances)[:edge], joint.hessian
    regressions = np.array(
        [
            Cholesky(each[:edge, :edge] + np.diag(ridge)).solve(each[:edge, edge:])
            for each in hessian
        ]
    )
    slope = joint.gradient[:, :edge] + ridge * joint.coefficients[:, :edge]
    information = hessian[:, edge:, edge:] - hessian[:, edge:, :edge] @ regressions
    return information, np.vecmat(slope, regressions) - joint.gradient[:, edge:]


def _with_curves(posterior: Posterior, curves: Sequence[Proposal], room: int) -> Posterior:
    """Faint curves show only together, so all are fitted but those that the rows speak against.

    Their evidence then tells what share of the columns bend, which sets the odds for each.
    The proposals come with the likeliest first.
    """
    tried = _within(room, curves[: sum(each.screened > LEAST_SCREENED for each in curves)])
    if not tried:
        return posterior
    joint = converge(posterior.extended([each.component for each in tried]))
    sets = [(at,) for at in range(len(posterior.components), len(joint.components))]
    factors = _without(joint, sets, lambda *_: True)[1]
    # Screening adds up every logit's cost, which overstates the case against an untried curve.
    factors += [each.screened / posterior.sample.logits for each in curves[len(tried) :]]
    evidence, log_odds = _mixture(np.array(factors))
    if evidence < PRICE:
        return posterior
    return _without(joint, sets, lambda factor, _: factor + log_odds < 0)[0]


def _mixture(factors: Floats) -> tuple[float, float]:
    """Suppose that an unknown share of the columns have an effect, given their log Bayes factors.

    Return the log Bayes factor of any effect against none, and the log odds that a column has one.
    """
    shares = np.geomspace(0.5 / len(factors), _MOST_SHARE, _SHARES_TRIED)
    mixed = np.logaddexp(np.log1p(-shares), np.log(shares) + factors[:, None])
    posterior = mixed.sum(axis=0) + np.log(shares / shares.mean())  # from a uniform prior
    share = np.average(shares, weights=np.exp(posterior - posterior.max()))
    return float(averaged(posterior)), math.log(share / (1 - share))


def _pruned(posterior: Posterior) -> Posterior:
    """Remove the components that the others make needless."""
    optional = [(at,) for at, each in enumerate(posterior.components) if not each.required]
    return _without(posterior, optional, lambda factor, _: factor < math.log(_KEPT))[0]


def _straightened(posterior: Posterior) -> Posterior:
    """Make a line of each curve that the rows don't insist on.

    Faint curves can matter together, so this ends once it has cost the price of four.
    """
    components = posterior.components
    bends = [
        own
        for (axis, *others), places in by_effect(components).items()
        if not others and isinstance(axis, NumberAxis)
        if (own := tuple(at for at in places if not components[at].required))
    ]
    return _without(posterior, bends, lambda factor, cost: factor < PRICE and cost < 4 * PRICE)[0]


def _without(
    posterior: Posterior, sets: Sequence[tuple[int, ...]], leaves: Callable[[float, float], bool]
) -> tuple[Posterior, list[float]]:
    """Remove sets of components, the weakest first, each judged without those removed before it.

    `leaves` gets a set's log Bayes factor, and the objective's whole rise if that set went too.
    Also return the factors of the sets that left.
    """
    if not sets:
        return posterior, []
    components, precisions = posterior.components, posterior.precisions(posterior.variances)
    covariance, means = posterior.covariance(posterior.variances), posterior.coefficients.copy()
    terms = {own: posterior.terms(own) for own in sets}

    def factor_and_rise(own: tuple[int, ...]) -> tuple[float, float]:
        """The factor is the prior's density at zero over the posterior's (Savage and Dickey)."""
        at = terms[own]
        errors, mean = block(covariance, at), means[:, at]
        rise = np.vdot(mean, np.linalg.solve(errors, mean[..., None])) / 2
        rise /= components[own[0]].design_effect
        return rise + np.linalg.slogdet(errors * precisions[at])[1].sum() / 2, rise

    kept = set(range(len(components)))
    factors: list[float] = []
    cost = 0.0
    at_first = {own: factor_and_rise(own) for own in sets}
    for own in sorted(sets, key=at_first.__getitem__):
        factor, rise = factor_and_rise(own) if factors else at_first[own]
        if leaves(factor, cost + rise):
            eliminate(covariance, means, terms[own])
            kept -= set(own)
            factors.append(factor)
            cost += rise
    return posterior.select(sorted(kept), means), factors


def without_useless(posterior: Posterior) -> Posterior:
    """Drop the useless columns, once: each further round would find the usual effect larger."""
    return posterior.select(*useful_components(posterior, posterior.coefficients))


def useful_components(
    posterior: Posterior, means: Floats, dispersion: float = 1.0
) -> tuple[list[int], Floats]:
    """A column leaves if the rows speak against an effect of the size that others have.

    So where rows are too few to tell, it stays, and is shrunk. One column always stays.
    """
    components, means = posterior.components, means.copy()
    covariance = dispersion * posterior.covariance(posterior.variances)
    precisions = posterior.precisions(posterior.variances) / dispersion
    needed = {axis.name for each in components if not each.is_linear for axis in each.axes}
    needed |= {each.axes[0].name for each in components if not each.axes[0].covers_column}
    own = {axes[0]: at for axes, at in by_effect(components).items() if axes[0].name not in needed}
    terms = {axis: posterior.terms(at) for axis, at in own.items()}
    kept = set(range(len(components)))
    if not own:
        return sorted(kept), means

    linear = posterior.terms([at for at, each in enumerate(components) if each.is_linear])
    # Beside a few huge effects, one of an ordinary size would look like none.
    usual = np.append(means[:, linear].clip(-1, 1) ** 2, TYPICAL_VARIANCE).mean(keepdims=True)
    contrasts = len(posterior.sample.rates) - 1

    def log_factor(axis: Axis) -> float:
        at = terms[axis]
        precision = np.linalg.inv(block(covariance, at))
        information = (precision - np.diag(precisions[at])) / axis.design_effect
        score = np.matvec(precision, means[:, at]) / axis.design_effect
        return float(joint_log_factors(information, score, usual)[0]) / contrasts

    at_first = {axis: log_factor(axis) for axis in own}
    # Where most columns are useless, chance lets many look useful, so each must show more.
    least = max(math.log(_KEPT), -PRICE - _mixture(np.array([*at_first.values()]))[1])
    for axis in sorted(own, key=at_first.__getitem__):
        if at_first[axis] < least and log_factor(axis) < least and kept != set(own[axis]):
            eliminate(covariance, means, terms[axis])
            kept -= set(own[axis])
    return sorted(kept), means
