"""The sections of params.yaml with their defaults and rules, and how the file is read."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from logitlab.base import limits, paths
from logitlab.base.errors import LogitlabError, quoted
from logitlab.base.package import require_pinned
from logitlab.base.records import Record, validated

# What messages call the keys of `data.read` on the command line, and in Python.
READ_OPTION = {"data.read.": "--read "}
ARGUMENTS = {"data.read.": "the read argument's ", "allow_drift": "allow_drift=True"}
EVERY_COLUMN = "*"  # in `data.read.missing`, the name that stands for all columns
MEANINGS = {"missing", "first_year", "percent"}  # the keys about what cells mean, not about layout
ROW_ORDER = "(row)"  # in `split.time`, the name that stands for the order of the file
_MOST_PAIRS = 10  # under `auto`. More gain 0.01% in log-loss, and nobody could review them
_MOST_FOLDS = 20  # each is a whole fit, and a model in models/gd.json


def _spell_booleans(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _as_list(value: object) -> Sequence[object]:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_pairs(value: object) -> object:
    """Read a flat list, `[a, b]`, as one pair."""
    pairs = _as_list(value)
    is_flat = pairs and not any(isinstance(each, list | tuple) for each in pairs)
    return [pairs] if is_flat else pairs


Name = Annotated[str, BeforeValidator(_spell_booleans)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Pairs = Annotated[list[Names], BeforeValidator(_as_pairs)]
Numbers = Annotated[list[float], BeforeValidator(_as_list)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(Record):
    @field_validator("*", mode="before")
    @classmethod
    def _booleans_are_words(cls, value: object) -> object:
        """Keep pydantic from taking `true` for the number 1."""
        return _spell_booleans(value)


class ReadSettings(Section):
    """How to read a file: `data.read` and `polyfit.read`."""

    sheet: Name | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: NonNegativeInt | None = None
    encoding: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    first_year: Annotated[int, Field(ge=1000, le=9900)] | None = None  # of two-digit years
    percent: Literal["fraction", "points"] = "fraction"  # 12% is 0.12, or 12
    missing: dict[Name, Names] | Names = Field(default_factory=list)

    @property
    def marks(self) -> dict[str, list[str]]:
        """Return the texts that mark a missing value, by column."""
        return self.missing if isinstance(self.missing, dict) else {EVERY_COLUMN: self.missing}

    def marks_of(self, column: str) -> list[str]:
        """Return the column's marks. Its name matches in any letter case and spacing."""
        wanted = (EVERY_COLUMN.split(), column.casefold().split())
        found = (marks for name, marks in self.marks.items() if name.casefold().split() in wanted)
        return list(dict.fromkeys(chain.from_iterable(found)))

    def overridden(self, given: Mapping[str, Any]) -> "ReadSettings":
        """Apply `--read` options. The old marks stay too, or they would be read as values."""
        by_column = {
            key: key.removeprefix("missing.") for key in given if key.startswith("missing.")
        }
        others = {key: value for key, value in given.items() if key not in by_column}
        new = validated(ReadSettings, {**self.model_dump(), **others}, key_prefix="--read ")
        typed = ReadSettings(missing={name: given[key] for key, name in by_column.items()})
        marks: dict[str, list[str]] = {}
        for name, more in (*self.marks.items(), *new.marks.items(), *typed.marks.items()):
            if more:
                marks[name] = list(dict.fromkeys([*marks.get(name, []), *more]))
        missing = marks if marks.keys() - {EVERY_COLUMN} else marks.get(EVERY_COLUMN, [])
        return new.model_copy(update={"missing": missing})

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(
                f"the encoding {quoted(str(name))} is unknown; give a name such as cp1252"
            ) from None
        return name


class DataSettings(Section):
    path: str
    target: Name
    positive: Name | None = None
    features: Names | None = None
    drop: Names = Field(default_factory=list)
    categorical: Names = Field(default_factory=list)
    numeric: Names = Field(default_factory=list)
    special: dict[Name, Numbers] | Numbers = Field(default_factory=list)
    reference: dict[Name, Name] = Field(default_factory=dict)
    weight: Name | None = None
    weight_kind: Literal["count", "sampling"] | None = None
    trials: Name | None = None
    derive: dict[Name, str] = Field(default_factory=dict)
    read: ReadSettings = Field(default_factory=ReadSettings)


