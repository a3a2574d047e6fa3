"""How far a model's score and columns have shifted in new rows, by the bins kept from training."""

from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.base.seeded import uniform
from logitlab.data.rows import Rows
from logitlab.model.bins import Bins, Shift
from logitlab.model.classifier import Classifier
from logitlab.model.terms import OTHER

# Bins are cut from a sample of so many training rows. A wide table's is kept to so many cells.
_BINNED_ROWS, _BINNED_CELLS = 50_000, 3_000_000
_FEWEST_BINNED_ROWS = 1000  # with so many, chance adds 0.01 to a stability index
_SEED = 2**41
_SCORE_DECIMALS = 9  # so that rows with one score are in one bin on every machine


def with_bins(model: Classifier, training: Blocks[Rows], size: float) -> Classifier:
    """Add the bins of the model's score and numbers, on its `size` training rows."""
    numbers, fewest_rows = model.encoder.numeric, model.fit.settings.min_level_rows
    share = np.clip(_BINNED_CELLS / max(len(numbers), 1), _FEWEST_BINNED_ROWS, _BINNED_ROWS) / size
    cases, scores, *columns = np.hstack(list(training.map(partial(_binned_sample, model, share))))
    bins = {
        each.name: Bins.of(values, cases, each.column.special or [], fewest_rows)
        for each, values in zip(numbers, columns, strict=True)
    }
    score_bins = Bins.of(scores, cases, [], fewest_rows)
    return model.model_copy(update={"score_bins": score_bins, "column_bins": bins})


def measure_shifts(model: Classifier, blocks: Blocks[Rows]) -> dict[str | None, Shift]:
    """Compare the bins of each column, and under None of the score, where the model has some."""
    total, *others = blocks.map(partial(_block_shifts, model))
    for block in others:
        for name, own in block.items():
            total[name].counts[:] += own.counts
    return {name: own for name, own in total.items() if own.counts.any()}


def _scores(model: Classifier, rows: Rows) -> Floats:
    """Return the log-odds or, of several classes, the likeliest's place plus its probability."""
    logs = model.log_probabilities(rows)
    scores = logs[1] - logs[0] if len(logs) == 2 else logs.argmax(axis=0) + np.exp(logs.max(axis=0))
    return scores.round(_SCORE_DECIMALS)


def _binned_sample(model: Classifier, share: float, rows: Rows) -> Floats:
    rows = rows.where((uniform(rows.positions, _SEED) < share) & (rows.cases > 0))
    numbers = (rows.numbers[each.name] for each in model.encoder.numeric)
    return np.array([rows.cases, _scores(model, rows), *numbers])


def _block_shifts(model: Classifier, rows: Rows) -> dict[str | None, Shift]:
    found: dict[str | None, Shift] = {}
    cases, size = rows.cases, model.fit.rows
    if bins := model.score_bins:
        found[None] = Shift(np.array(bins.shares), size, bins.counts(_scores(model, rows), cases))
    for name in (each.name for each in model.encoder.numeric):
        if bins := model.column_bins.get(name):
            found[name] = Shift(np.array(bins.shares), size, bins.counts(rows.numbers[name], cases))
    # The levels' shares are those of the fitted rows, which for p-values are the complete ones.
    rows = rows.complete(model.encoder.shapes.keys() & model.fit.incomplete_columns)
    for each in model.encoder.categories:
        if each.shares is not None:
            # After the levels with a term come the unknown levels, and then the reference.
            unknown, rest = len(each.levels), round(max(1 - sum(each.shares), 0), 5)
            shares = [*each.shares, *([0, rest] if each.reference is not None else [rest, 0])]
            places = each.coded(rows, each.codes.get(OTHER, unknown)) % len(shares)
            counts = np.bincount(places, rows.cases, len(shares)).astype(np.float64)
            found[each.name] = Shift(np.array(shares), size, counts)
    return found
