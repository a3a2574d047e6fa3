"""Learning the encoder, from training rows alone."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial, reduce
from itertools import combinations_with_replacement, compress
from operator import add

import numpy as np

from logitlab.base import limits
from logitlab.base.arrays import Mask
from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError, quoted, suggestion
from logitlab.base.settings import ModelSettings
from logitlab.data.dataset import Dataset
from logitlab.data.names import LEVEL_KEYS, choose_matching, natural_key
from logitlab.data.rows import Rows, strips
from logitlab.data.schema import FEW_LEVELS, Column
from logitlab.model.drift import Sample, sample_rows, smallest_sizes, usual_ranges
from logitlab.model.encoder import Encoder
from logitlab.model.terms import MISSING, OTHER, Category, Number, Product
from logitlab.training.statistics import Moments, TrainingStatistics, count_levels

_FLAGGED_MISSING = 10  # fewer missing values than this say too little to deserve a term
_SHARE_DECIMALS = 6  # so that the shares of many small levels still add up


def summarise(blocks: Blocks[Rows], columns: Sequence[Column], classes: int) -> TrainingStatistics:
    return blocks.sum(partial(_block_summary, columns, classes))


def learn_encoder(
    blocks: Blocks[Rows],
    summary: TrainingStatistics,
    columns: Sequence[Column],
    settings: ModelSettings,
    reference: Mapping[str, str],
    is_stored: bool = True,
    blurred: Collection[str] = (),
) -> Encoder:
    """A column that is constant in these rows gets no term.

    Git holds the model, so in a penalised one nothing rests on fewer than `min_level_rows` rows.
    Without a penalty the terms are those that were asked for, as in R. Only an encoder that
    `is_stored` will meet new tables, so only its columns get usual ranges. The means and standard
    deviations of the `blurred` columns are rounded, as are those that one row decides.
    """
    numeric = [column for column in columns if column.kind != "category"]
    # Without a penalty, a term that nobody asked for could make the classes separable.
    flagged_missing = _FLAGGED_MISSING if settings.penalised else math.inf
    fewest_rows = settings.min_level_rows if settings.penalised else 0
    moments, total = summary.moments, summary.class_weights.sum()
    blanks = summary.blanks(columns)
    others = (blanks >= flagged_missing) | (moments.missing - blanks >= max(fewest_rows, 1))
    tells = moments.varies | ((moments.weight > 0) & others)
    kept = np.flatnonzero(tells & ~_rests_on_few(moments, fewest_rows))
    moments, blanks = moments[kept], blanks[kept]
    contracts = [_with_rare_codes(numeric[at], summary, fewest_rows) for at in kept.tolist()]
    if is_stored:
        sample = summary.sample.values[kept]
        ranges = np.column_stack([*usual_ranges(sample), smallest_sizes(sample)]).tolist()
        contracts = list(map(with_contract, contracts, ranges, moments.is_flag))
    names = [column.name for column in contracts]
    hidden = np.isin(names, [*blurred]) | moments.rests_on_one_row(settings.min_level_rows)
    shown = moments.blurred(hidden)
    numbers = [
        Number(column=column, centre=centre, scale=scale, fill=mean, std=std, flags_missing=flags)
        for column, (centre, scale, std), mean, flags in zip(
            contracts,
            _scalings(shown, total, settings, names),
            shown.mean.tolist(),
            (blanks >= max(flagged_missing, fewest_rows)).tolist(),
            strict=True,
        )
    ]
    for column in numeric:
        if column.name in reference:
            raise LogitlabError(
                f"data.reference gives a level of {quoted(column.name)}, which is read as numbers.",
                "Add it to {data.categorical}.",
            )
    textual = [column for column in columns if column.kind == "category"]
    categories = [
        category
        for column, counts in zip(textual, summary.levels, strict=True)
        if (category := _category(column, counts, settings, reference.get(column.name)))
    ]
    products = _products(moments, settings.degree)
    encoder = Encoder(numbers=numbers, products=products, categories=categories)
    _check_size(encoder, len(summary.class_weights))
    if not products:
        return encoder
    unscaled = encoder.replaced(categories=[])
    measured = blocks.sum(partial(_product_moments, unscaled))
    measured = measured.blurred(np.array([hidden[each.factors].any() for each in products]))
    scalings = _scalings(measured, total, settings, encoder.terms[1 + len(numbers) :])
    products = [
        Product(factors=each.factors, centre=centre, scale=scale)
        for each, (centre, scale, _) in zip(products, scalings, strict=True)
    ]
    return encoder.replaced(products=products)


def thin_columns(dataset: Dataset, fewest_rows: int) -> list[str]:
    """Name the numeric columns of which some fold holds only a few values, besides a default.

    The means of a model with that fold and of one without it would give those values away.
    """
    names = [column.name for column in dataset.schema.features if column.kind != "category"]
    by_block = dataset.rows.map(partial(_fold_moments, names, dataset.split.held_out))
    folds = [reduce(add, parts) for parts in zip(*by_block, strict=True)]
    few = np.array([[each.rows, each.rows - each.tied] for each in folds])
    thin = ((few > 0) & (few < fewest_rows)).any(axis=(0, 1))
    return list(compress(names, thin & ~reduce(add, folds).is_flag))


def with_contract(column: Column, usual: Sequence[float], is_flag: bool) -> Column:
    """Add to a numeric column what the training rows held: its usual range and smallest size."""
    if is_flag and not column.special:
        return column.model_copy(update={"matching": "boolean", "usual": (0.0, 1.0)})
    low, high, smallest = map(_without_noise, usual)
    if not (math.isfinite(low) and math.isfinite(high)):
        return column
    known = column.kind == "number" and math.isfinite(smallest)
    return column.model_copy(update={"usual": (low, high), "smallest": smallest if known else None})


def with_missing_shares(columns: Sequence[Column], summary: TrainingStatistics) -> list[Column]:
    shares = (round(count / summary.cases, 3) for count in summary.missing(columns))
    return [
        column.model_copy(update={"missing_share": share})
        for column, share in zip(columns, shares, strict=True)
    ]


def _with_rare_codes(column: Column, summary: TrainingStatistics, fewest_rows: int) -> Column:
    if not column.special:
        return column
    rare = [c for c in column.special if summary.codes[column.name, c] < max(fewest_rows, 1)]
    return column.model_copy(update={"rare_codes": rare})


@lru_cache
def _without_noise(round_number: float) -> float:
    return float(f"{round_number + 0.0:.15g}")


def _rests_on_few(moments: Moments, fewest: int) -> Mask:
    """Find the columns whose mean gives away a few rows, since the rest are missing or equal."""
    others = moments.rows - moments.tied
    mostly_tied = (others > 0) & (others < fewest) & (moments.tied >= fewest) & ~moments.is_flag
    return np.where(moments.rows < fewest, moments.missing > 0, mostly_tied)


def _block_summary(columns: Sequence[Column], classes: int, rows: Rows) -> TrainingStatistics:
    count, rows = len(rows), _weighing(rows)
    cases = None if rows.weights is None else rows.cases
    numbers = [rows.quantities(c) for c in columns if c.kind != "category"]
    codes = {
        (each.name, code): int(rows.cases[rows.numbers[each.name] == code].sum())
        for each in columns
        for code in each.special or []
    }
    keys, sampled = sample_rows(rows.positions, len(numbers))
    sample = np.empty((len(numbers), len(keys)))
    for place, values in strips(numbers):
        sample[place] = values.take(sampled, axis=1)
    return TrainingStatistics(
        count,
        np.bincount(rows.labels, cases, classes).astype(np.float64),
        rows.class_weights(classes),
        Moments.of(numbers, rows.weights, cases),
        [count_levels(rows.levels[c.name], cases) for c in columns if c.kind == "category"],
        Sample(keys, sample),
        Counter(codes),
    )


def _fold_moments(names: Sequence[str], folds: Sequence[int], rows: Rows) -> list[Moments]:
    parts = (_weighing(rows.where(rows.folds == fold)) for fold in folds)
    return [Moments.of([each.numbers[name] for name in names], None, each.cases) for each in parts]


def _product_moments(encoder: Encoder, rows: Rows) -> Moments:
    rows = _weighing(rows)
    with np.errstate(over="ignore", invalid="ignore"):
        terms = encoder.encode(rows).dense.T[len(encoder.numbers) :][: len(encoder.products)]
    return Moments.of(list(terms), rows.weights, None)


def _weighing(rows: Rows) -> Rows:
    return rows if rows.weights is None else rows.where(rows.weights > 0)


def _scalings(
    moments: Moments, total: float, settings: ModelSettings, names: Sequence[str]
) -> list[list[float]]:
    """Return each column's centre, scale and standard deviation. Missing values get the mean."""
    std = np.sqrt(moments.squares / total)
    if (unfit := ~np.isfinite(std) | (moments.varies & (std == 0))).any():
        raise LogitlabError(
            f"the values of {quoted(names[unfit.argmax()])} are too large or too small to square.",
            "Rescale the column, or add it to {data.drop}.",
        )
    centre = np.where(settings.standardize, moments.mean, 0)
    scale = np.where(settings.standardize & moments.varies, std, 1)
    return np.column_stack([centre, scale, std]).tolist()


