"""The estimator's two kinds of input: a `Matrix`, used as it is, and a `Table`, which is encoded.

Both have `take` and `prepare`, which are all that tuning needs. A DataFrame becomes a table by the
pipeline's column rules, unless it holds only `PlainNumbers`.
"""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array
from sklearn.utils import assert_all_finite

from logitlab.base.arrays import Floats, Integers
from logitlab.base.blocks import Blocks, LocalBlocks
from logitlab.base.errors import LogitlabError, quoted
from logitlab.base.settings import ModelSettings, ReadSettings
from logitlab.data.arrow import to_arrow
from logitlab.data.names import name_columns
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.model.drift import (
    measure_drift,
    refuse_drift,
    sample_rows,
    smallest_sizes,
    unusual_values,
    usual_ranges,
)
from logitlab.model.encoder import Encoder
from logitlab.model.terms import Number
from logitlab.reader.building import Features, read_features
from logitlab.reader.profiles import is_telling_name
from logitlab.reader.reading import Reader
from logitlab.reader.sources import frame_source
from logitlab.reader.values import EXACT_DIGITS
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.information import Centring
from logitlab.training.encoding import with_contract
from logitlab.training.fitting import Prepared, prepare_rows

GROUPS = " groups"  # the name of their column, which those of X can't have: they are stripped
_BLOCK_ROWS = 2**16
_ROUNDING = 1e-13  # share of a column's mean square below which its variance is zero


class Matrix:
    def __init__(self, matrix: Any, labels: Integers, weights: Floats | None) -> None:
        self.whole = replace(matrix_design(matrix), labels=labels, weights=weights)

    def take(self, rows: Integers) -> Design:
        return self.whole.take(rows)

    def prepare(self, classes: int, settings: ModelSettings, rows: Design) -> Prepared[Any] | None:
        """The matrix is never copied: standardising it is the same as scaling the penalty."""
        class_weights = np.bincount(rows.labels, rows.weights, classes).astype(np.float64)
        if not class_weights.all():
            return None
        problem, scales = Problem.in_memory(rows, classes), np.ones(rows.terms - 1)
        if settings.standardize and settings.penalised:
            with np.errstate(invalid="ignore"):
                sums, squares = Centring.of(problem).problem(problem).blocks.sum(_power_sums)
                means, mean_squares = sums[1:] / sums[0], squares[1:] / sums[0]
                variances = mean_squares - means**2
                scales = np.sqrt(np.where(variances > _ROUNDING * mean_squares, variances, 1))
        return Prepared(rows, problem, class_weights, scales)


class Table:
    def __init__(
        self, features: Features, labels: Integers, weights: Floats | None, groups: Any
    ) -> None:
        self._columns, rows = features.columns, Rows.unlabelled(features.table)
        numbers = dict(rows.numbers)
        if groups is not None:
            numbers[GROUPS] = pd.factorize(np.asarray(groups))[0].astype(np.float64)
        self._rows = replace(rows, numbers=numbers, labels=labels, weights=weights)
        self.whole = _in_blocks(self._rows)

    def take(self, rows: Integers) -> Blocks[Rows]:
        return _in_blocks(self._rows.take(rows))

    def prepare(self, classes: int, settings: ModelSettings, rows: Any) -> Prepared[Any] | None:
        # A plain fit takes numbers as they are, as it does those of a matrix.
        finds_codes = settings.splines == "auto"
        return prepare_rows(self._columns, classes, settings, {}, rows, finds_codes=finds_codes)


