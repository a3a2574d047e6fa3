"""A wide table's columns: those that stand out get shapes, and the others are its background.

Choosing shapes takes the cube of the number of terms. So the background's columns stay lines and
levels, under one ridge that is chosen on held-out rows. If they don't help there, all leave.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.data.rows import Rows
from logitlab.data.splitting import TUNING_FOLDS
from logitlab.model.encoder import Encoder
from logitlab.solvers.design import Design, by_class_weight
from logitlab.solvers.newton.descent import Stop
from logitlab.solvers.objective import Penalty
from logitlab.training.additive.assembly import Background, RidgeHessian, assemble
from logitlab.training.additive.axes import SAMPLED_LEVELS
from logitlab.training.additive.posterior import Posterior
from logitlab.training.logistic_fit import held_out_losses

Folds = Iterable[tuple[Blocks[Rows], Blocks[Rows]]]  # rows to learn from, and rows to judge by

_MOST_TERMS = 400  # that can get shapes, with two classes
_MOST_UNSCREENED = 150  # numbers; placing the knots of more would take most of a fit's time
_ROWS_PER_TERM = 4  # of those that stand out, at least
# What the whole background may add to the variance of the log-odds, if its columns are unrelated.
_TOTAL_VARIANCES = np.logspace(-2, 4, 13)
_JUDGED_ROWS = 600  # enough held-out rows to choose among those
_ROUGH_GAP, _MOST_ITERATIONS = 1e-4, 200
_ROUNDING = 1e-9  # share of a mean square below which a variance is zero


def split_columns(
    blocks: Blocks[Rows], encoder: Encoder, classes: int, named: set[str]
) -> tuple[Encoder, Background | None]:
    """Return the columns that get shapes, and any background."""
    widths = {name: min(len(at), SAMPLED_LEVELS) for name, at in encoder.effect_terms.items()}
    most_terms = _MOST_TERMS / math.cbrt(1 if classes == 2 else classes)
    if sum(widths.values()) <= most_terms and len(encoder.numbers) <= _MOST_UNSCREENED:
        return encoder, None
    from scipy.special import chdtri

    # Each term is tested for another mean in some class, or another distance from its centre.
    found = blocks.derive(encoder.encode).sum(partial(_class_sums, classes))
    sums, sizes = found[:-1].reshape(2, classes, -1), found[:classes, :1]
    means, squares = sums.sum(axis=1) / sizes.sum(), found[-1] / sizes.sum()
    explained = ((sums - sizes * means[:, None]) ** 2 / sizes).sum(axis=1)
    variances = np.maximum(squares - means**2, _ROUNDING * squares + np.finfo(float).tiny)
    statistics = (explained / variances).max(axis=0)
    scores = {name: statistics[at].max() for name, at in encoder.effect_terms.items()}

    least = chdtri(classes - 1, 1 / explained.size)  # chance lets one term pass
    chosen, room = set(named), min(most_terms, sizes.sum() / _ROWS_PER_TERM)
    for name in sorted(scores, key=lambda name: -scores[name]):
        if not chosen or (scores[name] > least and widths[name] <= room):
            chosen.add(name)
            room -= widths[name]
    others = scores.keys() - chosen
    terms = sorted(at for name in others for at in encoder.effect_terms[name])
    return encoder.only(chosen), Background(encoder.only(others), squares[terms]) if terms else None


def _class_sums(classes: int, block: Design) -> Floats:
    members = block.weighted(1.0 * (block.labels == np.arange(classes)[:, None]))
    distances = block.mapped(np.abs).project(members)
    return np.vstack([block.project(members), distances, block.square_sums()])


def shrunk_background(
    posterior: Posterior, background: Background, folds: Folds, class_factors: Floats | None
) -> tuple[Background, bool]:
    """Weaken the background's ridge until held-out rows suffer. Also tell whether they gained."""
    assembly, sample = assemble(posterior, background), posterior.sample
    hessian, encoder, rows = RidgeHessian(posterior, assembly), assembly.encoder, sample.table_rows
    problems, judges = [], []
    for learning, judging in islice(folds, math.ceil(_JUDGED_ROWS * TUNING_FOLDS / rows)):
        problem = encoder.problem(learning, len(sample.rates), rows).reweighted(class_factors)
        problems.append(problem.transformed(assembly.transform))
        judges.append(by_class_weight(judging.derive(encoder.encode).kept(), class_factors))

    terms, l2 = len(background.squares), np.append(0.0, np.ones(assembly.transform.shape[1] - 1))
    variances = _TOTAL_VARIANCES / background.squares.sum() / sample.dispersion
    starts: list[Floats | None] = [None] * len(problems)
    losses: list[float] = []
    for variance in variances:
        l2[-terms:] = 1 / variance
        losses.append(0)
        for at, (problem, judge) in enumerate(zip(problems, judges, strict=True)):
            descent = hessian.descent(problem, starts[at], l2)
            found = descent.run(Penalty(l2, None), _ROUGH_GAP, _MOST_ITERATIONS, Stop.DECREASE)
            starts[at], path = found.coefficients, assembly.to_terms(found.coefficients)[None]
            losses[-1] += judge.sum(partial(held_out_losses, path, rows))[0] / sample.dispersion
        # A difference of one in log-likelihood is what chance gives.
        if losses[-1] > min(losses) + 1:
            break
    std = math.sqrt(variances[np.argmin(losses)])
    return replace(background, std=std), min(losses) < losses[0] - 1
