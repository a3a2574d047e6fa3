"""The second fit, from which a penalised model's intervals come.

Shrinking, dropping and filling suit prediction, but they bias the other columns' odds ratios. This
fit does none of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError, counted, listed
from logitlab.data.rows import Rows
from logitlab.model.classifier import Classifier
from logitlab.model.encoder import Encoder, Prior, RidgeBasis
from logitlab.model.terms import MISSING, Interaction
from logitlab.solvers.information import MOST_COEFFICIENTS
from logitlab.solvers.newton.solver import solve
from logitlab.solvers.objective import Penalty
from logitlab.training.fitting import TunedFit, complete_rows
from logitlab.training.logistic_fit import LogisticFit
from logitlab.training.profiles import term_weights

_MOST_WORK = 2e11  # multiplications for the Hessian of the second fit
_WEAK_L2 = 0.01  # a prior of ±10 in log-odds, which only keeps an estimate finite
# Wald intervals stop covering below so many rows for each term, in a table with even classes.
_ROWS_PER_TERM = 10
_LEAST_COMPLETE_SHARE = 1 / 3  # a column that would leave fewer complete rows keeps its blanks


@dataclass(frozen=True)
class UnshrunkFit:
    encoder: Encoder  # with the columns that the model left out
    fitted: LogisticFit
    rows: Blocks[Rows]
    weak_l2: Floats  # its penalty, without that of the curves and pairs
    note: str  # which rows it used
    filled: list[str]  # the columns whose blanks were too common to leave out


def unshrunk_fit(model: Classifier, tuned: TunedFit, rows: Blocks[Rows]) -> UnshrunkFit:
    """Fit every column with next to no penalty, and the curves and pairs with the one they have.

    If that can give no intervals, raise an error that says why.
    """
    encoder, classes, priors = model.encoder, len(model.classes), model.fit.priors or []
    if left_out := model.fit.left_out_terms:
        encoder = encoder.replaced(
            numbers=encoder.numbers + left_out.numbers,
            categories=encoder.categories + left_out.categories,
        )
    shift = encoder.plain_terms - model.encoder.plain_terms
    learnt = [each for each in priors if each.first_term >= model.encoder.plain_terms]
    free = encoder.plain_terms if learnt else len(encoder.terms)
    width = free + sum(each.width for each in learnt)
    stored = tuned.rows.cells / tuned.rows.rows + shift + width - free
    work = math.comb(classes, 2) * tuned.rows.rows * min(stored, width) ** 2
    if work > _MOST_WORK or tuned.rows.logits * width > MOST_COEFFICIENTS / 2:
        raise LogitlabError("the model is penalised and large")

    terms = int(encoder.reported[1:free].sum()) + len(encoder.curves_and_pairs) * bool(learnt)
    rows, note, filled = _enough_complete_rows(rows, encoder, classes, terms)
    if note and learnt and encoder.interactions:
        learnt = _with_centred_pairs(learnt, model, rows, tuned.rows.rows)
    learnt = [each.model_copy(update={"first_term": each.first_term + shift}) for each in learnt]
    is_same = encoder is model.encoder and not note
    problem = tuned.rows if is_same else encoder.problem(rows, classes, tuned.rows.rows)
    weak, is_learnt = np.zeros(width), np.arange(width) >= free
    weak[1:free] = _WEAK_L2
    for at, number in enumerate(encoder.numbers, 1):  # as if standardised, whatever the settings
        weak[at] *= (number.std / number.scale) ** 2 or 1
    to_terms: Callable[[Floats], Floats] = np.asarray
    if learnt:
        plain = [Prior(first_term=1, width=free - 1, std=1)] if free > 1 else []
        basis = RidgeBasis([*plain, *learnt], encoder)
        problem, to_terms = basis.problem(problem), basis.to_terms
        weak, is_learnt = weak[basis.order], is_learnt[basis.order]
    penalty = Penalty(weak + is_learnt, None)
    solution = solve(problem, penalty)
    if not solution.converged:
        raise LogitlabError("the fit without shrinkage did not converge")
    fitted = LogisticFit(problem, penalty, solution, to_terms, None)
    return UnshrunkFit(encoder, fitted, rows, weak, note, filled)


def _with_centred_pairs(
    priors: list[Prior], model: Classifier, rows: Blocks[Rows], row_count: int
) -> list[Prior]:
    """Centre the pairs on the complete rows.

    Without blanks in one column, a pair's term for those blanks is a copy of the other column's own
    term. The fit could not tell the two apart, and that column's interval would be too wide.
    """
    pairs = {
        span.start: group.factors
        for group, span in model.encoder.curves_and_pairs
        if isinstance(group, Interaction)
    }
    sides = [[side] for factors in pairs.values() for side in factors]
    weights = iter(term_weights(sides, model, rows, row_count))
    shares = {first: [next(weights), next(weights)] for first in pairs}
    centred = []
    for prior in priors:
        matrices = list(prior.matrices)
        for at, side in enumerate(pairs.get(prior.first_term, [])):
            if side.column.missing_share and (own := shares[prior.first_term][at]).any():
                matrices[at] = (matrices[at] - own @ matrices[at] / own.sum()).tolist()
        centred.append(prior.model_copy(update={"matrices": matrices}))
    return centred


def _enough_complete_rows(
    rows: Blocks[Rows], encoder: Encoder, classes: int, terms: int
) -> tuple[Blocks[Rows], str, list[str]]:
    """Keep the rows without a missing value, since a filled one leaves its confounding in place."""
    # A column with only one value is a tick box, in which a blank means no and is not missing.
    ticks = {each.name for each in encoder.numbers if not each.std}
    ticks |= {each.name for each in encoder.categories if len({*each.levels} - {MISSING}) < 2}
    gaps = [each for each in encoder.columns if each.missing_share and each.name not in ticks]
    names = [each.name for each in sorted(gaps, key=lambda each: each.missing_share or 0)]
    remaining = rows.sum(partial(_complete_cases, names, classes))
    totals = remaining.sum(axis=1)
    required = int(np.count_nonzero(totals >= _LEAST_COMPLETE_SHARE * totals[0])) - 1
    cases, rarest = totals[required], remaining[required].min()
    # A row tells most where its class is in doubt, so uneven classes need more rows.
    if 4 * rarest * (1 - rarest / cases) < _ROWS_PER_TERM * terms:
        which = "complete rows" if required else "rows"
        raise LogitlabError(
            f"{cases:,.0f} {which}, {rarest:,.0f} of them in the rarest class, are too few for "
            f"{counted(terms, 'term')}"
        )
    note = f" It uses the {cases:,.0f} rows without a missing value." if required else ""
    if filled := names[required:]:
        note += f" Blanks in {listed(filled)} are too common to leave out, so they are filled."
    return complete_rows(rows, names[:required]), note, filled


def _complete_cases(names: list[str], classes: int, rows: Rows) -> Floats:
    """Count each class's cases, and again as each column in turn must have a value."""
    cases = rows.cases
    counts = [np.bincount(rows.labels, cases, classes)]
    for name in names:
        cases = cases * ~rows.is_missing(name)
        counts.append(np.bincount(rows.labels, cases, classes))
    return np.array(counts)
