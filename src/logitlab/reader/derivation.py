"""Computes the columns of `data.derive`, in the same way for training rows and for new ones."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError, listed, quoted, suggestion
from logitlab.data.arrow import to_arrow, to_floats, unchunked
from logitlab.data.expressions import (
    Call,
    Constant,
    Expression,
    Operation,
    Text,
    Variable,
    names_in,
    nodes,
    operand_kind,
    parse,
    require_number,
    spelled,
    substituted,
)
from logitlab.data.names import LEVEL_KEYS, Lookup
from logitlab.data.rows import Levels
from logitlab.data.schema import Column, Derivation
from logitlab.data.table_file import read_back
from logitlab.reader.cells import CellBlock, MisfitError, Typed
from logitlab.reader.sources import Source

_FUNCTIONS: dict[str, np.ufunc] = {"-": np.negative, "log": np.log, "sqrt": np.sqrt, "abs": np.abs}
_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


@contextmanager
def deriving(name: str) -> Iterator[None]:
    """Name the derived column in any error that is raised inside."""
    try:
        yield
    except LogitlabError as error:
        raise error.extended(before=f"the derived column {quoted(name)}: ") from None


def resolve_expressions(derive: Mapping[str, str], source: Source) -> dict[str, str]:
    """Rewrite each expression in the table's own columns, expanding earlier derived ones."""
    resolved: dict[str, str] = {}
    in_table = Lookup(source.names)

    def written_out(name: str) -> str:
        if earlier := Lookup(resolved)(name):
            return f"({resolved[earlier]})"
        return spelled(source.find(name, "Write a name with spaces or signs in `backticks`."))

    for name, text in derive.items():
        with deriving(name):
            if not name.strip() or in_table(name):
                raise LogitlabError(
                    f"it needs a name that no column of {source.title} has.",
                    "Rename it in {data.derive}.",
                )
            parse(text)  # so that a fault in the text is named before the names that it garbles
            resolved[name] = substituted(text, written_out)
            if not names_in(resolved[name]):
                raise LogitlabError("it uses no column.", "Write a column's name in `backticks`.")
    return resolved


def derived_column(
    name: str, expression: str, columns: Mapping[str, Column], empty: Collection[str]
) -> Column:
    """Return a derived column's contract, if the kinds of its sources suit the expression."""
    sources = [columns[source] for source in names_in(expression)]
    try:
        with deriving(name):
            if unusable := [each.name for each in sources if each.name in empty]:
                raise LogitlabError(f"{listed(unusable)} has no values.", "Check {data.derive}.")
            require_number(parse(expression), {each.name: each.kind for each in sources})
    except LogitlabError as error:  # later rows may show a source to be of another kind
        raise MisfitError(error.message.fact, error.message.remedy, name) from None
    derivation = Derivation(expression=expression, sources=sources)
    return Column(name=name, kind="number", derivation=derivation)


def derive(column: Column, typed: Typed, block: CellBlock) -> pa.Array:
    """Compute a derived column's values from those of its sources."""
    assert column.derivation is not None
    with deriving(column.name), np.errstate(all="ignore"):
        return to_arrow(_evaluate(column.derivation.tree, column.derivation, typed, block))


def require_levels(column: Column, table: Path) -> None:
    """Refuse a comparison with a level that no row has, which would quietly be false."""
    assert column.derivation is not None
    categories = {each.name: each for each in column.derivation.sources if each.kind == "category"}
    for node in nodes(column.derivation.tree):
        match node:
            case Operation(_, Variable(name), Text(level)) | Operation(
                _, Text(level), Variable(name)
            ) if name in categories:
                key = LEVEL_KEYS[categories[name].matching]
                groups = (unchunked(each[name]).dictionary for each in read_back(table, [name]))
                levels = pa.concat_arrays(list(groups)).unique().to_pylist()
                if key(level) not in map(key, levels):
                    raise LogitlabError(
                        f"the derived column {quoted(column.name)}: {quoted(name)} has no level "
                        f"{quoted(level)}. {suggestion(level, levels)}"
                    )


def _evaluate(tree: Expression, derivation: Derivation, typed: Typed, block: CellBlock) -> Floats:
    """Return an expression's value in each row. A missing operand gives NaN."""
    match tree:
        case Constant(value):
            return np.full(len(block), value)
        case Text():
            return np.full(len(block), float(tree.days))
        case Variable(name):
            return to_floats(typed[name])
        case Call(name, argument):
            function, wording, branches = _FUNCTIONS[name], f"{name}({{:.12g}})", [argument]
        case Operation(sign, left, right):
            if operand_kind(tree, derivation.kinds) == "category":
                return _compare_levels(tree, derivation.sources, typed)
            function, wording = _OPERATORS[sign], f"{{:.12g}} {sign} {{:.12g}}"
            branches = [left, right]
    operands = [_evaluate(branch, derivation, typed, block) for branch in branches]
    missing, values = np.isnan(operands).any(axis=0), function(*operands).astype(np.float64)
    if (undefined := ~np.isfinite(values) & ~missing).any():
        row = int(undefined.argmax())
        step = wording.format(*(operand[row] for operand in operands))
        raise LogitlabError(
            f"{block.place(row)} gives {step}, which is not a finite number.",
            "Fix the row, list its value in {data.read.missing}, or change {data.derive}.",
        )
    return np.where(missing, np.nan, values)


def _compare_levels(comparison: Operation, sources: list[Column], typed: Typed) -> Floats:
    sides = (comparison.left, comparison.right)
    key = LEVEL_KEYS[next(each.matching for each in sources if Variable(each.name) in sides)]
    codes = {"": -1}  # each level's number, which both sides share

    def coded(side: Expression) -> Any:
        if isinstance(side, Text):
            return codes.setdefault(key(side.text), len(codes))
        assert isinstance(side, Variable)
        levels = Levels.of(typed[side.name])
        own = [codes.setdefault(key(name), len(codes)) for name in levels.names]
        return np.array(own)[levels.codes]

    left, right = map(coded, sides)
    missing = np.minimum(left, right) < 0
    return np.where(missing, np.nan, _OPERATORS[comparison.operator](left, right))
