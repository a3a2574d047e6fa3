"""A classifier as a formula for one row: named steps that lead from its cells to its answers.

Each group of terms gives its own part (`TermGroup.formula`). A subclass for each language reads the
cells, and writes the expressions as code.
"""

import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial, reduce
from typing import ClassVar
from unicodedata import normalize

from logitlab.base.errors import quoted
from logitlab.base.package import VERSION
from logitlab.data.expressions import (
    COMPARISONS,
    Call,
    Case,
    Constant,
    Expression,
    Operation,
    Text,
    Variable,
    operand_kind,
)
from logitlab.data.names import LEVEL_KEYS
from logitlab.data.schema import Column, Derivation, raw_columns
from logitlab.model.classifier import Classifier

SIGNATURE = "A classifier, exported by logitlab"  # in the first line of each export
TITLE = f"{SIGNATURE} {VERSION}."
LARGEST = 1e308  # stands for infinity, which SQL can't write
NULL, ZERO, ONE = Constant(math.nan), Constant(0), Constant(1)

_MOST_EXPONENT = 600  # of either sign; PostgreSQL raises an error where a result underflows
_DECIMALS = 12  # of the effect of a level or a knot, which nothing large multiplies
_MOST_JOINED = 50  # operands in one pair of brackets; databases refuse trees 1,000 deep
_MOST_NAMED_EFFECTS = 300  # each is a column of the query, and PostgreSQL allows 1,664
_NAME_BYTES = 55  # PostgreSQL cuts names at 63, and a number may follow
_PRECEDENCE = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5}


