"""Learning the encoder, from training rows alone."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from logitlab.base import limits
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ModelSettings
from logitlab.base.wording import quoted, suggestion
from logitlab.data.names import natural_key
from logitlab.data.rows import Rows
from logitlab.data.schema import FEW_LEVELS, Column, match_key
from logitlab.features.encoder import MISSING, OTHER, Category, Encoder, Number, Product
from logitlab.features.statistics import Moments, TrainingStatistics, count_levels
from logitlab.parallel.blocks import Blocks

_FLAGGED_MISSING = 10  # fewer missing values than this say too little to deserve a term


def summarise(blocks: Blocks[Rows], columns: Sequence[Column], classes: int) -> TrainingStatistics:
    return blocks.sum(partial(_block_summary, columns, classes))


def learn_encoder(
    blocks: Blocks[Rows],
    summary: TrainingStatistics,
    columns: Sequence[Column],
    settings: ModelSettings,
    reference: Mapping[str, str],
) -> Encoder:
    """A column that is constant in these rows gets no term."""
    numeric = [column for column in columns if column.kind != "category"]
    # Without a penalty, a term that nobody asked for could make the classes separable.
    flagged_missing = _FLAGGED_MISSING if settings.penalised else math.inf
    varying = [
        (column, moments)
        for column, moments in zip(numeric, summary.moments, strict=True)
        if moments.varies or (moments.weight and moments.missing >= flagged_missing)
    ]
    total = summary.class_weights.sum()
    numbers = [
        Number(
            column=column,
            flags_missing=moments.missing >= flagged_missing,
            **_scaling(moments, total, settings, column.name),
            fill=moments.mean,
            std=math.sqrt(moments.squares / total),
        )
        for column, moments in varying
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
    products = _products([moments for _, moments in varying], settings.degree)
    encoder = Encoder(numbers=numbers, products=products, categories=categories)
    _check_size(encoder, len(summary.class_weights))
    if not products:
        return encoder
    unscaled = encoder.model_copy(update={"categories": []})
    measured = blocks.sum(partial(_product_summary, unscaled)).moments
    products = [
        Product(factors=each.factors, **_scaling(moments, total, settings, name))
        for each, moments, name in zip(
            products, measured, encoder.terms[1 + len(numbers) :], strict=False
        )
    ]
    return Encoder(numbers=numbers, products=products, categories=categories)


def _block_summary(columns: Sequence[Column], classes: int, rows: Rows) -> TrainingStatistics:
    count, rows = len(rows), _weighing(rows)
    return TrainingStatistics(
        count,
        np.bincount(rows.labels, rows.weights, classes).astype(np.float64),
        [Moments.of(rows.numbers[c.name], rows.weights) for c in columns if c.kind != "category"],
        [count_levels(rows.levels[c.name], rows.weights) for c in columns if c.kind == "category"],
    )


def _product_summary(encoder: Encoder, rows: Rows) -> TrainingStatistics:
    rows = _weighing(rows)
    with np.errstate(over="ignore", invalid="ignore"):
        terms = encoder.encode(rows).dense.T[len(encoder.numbers) :][: len(encoder.products)]
    return TrainingStatistics(
        len(rows), np.zeros(0), [Moments.of(term, rows.weights) for term in terms], []
    )


def _weighing(rows: Rows) -> Rows:
    return rows if rows.weights is None else rows.where(rows.weights > 0)


def _scaling(
    moments: Moments, total: float, settings: ModelSettings, name: str
) -> dict[str, float]:
    """To unit variance once the missing values are filled with the mean."""
    deviation = math.sqrt(moments.squares / total)
    if not math.isfinite(deviation) or (moments.varies and not deviation):
        raise LogitlabError(
            f"the values of {quoted(name)} are too large or too small to square.",
            "Rescale the column, or add it to {data.drop}.",
        )
    if not settings.standardize:
        return {}
    return {"centre": moments.mean, "scale": deviation if moments.varies else 1.0}


def _category(
    column: Column, spellings: Counter[str], settings: ModelSettings, reference: str | None
) -> Category | None:
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling in sorted(spellings, key=lambda text: (-spellings[text], text)):
        key = match_key(spelling) or MISSING
        name = names.setdefault(key, key if key in (MISSING, OTHER) else spelling)
        counts[name] += spellings[spelling]
    if reference is not None:
        if match_key(reference) not in names:
            raise LogitlabError(
                f"no training row has the level {quoted(reference)} in {quoted(column.name)}. "
                f"{suggestion(reference, counts)}",
                "Set {data.reference}.",
            )
        reference = names[match_key(reference)]
    rare = set()
    if len(counts) > FEW_LEVELS:  # a column with no more keeps them all, however rare
        rare = {name for name in counts if counts[name] < settings.min_level_rows} - {reference}
    elif settings.penalised and settings.min_level_rows > 1:
        # But several levels of one row each are people's remarks or names, and git holds the model.
        single = {name for name in counts if counts[name] == 1} - {reference, MISSING}
        rare = single if 1 < len(single) < len(counts) else set()
    kept = (set(counts) - rare) | ({OTHER} if rare else set())
    levels = sorted(kept, key=lambda name: (name in (MISSING, OTHER), natural_key(name), name))
    if len(levels) < 2:
        return None
    if reference is None and not settings.penalised:
        reference = levels[0]
    levels = [level for level in levels if level != reference]
    return Category(column=column, levels=levels, reference=reference, pooled=len(rare))


def _products(moments: Sequence[Moments], degree: int) -> list[Product]:
    if (count := math.comb(len(moments) + degree, degree) - 1) > limits.NUMERIC_TERMS:
        raise LogitlabError(
            f"model.degree {degree} makes {count:,} terms of {len(moments):,} numeric columns, "
            f"and the limit is {limits.NUMERIC_TERMS:,}.",
            "Lower it, or choose columns in {data.features}.",
        )
    # The square of a column with two values is that column again.
    linear = [at for at, each in enumerate(moments) if degree > 1 and each.has_two_values]
    return [
        Product(factors=list(factors))
        for size in range(2, degree + 1)
        for factors in combinations_with_replacement(range(len(moments)), size)
        if all(factors.count(at) < 2 for at in linear)
    ]


def _check_size(encoder: Encoder, classes: int) -> None:
    if (terms := len(encoder.terms)) == 1:
        raise LogitlabError(
            "no column varies among the training rows.", "Add rows, or check {data.features}."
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
