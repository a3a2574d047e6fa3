"""The metrics again for each level of a column, or for each band of its values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError, quoted
from logitlab.base.pooling import pooled_values
from logitlab.base.records import Record
from logitlab.base.seeded import uniform
from logitlab.data.names import LEVEL_KEYS, Matching, choose_matching, match_key
from logitlab.data.rows import Rows
from logitlab.data.schema import FEW_LEVELS, Column
from logitlab.evaluation.intervals import Estimate
from logitlab.evaluation.metrics import FoldEffects, performance
from logitlab.evaluation.scoring import Scorecard, Scorer, Totals
from logitlab.model.terms import MISSING, OTHER

RATES = ("flagged", "observed", "predicted")
MOST_LEVELS = 100  # of a text column, since each level takes a line of the output

_BANDS = 5
_SAMPLED_VALUES = 20_000  # which place a band's edge to within 1% of the rows
_SEED = 2**42


class Segment(Record):
    column: str
    level: str
    rows: int  # that were scored, where a row with a count is that many rows
    metrics: dict[str, Estimate]
    # Of two classes: the shares that are predicted to be positive and that are, and the mean risk.
    flagged: float | None = None
    observed: float | None = None
    predicted: float | None = None


@dataclass(frozen=True)
class Segmenting:
    """How a column divides the rows. The last two segments are the rare and the missing values."""

    column: str
    names: list[str]
    fewest_rows: int  # a segment with fewer scored rows is pooled with the rare values
    matching: Matching = "loose"  # of a text column
    values: Floats | None = None  # of a column with few distinct numbers
    edges: Floats | None = None  # of a column with many: where each band but the last ends

    def codes(self, rows: Rows) -> Integers:
        other = len(self.names)
        codes: Integers
        if self.edges is not None:
            codes = np.searchsorted(self.edges, rows.numbers[self.column])
        elif self.values is not None:
            numbers = rows.numbers[self.column]
            codes = self.values.searchsorted(numbers)
            codes[~np.isin(numbers, self.values)] = other
        else:
            key = LEVEL_KEYS[self.matching]
            known = {key(name): at for at, name in enumerate(self.names)}
            codes = rows.levels[self.column].recoded(known, other, key)
        return np.where(rows.is_missing(self.column), other + 1, codes)


def segmenting(blocks: Blocks[Rows], column: Column, fewest_rows: int = 1) -> Segmenting:
    """Divide the rows by a column. Values with under `fewest_rows` rows are pooled, unnamed."""
    name, counts = column.name, Counter[str | float]()
    for found in blocks.map(partial(_count_values, name)):
        counts += found
        if column.kind != "category" and len(counts) > FEW_LEVELS:
            return _bands(blocks, column, fewest_rows)
        if len({match_key(str(level)) for level in counts}) > MOST_LEVELS:
            raise LogitlabError(
                f"{quoted(name)} has over {MOST_LEVELS} levels, which is the limit for segments.",
                "Take it out of {evaluate.by}.",
            )
    if column.kind != "category":
        values = sorted(float(value) for value, rows in counts.items() if rows >= fewest_rows)
        names = [column.spelled(value) for value in values]
        return Segmenting(name, names, fewest_rows, values=np.array(values))
    matching = choose_matching(list(map(str, counts)), column.declared)
    key, spellings, merged = LEVEL_KEYS[matching], dict[str, str](), Counter[str]()
    for level, rows in counts.most_common():
        merged[spellings.setdefault(key(str(level)), str(level))] += rows
    names = [level for level, rows in merged.most_common() if rows >= fewest_rows]
    return Segmenting(name, names, fewest_rows, matching)


def score_segments(
    blocks: Blocks[Rows], by: Segmenting, scorer: Scorer, folds: FoldEffects | None = None
) -> Iterator[Segment]:
    """Score one column's segments, which together hold one copy of the ranked rows."""
    cards: dict[int, Scorecard] = {}
    for found in blocks.map(partial(_score_block, by, scorer)):
        cards |= {at: cards[at] + card if at in cards else card for at, card in found.items()}
    names, pools = [*by.names, OTHER, MISSING], dict[int, Scorecard]()
    other = len(by.names)
    for at, card in sorted(cards.items()):
        if card.cases:
            pool = at if card.cases >= by.fewest_rows else other
            pools[pool] = pools[pool] + card if pool in pools else card
    # Too small a pool joins the next smallest. If it were left out, the total would give it away.
    if len(pools) > 1 and other in pools and pools[other].cases < by.fewest_rows:
        rare, smallest = pools.pop(other), min(pools, key=lambda at: (pools[at].cases, at))
        pools[smallest] += rare
        names[smallest] += f" or {OTHER}"
    for at, card in sorted(pools.items()):
        yield Segment(
            column=by.column,
            level=names[at],
            rows=round(card.cases),
            metrics=performance(card, folds).metrics,
            **(_rates(card.totals) if len(card.classes) == 2 else {}),
        )


