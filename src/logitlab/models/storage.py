"""Model files: JSON with a format number."""

import json
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from logitlab.base.errors import LogitlabError
from logitlab.base.files import write_json
from logitlab.base.records import Record

if TYPE_CHECKING:
    from logitlab.models.classifier import Classifier
    from logitlab.models.polynomial import Polynomial

FORMAT = 1
Model = TypeVar("Model", bound=Record)

# Each kind is a class of that name in the module of that name, imported only when needed.
_KINDS = ("classifier", "polynomial")
_NO_CURVE = "no curve"


def save_model(model: Record, path: Path) -> None:
    kind = type(model).__name__.lower()
    write_json({"format": FORMAT, "kind": kind, **model.model_dump(mode="json")}, path)


def save_no_curve(path: Path) -> None:
    """DVC needs every output of a stage, even when there is nothing to fit."""
    write_json({"format": FORMAT, "kind": _NO_CURVE}, path)


def load_model(path: str | Path) -> "Classifier | Polynomial":
    """Open a model file, such as models/classifier.json or models/polyfit.json."""
    return parse_model(Path(path).read_bytes(), str(path))


def load_as(kind: type[Model], path: Path) -> Model:
    model = load_model(path)
    if not isinstance(model, kind):
        raise LogitlabError(f"{path} does not hold a {kind.__name__.lower()}. Run `dvc repro`.")
    return model


def load_curve(path: Path) -> "Polynomial | None":
    """The polynomial, or None if the project has no curve."""
    return parse_curve(path.read_bytes(), str(path))


def parse_curve(text: bytes | str, place: str) -> "Polynomial | None":
    from logitlab.models.polynomial import Polynomial

    model = _parse(text, place)
    if model is None or isinstance(model, Polynomial):
        return model
    raise LogitlabError(f"{place} does not hold a polynomial. Run `dvc repro`.")


def parse_model(text: bytes | str, place: str) -> "Classifier | Polynomial":
    if (model := _parse(text, place)) is None:
        raise LogitlabError(
            f"{place} holds no curve, because polyfit.x is empty. Set polyfit.x and polyfit.y in "
            "params.yaml, and run `dvc repro`."
        )
    return model


def _parse(text: bytes | str, place: str) -> "Classifier | Polynomial | None":
    damaged = f"{place} is not a whole logitlab model file"
    remedy = "Restore it from git, or run `dvc repro`."
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LogitlabError(f"{damaged} ({error}). {remedy}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise LogitlabError(f"{damaged} (it has no format number). {remedy}")
    if (number := content.pop("format")) > FORMAT:
        raise LogitlabError(
            f"{place} has format {number}, and this logitlab reads up to {FORMAT}. "
            "Upgrade logitlab."
        )
    if (kind := content.pop("kind", None)) == _NO_CURVE:
        return None
    if kind not in _KINDS:
        raise LogitlabError(f"{damaged} (its kind is unknown). {remedy}")
    model_class = getattr(import_module(f"logitlab.models.{kind}"), kind.title())
    try:
        return model_class.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise LogitlabError(f"{damaged} ({key or 'content'}: {fault['msg']}). {remedy}") from None