class ClassificationSettings(Section):
    """The arguments of scikit-learn's make_classification."""

    n_samples: PositiveInt = 100
    n_features: Annotated[int, Field(gt=0, lt=limits.COLUMNS)] = 2
    n_informative: PositiveInt = 2
    n_redundant: NonNegativeInt = 0
    n_classes: Annotated[int, Field(ge=2, le=limits.CLASSES)] = 2
    n_clusters_per_class: PositiveInt = 1
    weights: list[Share] | None = None
    class_sep: PositiveFloat = 1.0
    flip_y: Share = 0.01
    random_state: Seed = 8


class BodySettings(Section):
    n_samples: PositiveInt = 200
    seed: Seed = 0


class GenerateSettings(Section):
    classification: ClassificationSettings = Field(default_factory=ClassificationSettings)
    body: BodySettings = Field(default_factory=BodySettings)


class SplitSettings(Section):
    method: Literal["stratified", "shuffle", "group", "time"] = "stratified"
    test_size: Annotated[float, Field(ge=0, lt=1)] = 0.3
    seed: Seed = 0
    group: Name | Annotated[list[Name], Field(min_length=1)] | None = None
    time: Name | None = None
    folds: Annotated[int, Field(ge=2, le=_MOST_FOLDS)] | None = None

    @property
    def shared(self) -> list[str]:
        """The columns whose values make a group together. Unlike an id, they stay features."""
        return self.group if isinstance(self.group, list) else []

    @property
    def group_name(self) -> str | None:
        """The name of the column of groups, which is computed if `group` is a list."""
        return f"({', '.join(self.group)})" if isinstance(self.group, list) else self.group

    @property
    def cross_validates(self) -> bool:
        return self.folds is not None and self.test_size > 0

    @property
    def fold_count(self) -> int:
        return self.folds or 1

    @model_validator(mode="after")
    def _column_goes_with_method(self) -> Self:
        for method, column in (("group", self.group), ("time", self.time)):
            if (self.method == method) != (column is not None):
                raise ValueError(
                    f"split.method: {method} and a column in split.{method} go together; "
                    "set both or neither"
                )
        return self

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.cross_validates and self.test_size != type(self).model_fields["test_size"].default:
            raise ValueError(
                "split.folds holds out every row, and would ignore split.test_size; empty "
                "split.folds for one test set of that size"
            )
        return self


class ModelSettings(Section):
    l2: NonNegativeFloat | Literal["auto"] = 1.0
    l1: NonNegativeFloat | Literal["auto"] = 0.0
    firth: bool = False
    standardize: bool = True
    class_weight: Literal["balanced"] | None = None
    degree: Annotated[int, Field(ge=1, le=limits.POLYNOMIAL_DEGREE)] = 1
    splines: Literal["auto"] | Names = Field(default_factory=list)
    interactions: Literal["auto"] | NonNegativeInt | Pairs = Field(default_factory=list)
    monotone: dict[Name, Literal["up", "down"]] = Field(default_factory=dict)
    min_level_rows: PositiveInt = 5
    refit: bool = False

    @model_validator(mode="after")
    def _firth_stands_alone(self) -> Self:
        if self.firth and (self.l1 != 0 or self.l2 not in (0, 1)):
            raise ValueError("model.firth replaces model.l2 and model.l1; set them to 0")
        return self

    @property
    def penalised(self) -> bool:
        return not self.firth and (self.l2 != 0 or self.l1 != 0)

    @property
    def learns_shapes(self) -> bool:
        """Tell whether splines and interactions get their own penalties, which needs a ridge."""
        is_plain_ridge = self.penalised and self.l1 == 0 and self.degree == 1
        return bool(self.splines or self.interactions or self.monotone) and is_plain_ridge

    @property
    def names_shapes(self) -> bool:
        lists = (each for each in (self.splines, self.interactions) if isinstance(each, list))
        return any(lists) or bool(self.monotone)

    @property
    def most_pairs(self) -> int:
        """How many pairs the fit may choose by itself."""
        if isinstance(self.interactions, list):
            return 0
        return _MOST_PAIRS if self.interactions == "auto" else self.interactions

    @property
    def seeks_shapes(self) -> bool:
        return self.splines == "auto" or self.most_pairs > 0