@dataclass(frozen=True)
class PlainNumbers:
    """The contract of a DataFrame of numbers that the column rules would leave as they are.

    Treating it as a matrix halves the time of a fit, and makes predicting on 1,000 columns ten
    times faster. The `encoder` is built only if new rows turn out to need the rules.
    """

    names: list[str]
    means: Floats
    low: Floats
    high: Floats
    smallest: Floats
    flags: np.ndarray = field(repr=False)

    @classmethod
    def of(
        cls, frame: pd.DataFrame, matrix: Floats, weights: Floats | None, fewest_rows: int
    ) -> Self | None:
        """Return the contract, or None if a sample shows that a column rule might apply."""
        positions = np.arange(len(matrix)) if weights is None else np.flatnonzero(weights)
        sampled = positions[sample_rows(positions, matrix.shape[1])[1]]
        sample = np.ascontiguousarray(matrix[sampled].T, np.float64)
        with np.errstate(all="ignore"):
            shares = np.ones(len(matrix)) if weights is None else weights
            means = (shares / shares.sum()).astype(matrix.dtype) @ matrix
        if not np.isfinite(means).all():
            return None
        names = name_columns([str(name) for name in frame.columns.tolist()], "X")
        lowest, highest = sample.min(axis=1), sample.max(axis=1)
        ties = [np.count_nonzero(sample == end[:, None], axis=1) for end in (lowest, highest)]
        flags = (lowest == 0) & (highest == 1) & (ties[0] + ties[1] == len(sampled))
        # The encoder gives no term to a column in which only a few rows differ from the rest.
        if (~flags & (len(sampled) - np.maximum(*ties) < fewest_rows)).any():
            return None
        # The reader may take whole numbers for a row counter, an id or codes.
        for at in np.flatnonzero((lowest == np.floor(lowest)) & (highest == np.floor(highest))):
            counts_up = (sample[at, 1:] > sample[at, :-1]).all()
            if counts_up or abs(highest[at]) >= 10**EXACT_DIGITS or is_telling_name(names[at]):
                return None
        flags[flags] = [np.isin(matrix[:, at], (0, 1)).all() for at in np.flatnonzero(flags)]
        low, high = usual_ranges(sample)
        low, high = np.where(flags, 0, low), np.where(flags, 1, high)
        return cls(names, means, low, high, smallest_sizes(sample), flags)

    def holds(self, matrix: Floats) -> bool:
        """Return whether the contract would find nothing to fill, refuse or remark on."""
        smallest = np.where(np.isnan(self.smallest), self.low, self.smallest)
        far, shrunk = unusual_values(matrix, self.low, self.high, smallest)
        mostly_shrunk = shrunk.any() and (2 * shrunk.sum(0) > np.count_nonzero(matrix, 0)).any()
        return bool(np.isfinite(matrix).all() and not far.any() and not mostly_shrunk)

    @cached_property
    def encoder(self) -> Encoder:
        columns = (Column(name=name, kind="number", decimal=".") for name in self.names)
        ranges = zip(self.low, self.high, self.smallest, strict=True)
        parts = zip(columns, self.means, ranges, self.flags, strict=True)
        numbers = [
            # Nothing reads the standard deviation of a model that is never stored.
            Number(column=with_contract(column, usual, flag), fill=mean, std=0)
            for column, mean, usual, flag in parts
        ]
        return Encoder(numbers=numbers, categories=[])


def numeric_matrix(frame: pd.DataFrame, read: ReadSettings) -> Floats | None:
    """Return the values if all columns are NumPy numbers and no missing-value mark is set."""
    kinds = set(frame.dtypes.tolist())
    if read.missing or not all(isinstance(each, np.dtype) and each.kind in "iuf" for each in kinds):
        return None
    return frame.to_numpy(np.float32 if kinds == {np.dtype(np.float32)} else np.float64)


def frame_features(frame: pd.DataFrame, read: ReadSettings) -> Features:
    """Apply the pipeline's column rules, and warn of whatever they changed or left out."""
    found = read_features(frame_source(frame), read)
    reasons = [f"left out {quoted(name)}: {why}" for name, why in found.left_out.items()]
    if not found.columns:
        raise LogitlabError(f"X has no column to learn from: {'; '.join(reasons)}.")
    if remarks := reasons + found.notes:
        warnings.warn("; ".join(remarks), stacklevel=4)
    return found


def matrix_features(matrix: Any, names: list[str]) -> Features:
    """Take every column of a matrix as a number, whatever it looks like."""
    if not isinstance(matrix, np.ndarray):
        raise LogitlabError("splines and interactions need a dense X, and this one is sparse.")
    assert_all_finite(matrix, input_name="X")
    values = map(to_arrow, np.ascontiguousarray(matrix.T, np.float64))
    columns = [Column(name=name, kind="number", decimal=".") for name in names]
    return Features(columns, pa.Table.from_arrays(list(values), names), {}, [])


def encode_frame(
    frame: pd.DataFrame, contract: Encoder | PlainNumbers, read: ReadSettings, allow_drift: bool
) -> Design:
    """Read new rows by the contract of the training rows, and refuse or warn of drift."""
    if isinstance(contract, PlainNumbers):
        matrix = numeric_matrix(frame, read)
        if matrix is not None and contract.holds(matrix):
            return matrix_design(matrix)
        frame, contract = frame.set_axis(contract.names, axis=1), contract.encoder
    rows = Rows.unlabelled(Reader(frame_source(frame), contract.columns, read).table())
    drift, _ = measure_drift(contract, rows)
    if not allow_drift:
        # New levels only warn, because folds of whole groups or periods have them by design.
        refuse_drift(drift.broken_numbers(contract), "X")
    if notes := drift.notes():
        warnings.warn("; ".join(notes), stacklevel=4)
    return contract.encode(rows)


def matrix_design(matrix: Any) -> Design:
    labels = np.zeros(matrix.shape[0], np.int8)
    if isinstance(matrix, np.ndarray):
        return Design(matrix, None, labels)
    return Design(np.zeros((len(labels), 0)), csr_array(matrix, dtype=np.float64), labels)


def _power_sums(block: Design) -> Floats:
    sums = np.zeros((2, block.terms))
    with np.errstate(all="ignore"):  # the solver reports what is not finite
        for rows in block.cache_blocks():
            weights = rows.weighted(np.ones((1, len(rows))))
            sums += [rows.project(weights)[0], rows.square_sums()]
    return sums


def _in_blocks(rows: Rows) -> Blocks[Rows]:
    starts = range(0, len(rows), _BLOCK_ROWS)
    return LocalBlocks.of(rows.take(slice(at, at + _BLOCK_ROWS)) for at in starts)
