"""The range of a column's training values, and how new rows differ from the training rows.

The range is that of the distinct values without the outermost, so neither a wild value nor a mark
such as -9999 stretches it. Its ends are round numbers, so it shows no row's value.

`measure_drift` counts the values that the model can't be trusted on.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.errors import LogitlabError, counted, quoted
from logitlab.base.seeded import uniform
from logitlab.data.rows import Rows
from logitlab.data.schema import FEW_LEVELS, Column
from logitlab.model.bins import Shift
from logitlab.model.classifier import Classifier
from logitlab.model.encoder import Encoder

_SAMPLE_ROWS = 1000  # enough to place the 2% quantile
# A wide table's sample is kept to this many cells, but to no fewer rows than this.
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 1_000_000, 100
_SEED = 2**41
# This share of the distinct values, and at least so many, is left out at each end.
_TRIMMED_SHARE, _FEWEST_TRIMMED = 0.02, 2
_SHARED_ROWS = 5  # among few distinct values, one that so many rows have is usual
_COMMON_SHARE = 0.1  # among many, one that this share of the rows has
_FEWEST_SIZES = 20  # with fewer values, honest ones may well be smaller than all of them
_GROWTH = 0.1  # a year or a timestamp may pass its range by this share of its size
_LATER_DAYS = 50 * 365  # later dates are normal, but 9999-12-31 is not
_SHRINKAGE = 2  # a value this many times below the smallest usual size may be in another unit
# Months and days start again at 1, whereas dividing by a unit leaves fractions. So whole numbers up
# to the first limit are no sign of a unit, in a column whose own sizes start below the second.
_DAYS_OF_MONTH, _DAYS_OF_YEAR = 31, 366
_RANGE_STDS = 4  # the usual range spans about so many standard deviations
# Another unit keeps the ratios between values. Values with under this share of the usual spread of
# ratios are a tail or a period, unless they lie this many times beyond the usual sizes.
_SUBSET_SPREAD, _SUBSET_REACH = 0.4, 10
_MOSTLY_MISSING = 0.5  # a column with this share of blanks may well have only blanks in a subset
_FEWEST_DRIFTED_ROWS = 10  # fewer rows are only marked, as they say nothing of their table
_MOST_NAMED_COLUMNS = 3  # in a refusal, which is one sentence
_MOST_NOTED_COLUMNS = 8  # for each kind of note, however wide the table is


@dataclass(frozen=True, slots=True)
class Sample:
    """The rows with the lowest seeded keys, which are the same wherever blocks end."""

    keys: Floats
    values: Floats  # a row for each column

    def __add__(self, other: "Sample") -> "Sample":
        keys = np.concatenate([self.keys, other.keys])
        kept = _lowest(keys, len(self.values))
        return Sample(keys[kept], np.hstack([self.values, other.values])[:, kept])


@dataclass(frozen=True)
class Drift:
    """Counts of unusual rows by column, which add up over blocks."""

    rows: int = 0
    extrapolated: Counter[str] = field(default_factory=Counter)
    suspect: Counter[str] = field(default_factory=Counter)  # too large or small, as in another unit
    # The count, sum and sum of squares of the logarithms of the suspect values' sizes.
    logs: dict[str, Floats] = field(default_factory=dict)
    comparable: Counter[str] = field(default_factory=Counter)  # would differ in another unit
    unseen: Counter[str] = field(default_factory=Counter)
    filled: Counter[str] = field(default_factory=Counter)  # missing, where the model has no flag
    missing: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Drift") -> "Drift":
        counts = {n: own + getattr(other, n) for n, own in vars(self).items() if n != "logs"}
        logs = {name: own + self.logs.get(name, 0) for name, own in other.logs.items()}
        return Drift(**counts, logs=self.logs | logs)

    def notes(self) -> list[str]:
        wordings = (
            (self.extrapolated, "a value of {} far outside the training values (extrapolated)"),
            (self.unseen, "a level of {} that was unseen or rare in training"),
            (self.filled, "a missing value in {}, which counts as typical"),
        )
        lines = []
        for counts, wording in wordings:
            named = counts.most_common(_MOST_NOTED_COLUMNS)
            lines += [
                f"{counted(n, 'row')} with {wording.format(quoted(name))}" for name, n in named
            ]
            if others := len(counts) - len(named):
                lines[-1] += f"; and so on for {counted(others, 'more column')}"
        return lines

    def judged(self, model: Classifier, place: str, is_allowed: bool) -> list[str]:
        """Refuse rows that are unlike the training rows, or else say what was unusual."""
        findings = self.findings(model.encoder)
        if not is_allowed:
            refuse_drift(findings, place)
        return [*(self.more_missing(model) | findings).values(), *self.notes()]

    def more_missing(self, model: Classifier) -> dict[str, str]:
        """Describe the columns whose share of missing values has surely risen."""
        found = {}
        for column in model.encoder.columns if self.rows >= _FEWEST_DRIFTED_ROWS else []:
            old, new = column.missing_share, self.missing[column.name] / self.rows
            if old is None or new <= old:
                continue
            shares, counts = np.array([old, 1 - old]), self.rows * np.array([new, 1 - new])
            if Shift(shares, model.fit.rows, counts).exceeds():
                found[column.name] = (
                    f"a missing value in {quoted(column.name)} is {new:.1%} of the rows, and was "
                    f"{old:.1%} in training"
                )
        return found

    def broken_numbers(self, encoder: Encoder) -> dict[str, str]:
        """Describe the columns of numbers that seem to be in another unit, or are empty."""
        found = {}
        for number in encoder.numeric:
            name = number.column.name
            far, among = self.suspect[name], self.comparable[name]
            is_most = far >= _FEWEST_DRIFTED_ROWS and far > among / 2
            if is_most and not _is_subset(number.column, self.logs[name]):
                found[name] = (
                    f"{far:,} of {among:,} values of {quoted(name)} lie far outside the training "
                    f"values, which were mostly {_range_in_words(number.column)}"
                )
            if number.column.usual:  # a model without ranges refuses nothing
                found |= self._emptied(number.column, has_term=number.flags_missing)
        return found

    def findings(self, encoder: Encoder) -> dict[str, str]:
        """Add the columns in which most rows have unseen levels, beyond those once rare."""
        found = self.broken_numbers(encoder)
        for category in encoder.categories:
            name, rare = category.column.name, category.rare_share
            unseen = self.unseen[name]
            if rare is None:
                continue
            if unseen >= _FEWEST_DRIFTED_ROWS and unseen > self.rows * (1 + rare) / 2:
                found[name] = (
                    f"{unseen:,} of {self.rows:,} rows have a level of {quoted(name)} that the "
                    "model doesn't know, or none"
                )
            found |= self._emptied(category.column, has_term=True)
        return found

    def _emptied(self, column: Column, has_term: bool) -> dict[str, str]:
        """Where the share of blanks is unknown, a term for them shows that they may be usual."""
        share = column.missing_share
        were_usual = has_term if share is None else share >= _MOSTLY_MISSING
        if were_usual or not self.missing[column.name] == self.rows >= _FEWEST_DRIFTED_ROWS:
            return {}
        return {column.name: f"{quoted(column.name)} is empty in all {self.rows:,} rows"}


def sample_rows(positions: Integers, columns: int) -> tuple[Floats, Integers]:
    """Return the keys of a block's sample, and the ascending indices of its rows."""
    keys = uniform(positions, _SEED)
    kept = _lowest(keys, columns)
    return keys[kept], kept