class SolverSettings(Section):
    solver: Literal["auto", "preconditioned", "gd", "sgd", "momentum", "adam"] = "auto"
    learning_rate: PositiveFloat | None = None
    max_iter: PositiveInt = 10_000
    tol: NonNegativeFloat | None = None
    batch_size: PositiveInt = 32
    init: Literal["zeros", "normal"] | list[float] = "zeros"
    seed: Seed = 0

    @property
    def method(self) -> str:
        if self.solver != "auto":
            return self.solver
        return "preconditioned" if self.learning_rate is None else "gd"

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        ignored = {
            "preconditioned": ["learning_rate", "batch_size", "init"],
            "gd": ["batch_size"] if self.init == "normal" else ["batch_size", "seed"],
        }
        for key in ignored.get(self.method, []):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f"the {self.method} solver would ignore train_gd.{key}; reset it, or set "
                    "train_gd.solver to one that uses it, such as sgd"
                )
        return self


class SklearnSettings(Section):
    model: Literal["logistic", "gda", "naive_bayes"] = "logistic"
    solver: Literal["auto", "lbfgs", "newton-cholesky", "newton-cg", "liblinear", "sag", "saga"] = (
        "auto"
    )
    C: PositiveFloat | None = None
    max_rows: Annotated[int, Field(ge=100)] | None = 250_000

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.model != "logistic" and (self.solver != "auto" or self.C is not None):
            raise ValueError(f"{self.model} would ignore train_sklearn.solver and .C; reset them")
        return self


class PolyfitSettings(Section):
    path: str = "data/data.txt"
    x: Name | None = "height"
    y: Name | None = "weight"
    degree: Annotated[int, Field(ge=0, le=limits.POLYNOMIAL_DEGREE)] | Literal["auto"] = 3
    read: ReadSettings = Field(default_factory=ReadSettings)


class Costs(Section):
    """The cost of each kind of error, in any one unit."""

    false_negative: PositiveFloat
    false_positive: PositiveFloat


class PointScale(Section):
    """A score scale: `score` points at these odds against the positive class, and `double` more
    each time that those odds double."""

    score: float
    odds: PositiveFloat
    double: PositiveFloat

    @property
    def slope(self) -> float:
        """A row's score is offset + slope · the log-odds of the positive class."""
        return -self.double / math.log(2)

    @property
    def offset(self) -> float:
        return self.score + self.slope * math.log(self.odds)


class EvaluateSettings(Section):
    threshold: Annotated[float, Field(gt=0, lt=1)] | Literal["f1", "youden", "cost"] = 0.5
    costs: Costs | None = None
    by: Names = Field(default_factory=list)
    points: PointScale | None = None

    @model_validator(mode="after")
    def _cost_needs_costs(self) -> Self:
        if self.threshold == "cost" and self.costs is None:
            raise ValueError(
                "evaluate.threshold: cost needs evaluate.costs, such as "
                "{false_negative: 5, false_positive: 1}"
            )
        return self


class PlotSettings(Section):
    concepts: bool = True


class Params(Section):
    data: DataSettings
    generate: GenerateSettings = Field(default_factory=GenerateSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train_gd: SolverSettings = Field(default_factory=SolverSettings)
    train_sklearn: SklearnSettings = Field(default_factory=SklearnSettings)
    polyfit: PolyfitSettings = Field(default_factory=PolyfitSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    plot: PlotSettings = Field(default_factory=PlotSettings)


def load_params(path: Path = paths.PARAMS) -> Params:
    """Read the params, but only under the pinned logitlab: another might misunderstand them."""
    require_pinned(path.parent)
    return parse_params(path.read_bytes(), str(path))


def parse_params(text: bytes, place: str) -> Params:
    from ruamel.yaml import YAML  # imported here, because the estimators and `predict` need none
    from ruamel.yaml.error import YAMLError

    try:
        # YAML 1.2, as DVC writes it: 1e-06 is a number, and `no` is a word.
        content = YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise LogitlabError(f"{place} is not valid YAML: {' '.join(str(error).split())}") from None
    return validate_params(content, place)


def validate_params(content: object, place: str) -> Params:
    try:
        return validated(Params, content)
    except LogitlabError as error:
        raise error.extended(before=f"{place}: ") from None