def _category(
    column: Column, spellings: Counter[str], settings: ModelSettings, reference: str | None
) -> Category | None:
    matching = choose_matching(spellings, column.declared)
    level_key = LEVEL_KEYS[matching]
    names: dict[str, str] = {}
    counts: dict[str, int] = {}
    for spelling in sorted(spellings, key=lambda text: (-spellings[text], text)):
        key = level_key(spelling) or MISSING
        name = names.setdefault(key, key if key in (MISSING, OTHER) else spelling)
        counts[name] = counts.get(name, 0) + spellings[spelling]
    if reference is not None:
        if level_key(reference) not in names:
            raise LogitlabError(
                f"no training row has the level {quoted(reference)} in {quoted(column.name)}. "
                f"{suggestion(reference, counts)}",
                "Set {data.reference}.",
            )
        reference = names[level_key(reference)]
    rare = set()
    if settings.penalised or len(counts) > FEW_LEVELS:
        rare = {name for name in counts if counts[name] < settings.min_level_rows} - {reference}
    total, rare_rows = spellings.total(), sum(counts[name] for name in rare)
    kept = set(counts) - rare
    if rare_rows >= (settings.min_level_rows if settings.penalised else 1):
        kept.add(OTHER)
    levels = sorted(kept, key=lambda name: (name in (MISSING, OTHER), natural_key(name), name))
    if len(levels) < 2:
        return None
    if reference is None and not settings.penalised:
        reference = levels[0]
    levels = [level for level in levels if level != reference]
    pooled = counts | {OTHER: sum(counts.get(name, 0) for name in rare | {OTHER})}
    column = column.model_copy(update={"matching": matching})
    return Category(
        column=column,
        levels=levels,
        reference=reference,
        commonest=None if reference else max(levels, key=lambda name: counts.get(name, 0)),
        pooled=len(rare),
        rare_share=round(rare_rows / total, 1),
        shares=[round(pooled[level] / total, _SHARE_DECIMALS) for level in levels],
    )