class Formula(ABC):
    # How the language writes each function, and each operator that it spells in its own way.
    SYNTAX: ClassVar[dict[str, str]]

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self.steps: dict[str, str] = {}  # code -> name, in order; repeated code shares one step
        self.faults: dict[str, str] = {}  # a condition that refuses the row -> the reason
        self._raw = {column.name: column for column in raw_columns(model.encoder.columns)}
        self._taken = {name.casefold() for name in self._raw}
        self._numbers: dict[str, Variable] = {}

    @abstractmethod
    def read_number(self, column: Column) -> Variable:
        """Add the steps that read a cell as a number. A date is in days since 1970."""

    @abstractmethod
    def read_level(self, column: Column, keys: Collection[str]) -> Expression:
        """Add the steps that read a cell as a level's key, to compare with these. "" is missing."""

    @abstractmethod
    def write_own(self, tree: Constant | Text | Case) -> str:
        """Write the parts of an expression that have no common form."""

    @abstractmethod
    def checked(self, name: str, log_odds: Expression) -> Variable:
        """Add a step for the log-odds, from which a row with a fault gets no answer."""

    def answers(self) -> dict[str, str]:
        """Add all of the model's steps, and return the code of each answer."""
        classes, logits = self.model.classes, self._log_odds()
        if len(logits) == 1:
            z, cut = logits[0], Constant(min(max(self.model.threshold_log_odds, -LARGEST), LARGEST))
            tests = [Operation("<", z, cut), Operation(">=", z, cut)]
            probabilities = [_logistic(z, of_positive=False), _logistic(z, of_positive=True)]
        else:
            leads = [
                (_joined("and", [Operation(">=", z, later) for later in logits[at + 1 :]]), z)
                for at, z in enumerate(logits[:-1])
            ]
            top = self.step("top_log_odds", Case(leads, logits[-1]))
            tests = [Operation("==", z, top) for z in logits]
            odds = [
                self.step(f"odds_{name}", _exp(Operation("-", z, top)))
                for name, z in zip(classes, logits, strict=True)
            ]
            total = self.step("total_odds", _joined("+", odds))
            probabilities = [Operation("/", each, total) for each in odds]
        prediction = Case(list(zip(tests, map(Text, classes), strict=True)), NULL)
        names = ["prediction", *(f"probability_{name}" for name in classes)]
        answers = dict(zip(names, [prediction, *probabilities], strict=True))
        if points := self.model.points:
            scaled = Operation("*", Constant(points.slope), logits[0])
            answers["score"] = Operation("+", Constant(points.offset), scaled)
        return {name: self.write(answer) for name, answer in answers.items()}

    def step(self, name: str, value: Expression | str) -> Variable:
        """Put an expression, or code, in a variable whose name is as near to `name` as is safe."""
        code = value if isinstance(value, str) else self.write(value)
        if code not in self.steps:
            safe = "".join(c if f"_{c}".isidentifier() else "_" for c in normalize("NFKC", name))
            name = re.sub("_+", "_", safe).encode()[:_NAME_BYTES].decode(errors="ignore")
            if name.casefold() in self._taken:
                name = f"{name}__{len(self.steps)}"
            self._taken.add(name.casefold())
            self.steps[code] = name
        return Variable(self.steps[code])

    def number(self, column: Column) -> Variable:
        if column.name not in self._numbers:
            if column.derivation:
                derived = self._derived(column.derivation.tree, column.derivation, column.name)
                value = self.step(f"x_{column.name}", derived)
            else:
                value = self.read_number(self._raw[column.name])
            self._numbers[column.name] = value
        return self._numbers[column.name]

    def level(self, column: Column, keys: Collection[str]) -> Expression:
        contract = self._raw[column.name].model_copy(update={"matching": column.matching})
        return self.read_level(contract, keys)

    def write(self, tree: Expression, precedence: int = 0) -> str:
        """Return the code of an expression, in brackets if it binds less than `precedence`."""
        match tree:
            case Variable(name):
                return name
            case Call(function, argument):
                return self.SYNTAX[function].format(self.write(argument))
            case Operation("^", base, exponent):
                return self.SYNTAX["^"].format(self.write(base), self.write(exponent))
            case Operation(operator, left, right):
                own = _PRECEDENCE[operator]
                first, second = self.write(left, own), self.write(right, own + 1)
                if operator == "+" and second.startswith("-"):
                    operator, second = "-", second[1:]
                sign = operator if operator == "-" else self.SYNTAX.get(operator, operator)
                code = f"{first} {sign} {second}"
                return f"({code})" if own < precedence else code
        return self.write_own(tree)

    def _log_odds(self) -> list[Variable]:
        """Add a step for each effect, and one for their sum: once, or once for each class."""
        model, sums = self.model, {}
        suffixes = [f"_{name}" for name in model.classes] if len(model.classes) > 2 else [""]
        for row, suffix in enumerate(suffixes):
            effects, parts = self._effects(row), list[Expression]()
            is_wide = len(effects) * len(suffixes) > _MOST_NAMED_EFFECTS
            for name, effect in effects.items():
                parts.append(effect if is_wide else self.step(f"effect_{name}{suffix}", effect))
            sums[f"log_odds{suffix}"] = _joined("+", [Constant(model.coefficients[row][0]), *parts])
        return [self.checked(name, total) for name, total in sums.items()]

    def _effects(self, row: int) -> dict[str, Expression]:
        """Return what each column and pair adds, by one row of the coefficients."""
        model, parts = self.model, defaultdict(list)
        for group, span in model.encoder.groups:
            own = [model.coefficients[row][at] for at in span]
            squares = [model.squares[row][at] if model.squares else 0.0 for at in span]
            if not any(own + squares):
                continue  # so a column that an L1 penalty has left out is never read
            if span.start >= model.encoder.dense_terms and len(group.factors) == 1:
                own = [round(each, _DECIMALS) for each in own]
            # Naive Bayes adds square · term², and an indicator is its own square.
            weights: list[Expression] = [Constant(a + b) for a, b in zip(own, squares, strict=True)]
            if span.start < model.encoder.dense_terms and squares[0]:
                squared = group.formula(self, [Constant(squares[0])])
                weights = [Operation("+", Constant(own[0]), squared)]
            parts[group.name].append(group.formula(self, weights))
        return {name: _joined("+", each) for name, each in parts.items()}

    def _derived(self, tree: Expression, derivation: Derivation, name: str) -> Expression:
        """Make each operation a step, so that none is ever tried outside its domain."""
        match tree:
            case Variable(source):
                return self.number(self._raw[source])
            case Call(operator, argument):
                operands = [self._derived(argument, derivation, name)]
                result: Expression = Call(operator, operands[0])
            case Operation() if operand_kind(tree, derivation.kinds) == "category":
                return self.step(f"part_{name}", self._compared_levels(tree, derivation))
            case Operation(operator, left, right):
                operands = [self._derived(side, derivation, name) for side in (left, right)]
                result = Operation(operator, *operands)
            case _:
                return Call("double", Constant(tree.days) if isinstance(tree, Text) else tree)
        if operator in COMPARISONS:
            result = Call("double", Case([(result, ONE)], ZERO))
        fault = f"the derived column {quoted(name)} is not a finite number in this row"
        skipped: list[Expression] = [Call("missing", each) for each in operands]
        if undefined := _outside_domain(operator, operands[0], operands[-1]):
            self.faults[self.write(undefined)] = fault
            skipped.append(undefined)
        step = self.step(f"part_{name}", Case([(_joined("or", skipped), NULL)], result))
        self.faults[self.write(Operation(">", Call("abs", step), Constant(LARGEST)))] = fault
        return step

    def _compared_levels(self, comparison: Operation, derivation: Derivation) -> Expression:
        sides = (comparison.left, comparison.right)
        sources = [source for source in derivation.sources if Variable(source.name) in sides]
        matching = sources[0].matching
        texts = [LEVEL_KEYS[matching](side.text) for side in sides if isinstance(side, Text)]
        keys: list[Expression] = []
        for source in sources:
            level = self.level(source.model_copy(update={"matching": matching}), ["", *texts])
            if matching == "boolean":  # SQL keeps the words for yes apart until they are compared
                answers = [(Text(key), Text(key)) for key in ("True", "False")]
                level = self.step(f"answer_{source.name}", Case(answers, level, level))
            keys.append(level)
        missing = _joined("or", [Operation("==", key, Text("")) for key in keys])
        holds = Operation(comparison.operator, keys[0], Text(texts[0]) if texts else keys[-1])
        return Call("double", Case([(missing, NULL), (holds, ONE)], ZERO))