def _rates(totals: Totals) -> dict[str, float]:
    positives = totals.confusion[:, 1].sum(), totals.confusion[1].sum(), totals.expected[1]
    return dict(zip(RATES, np.divide(positives, totals.confusion.sum()).tolist(), strict=True))


def _score_block(by: Segmenting, scorer: Scorer, rows: Rows) -> dict[int, Scorecard]:
    codes = by.codes(rows)
    return {at: scorer.card(rows.where(codes == at)) for at in np.unique(codes).tolist()}


def _count_values(name: str, rows: Rows) -> Counter[str | float]:
    """Count each value's cases. Numbers are counted only far enough to show that they are many."""
    present = ~rows.is_missing(name)
    values: Sequence[str | float]
    if name in rows.levels:
        values, codes = rows.levels[name].names, rows.levels[name].codes[present]
    else:
        distinct, codes = np.unique(rows.numbers[name][present], return_inverse=True)
        values = distinct[: FEW_LEVELS + 1].tolist()
    cases = np.bincount(codes, np.maximum(rows.cases[present], 1)).astype(np.int64)
    return +Counter(dict(zip(values, cases.tolist(), strict=False)))


def _bands(blocks: Blocks[Rows], column: Column, fewest_rows: int) -> Segmenting:
    """Cut a numeric column at round numbers, into bands with about equally many rows."""
    present = blocks.sum(partial(_count_present, column.name))
    parts = blocks.map(partial(_sample_values, column.name, _SAMPLED_VALUES / present))
    sample = np.hstack(list(parts))
    exact, cases = sample[:, sample[0].argsort(kind="stable")]
    values = pooled_values(exact, cases, fewest_rows)
    shares = np.linspace(0, 1, _BANDS + 1)
    quantiles = np.quantile(values, shares, weights=cases, method="inverted_cdf")
    # A band holds its upper edge, so the highest value would end none.
    below_highest = values[values < quantiles[-1]].max(initial=quantiles[0])
    edges = np.unique(np.minimum(quantiles[1:-1], below_highest))
    step = 10 ** np.floor(np.log10(np.diff(edges, append=quantiles[-1]).min() or 1) - 1)
    step = max(step, 1) if (exact == exact.round()).all() else step
    edges = np.array([float(f"{edge:.12g}") for edge in np.ceil((edges / step).round(6)) * step])
    ends = [column.spelled(edge) for edge in edges.tolist()]
    between = [f"over {low} to {high}" for low, high in pairwise(ends)]
    names = [f"up to {ends[0]}", *between, f"over {ends[-1]}"]
    return Segmenting(column.name, names, fewest_rows, edges=edges)


def _count_present(name: str, rows: Rows) -> int:
    return int(np.count_nonzero(~rows.is_missing(name)))


def _sample_values(name: str, share: float, rows: Rows) -> Floats:
    kept = ~rows.is_missing(name) & (uniform(rows.positions, _SEED) < share)
    return np.array([rows.numbers[name][kept], np.maximum(rows.cases[kept], 1)])