def _products(moments: Moments, degree: int) -> list[Product]:
    columns = len(moments.mean)
    if (count := math.comb(columns + degree, degree) - 1) > limits.NUMERIC_TERMS:
        raise LogitlabError(
            f"model.degree {degree} makes {count:,} terms of {columns:,} numeric columns, "
            f"and the limit is {limits.NUMERIC_TERMS:,}.",
            "Lower it, or choose columns in {data.features}.",
        )
    # The square of a column with two values is that column again.
    linear = np.flatnonzero(moments.has_two_values).tolist()
    return [
        Product(factors=list(factors))
        for size in range(2, degree + 1)
        for factors in combinations_with_replacement(range(columns), size)
        if all(factors.count(at) < 2 for at in linear)
    ]


def _check_size(encoder: Encoder, classes: int) -> None:
    if (terms := len(encoder.terms)) == 1:
        raise LogitlabError(
            "no column varies among enough of the training rows.",
            "Add rows, lower {model.min_level_rows}, or check {data.features}.",
        )
    limit = min(limits.TERMS, limits.COEFFICIENTS // classes)
    if terms > limit:
        widest = max(encoder.categories, key=lambda each: len(each.levels), default=None)
        cause = (
            f" {quoted(widest.column.name)} has {len(widest.levels):,} levels." if widest else ""
        )
        raise LogitlabError(
            f"the columns make {terms:,} terms, and the limit for {classes} classes is {limit:,}."
            + cause,
            "Use {data.drop}, or raise {model.min_level_rows}.",
        )