def _joined(operator: str, operands: Sequence[Expression]) -> Expression:
    """Join any number of operands by one operator, in a shallow tree."""
    if len(operands) > _MOST_JOINED:
        starts = range(0, len(operands), _MOST_JOINED)
        operands = [_joined(operator, operands[at : at + _MOST_JOINED]) for at in starts]
    return reduce(partial(Operation, operator), operands)


def _exp(exponent: Expression) -> Expression:
    underflows = Operation("<", exponent, Constant(-_MOST_EXPONENT))
    return Case([(underflows, ZERO)], Call("exp", exponent))


def _logistic(z: Variable, of_positive: bool) -> Expression:
    """Return one class's probability, from the log-odds of the positive class."""
    low, high, exponent = (ZERO, ONE, Call("-", z)) if of_positive else (ONE, ZERO, z)
    is_low = Operation("<", z, Constant(-_MOST_EXPONENT))
    ends = [(is_low, low), (Operation(">", z, Constant(_MOST_EXPONENT)), high)]
    return Case(ends, Operation("/", ONE, Operation("+", ONE, Call("exp", exponent))))


def _outside_domain(operator: str, first: Expression, second: Expression) -> Expression | None:
    """Return the condition under which an operation is undefined, if there is one."""
    is_negative, is_present = Operation("<", first, ZERO), Operation("==", first, first)
    root = Operation("and", is_negative, Operation(">", second, Call("floor", second)))
    pole = Operation("and", Operation("==", first, ZERO), Operation("<", second, ZERO))
    return {
        "log": Operation("<=", first, ZERO),
        "sqrt": is_negative,
        "/": Operation("and", Operation("==", second, ZERO), is_present),
        "^": Operation("or", root, pole),
    }.get(operator)