def usual_ranges(sample: Floats) -> tuple[Floats, Floats]:
    """Return the low and the high end for each row of `sample`, or NaN if it shows too little."""
    ordered = np.sort(sample, axis=1)  # missing values come last
    columns, rows = ordered.shape
    if rows <= _SHARED_ROWS:
        return np.full(columns, np.nan), np.full(columns, np.nan)
    ranks = np.zeros(ordered.shape, np.int16)
    np.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1, out=ranks[:, 1:])
    last = ranks[:, -1:]
    many = last >= FEW_LEVELS
    trimmed = np.maximum(_FEWEST_TRIMMED, _TRIMMED_SHARE * last).astype(np.int16)
    usual = many & (ranks >= trimmed) & (ranks <= last - trimmed)
    for run, among in ((_SHARED_ROWS, ~many), (max(_SHARED_ROWS, int(_COMMON_SHARE * rows)), many)):
        usual[:, run - 1 :] |= among & (ordered[:, run - 1 :] == ordered[:, : 1 - run])
    # With the median inside, rows like the training rows are never mostly outside.
    each = np.arange(columns)
    usual[each, (rows - np.isnan(ordered).sum(axis=1)) // 2] = True
    low = ordered[each, usual.argmax(axis=1)]
    high = ordered[each, rows - 1 - usual[:, ::-1].argmax(axis=1)]
    with np.errstate(all="ignore"):  # a range of no width gives NaN
        step = _power_of_ten(high - low) / 2
        low_step = np.where(low > 0, np.minimum(step, _power_of_ten(low)), step)
        return np.floor(low / low_step) * low_step, np.ceil(high / step) * step


def smallest_sizes(sample: Floats) -> Floats:
    """Return the smallest usual size other than 0 for each row of `sample`, or NaN if unknown."""
    sizes = np.sort(np.where(sample == 0, np.nan, np.abs(sample)), axis=1)
    if sizes.shape[1] <= _SHARED_ROWS:
        return np.full(len(sizes), np.nan)
    present = np.count_nonzero(~np.isnan(sizes), axis=1)
    trimmed = np.maximum(_FEWEST_TRIMMED, _TRIMMED_SHARE * present).astype(np.intp)
    low = np.where(present >= _FEWEST_SIZES, sizes[np.arange(len(sizes)), trimmed], np.nan)
    return np.floor(low / _power_of_ten(low)) * _power_of_ten(low)


def far_limits(low: Floats, high: Floats, is_date: bool = False) -> tuple[Floats, Floats]:
    """Return the limits beyond which a value is extrapolated: the range, widened by its width."""
    width = high - low
    later = _LATER_DAYS if is_date else _GROWTH * np.abs(high)
    return low - width, high + np.maximum(width, later)


def unusual_values(
    values: Floats, low: Floats, high: Floats, smallest: Floats, is_date: bool = False
) -> tuple[Mask, Mask]:
    """Mark the values that lie far outside the range, and those that are far too small for it.

    The second kind are as dollars are to cents: near the range, but not in ratio. For a matrix of
    values, the other arrays have an entry for each column.
    """
    lowest, highest = far_limits(low, high, is_date)
    far = (values < lowest) | (values > highest)
    return far, (values != 0) & (np.abs(values) < smallest / _SHRINKAGE) & ~far


def measure_drift(encoder: Encoder, rows: Rows) -> tuple[Drift, Mask]:
    """Return the counts for one block, and which of its rows are extrapolated."""
    drift = Drift(len(rows), unseen=encoder.count_unseen(rows))
    extrapolated = np.zeros(len(rows), bool)
    for column in encoder.columns:
        drift.missing[column.name] = int(np.count_nonzero(rows.is_missing(column.name)))
    for number in encoder.numeric:
        column = number.column
        values, name, is_date = rows.quantities(column), column.name, column.kind == "date"
        missing = drift.missing[name]
        if missing and not number.flags_missing:
            drift.filled[name] = missing
        if column.usual is None:
            continue
        low, high = np.array(column.usual)
        far, shrunk = unusual_values(values, low, high, np.array(column.smallest or low), is_date)
        extrapolated |= far
        if far.any():
            drift.extrapolated[name] = int(np.count_nonzero(far))
        # Zero is zero in any unit, so a column that is mostly zeros is judged by its other values.
        drift.comparable[name] = int(np.count_nonzero((np.abs(values) > 0) | far))
        if len(suspects := values[far if is_date else far | shrunk]):
            if high > 1 and (column.smallest or low) <= _DAYS_OF_YEAR:
                is_count = np.isin(suspects, np.arange(_DAYS_OF_MONTH + 1))
                suspects = suspects[~is_count]
                drift.comparable[name] -= int(is_count.sum())
            logs = np.log(np.abs(suspects[suspects != 0]))
            drift.suspect[name] = len(suspects)
            drift.logs[name] = np.array([len(logs), logs.sum(), logs @ logs])
    return drift, extrapolated


def refuse_drift(findings: dict[str, str], place: str) -> None:
    if findings:
        named = "; ".join(list(findings.values())[:_MOST_NAMED_COLUMNS])
        others = len(findings) - _MOST_NAMED_COLUMNS
        rest = f"; and so on for {counted(others, 'more column')}" if others > 0 else ""
        raise LogitlabError(
            f"{place} is unlike the training rows: {named}{rest}.",
            "Check for other units or spellings, or lost values. To score it, use {allow_drift}.",
        )


def _lowest(keys: Floats, columns: int) -> Integers:
    rows = min(_SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // max(columns, 1)))
    return np.arange(len(keys)) if len(keys) <= rows else np.sort(keys.argpartition(rows)[:rows])


def _power_of_ten(values: Floats) -> Floats:
    return 10 ** np.floor(np.log10(values))


def _is_subset(column: Column, logs: Floats) -> bool:
    """Tell whether suspect values lie too close together, and too near, to be in another unit."""
    (low, high), (count, total, squares) = column.usual or (0, 0), logs
    least, most = max(low, -high, column.smallest or 0), max(high, -low)
    if column.kind == "date" or not (count and least > 0 and most > 0):
        return False
    mean, usual_std = total / count, np.log(most / least) / _RANGE_STDS
    is_near = np.log(least / _SUBSET_REACH) < mean < np.log(most * _SUBSET_REACH)
    return bool(is_near and squares / count - mean**2 < (_SUBSET_SPREAD * usual_std) ** 2)


def _range_in_words(column: Column) -> str:
    ends = column.usual or (0.0, 0.0)
    words = " to ".join(column.spelled(end) for end in ends)
    if column.kind == "number" and column.smallest and ends[0] <= 0:
        return f"{words}, and seldom between 0 and {column.smallest:,.12g} in size"
    return words
