"""The splines, pairs and directions that the settings name."""

from dataclasses import dataclass, replace

import numpy as np

from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError, quoted, suggestion
from logitlab.base.settings import ModelSettings
from logitlab.data.names import match_key
from logitlab.data.rows import Rows
from logitlab.data.schema import raw_columns
from logitlab.model.encoder import Encoder
from logitlab.model.terms import Category, Interaction, Number, Spline
from logitlab.training.additive.knots import quantile_knots
from logitlab.training.additive.subsample import Subsample, draw_subsample

_SEGMENTS = 4  # knots at the quartiles give a curve 4 degrees of freedom
_SAMPLE_ROWS = 20_000  # they place a quartile to within half a percent of the rows


@dataclass(frozen=True)
class Named:
    """Each is listed once, under the table's own spelling. "auto" names none."""

    splines: list[str]
    pairs: list[list[str]]
    signs: dict[str, float]  # 1 for a column whose effect must rise, and -1 for one that must fall

    @classmethod
    def of(cls, encoder: Encoder, settings: ModelSettings) -> "Named":
        given = [] if settings.splines == "auto" else settings.splines
        splines = [_number(encoder, name, "{model.splines}", "a spline") for name in given]
        signs = {
            _ordered(encoder, name): 1.0 if direction == "up" else -1.0
            for name, direction in settings.monotone.items()
        }
        return cls(list(dict.fromkeys(splines)), _pairs(encoder, settings), signs)

    @property
    def columns(self) -> set[str]:
        return {*self.splines, *self.signs, *(name for pair in self.pairs for name in pair)}


def _pairs(encoder: Encoder, settings: ModelSettings) -> list[list[str]]:
    pairs: list[list[str]] = []
    for names in settings.interactions if isinstance(settings.interactions, list) else []:
        pair = [_source(encoder, name, "{model.interactions}").name for name in names]
        if len(pair) != 2 or pair[0] == pair[1]:
            raise LogitlabError(
                f"an interaction needs two different columns, not {', '.join(map(quoted, names))}.",
                "Fix {model.interactions}.",
            )
        if pair not in pairs and pair[::-1] not in pairs:
            pairs.append(pair)
    return pairs


def _number(encoder: Encoder, name: str, setting: str, shape: str) -> str:
    source = _source(encoder, name, setting)
    if isinstance(source, Category):
        raise LogitlabError(
            f"{quoted(name)} holds categories, and only a number or a date can have {shape}.",
            f"Take it out of {setting}.",
        )
    return source.name


def _ordered(encoder: Encoder, name: str) -> str:
    """Find a column of `model.monotone`, which must reach the model by no other way."""
    found = _number(encoder, name, "{model.monotone}", "a direction")
    for column in encoder.columns:
        if column.name != found and found in (each.name for each in raw_columns([column])):
            raise LogitlabError(
                f"{quoted(column.name)} is derived from {quoted(found)}, and could reverse the "
                "direction that is required of that.",
                "Take it out of {data.derive}, or the direction out of {model.monotone}.",
            )
    return found


def _source(encoder: Encoder, name: str, setting: str) -> Number | Category:
    sources: list[Number | Category] = [*encoder.numbers, *encoder.categories]
    for source in sources:
        if match_key(source.name) == match_key(name):
            return source
    hint = suggestion(name, [source.name for source in sources])
    raise LogitlabError(
        f"{quoted(name)} is not a feature that varies in the training rows. {hint}".strip(),
        f"Fix {setting}.",
    )


def fixed_terms(blocks: Blocks[Rows], encoder: Encoder, settings: ModelSettings) -> Encoder:
    """Add the named terms for a fit without a ridge, where the labels may choose nothing.

    The terms have full rank, with R's treatment contrasts. A spline replaces its column's plain
    term, in interactions too, and "auto" adds nothing.
    """
    if settings.monotone:
        raise LogitlabError(
            "a required direction needs a ridge penalty alone, and no polynomial degree.",
            "Set {model.l2} to auto and {model.l1} to 0, without {model.firth} or {model.degree}; "
            "or empty {model.monotone}.",
        )
    if encoder.products:
        raise LogitlabError(
            "splines and interactions take the place of a polynomial degree.",
            "Set {model.degree} to 1, or {model.splines} and {model.interactions} to [].",
        )
    named, curves = Named.of(encoder, settings), {}
    if named.splines:
        sample = draw_subsample(blocks.derive(_without_labels), 1, _SAMPLE_ROWS, None, seed=0)
        numbers = {each.name: each for each in encoder.numbers}
        for name in named.splines:
            curves[name] = _spline(numbers[name], sample, settings.min_level_rows)
    sides = {each.name: each for each in encoder.main_effects} | curves
    return encoder.replaced(
        numbers=[number for number in encoder.numbers if number.name not in curves],
        splines=list(curves.values()),
        interactions=[
            Interaction(first=sides[one], second=sides[other]) for one, other in named.pairs
        ],
    )


def _without_labels(rows: Rows) -> Rows:
    return replace(rows, labels=np.zeros_like(rows.labels))


def _spline(number: Number, sample: Subsample, fewest_rows: int) -> Spline:
    knots = quantile_knots(
        sample.rows.quantities(number.column), sample.rows.cases, _SEGMENTS, fewest_rows
    )
    if len(knots) < 2:
        raise LogitlabError(
            f"too few rows differ in {quoted(number.name)} for a spline.",
            "Take it out of {model.splines}.",
        )
    return number.spline(knots, referenced=True)
