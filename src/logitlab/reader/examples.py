"""The built-in tables. Each is named by a small file, so that `data.path` is always a real path."""

from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError, listed
from logitlab.base.files import replacing
from logitlab.base.seeded import uniform
from logitlab.base.settings import BodySettings, GenerateSettings
from logitlab.data.arrow import as_table, text_array, to_arrow
from logitlab.reader.sources import Source, TypedPart

# Medians at these ages, female then male. Heights follow NHANES 2017-2020. Adults' body mass index
# lies between that survey's and that of the leaner people in Kaggle's "Body performance Data".
# The high jump is a plausible school-sports level, with the sex ratio of that set's broad jump.
_AGES = (6, 8, 10, 12, 14, 16, 18, 25)
_HEIGHT_CM = (
    (115.5, 127.7, 141.0, 153.6, 159.5, 161.2, 161.6, 161.6),
    (117.0, 129.5, 139.5, 152.0, 167.0, 173.5, 175.0, 175.3),
)
_BODY_MASS_INDEX = (
    (15.8, 16.8, 18.2, 20.0, 21.5, 22.3, 22.7, 23.5),
    (15.9, 16.8, 18.0, 19.5, 21.0, 22.4, 23.4, 24.8),
)
_JUMP_CM = (
    (60.0, 76.0, 90.0, 101.0, 107.0, 109.0, 110.0, 110.0),
    (63.0, 80.0, 95.0, 108.0, 124.0, 136.0, 142.0, 144.0),
)
# Standard deviations of the logarithms. Heights vary most while some have had their growth spurt.
_HEIGHT_LOG_STD = (0.047, 0.053, 0.051, 0.052, 0.044, 0.042, 0.040, 0.040)
_BODY_MASS_LOG_STD = 0.13
_JUMP_LOG_STD = 0.12

_FORMATS = {"height": "%.1f", "weight": "%.1f", "jump": "%.0f", "sex": "%d", "age": "%.1f"}
_DRAWS_PER_PERSON = 8
_EXAMPLES = ("synthetic", "iris", "breast_cancer", "body")


class Example(Source):
    """A table of numbers and a `label`. `labels` holds each row's index into the classes."""

    def __init__(
        self,
        title: str,
        columns: dict[str, Any],
        labels: Any,
        classes: Any,
        positive: str | None = None,
        simulated: bool = False,
    ) -> None:
        cells = {str(name): to_arrow(values.astype(float)) for name, values in columns.items()}
        cells["label"] = text_array(list(map(str, classes))).take(to_arrow(labels))
        super().__init__(title, [TypedPart(as_table(cells), title)])
        self.positive, self.simulated = positive, simulated


def is_example(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def build_example(path: Path, settings: GenerateSettings) -> Example:
    try:
        name = YAML(typ="safe", pure=True).load(path.read_bytes())["example"]
    except (YAMLError, KeyError, TypeError):
        name = None
    if name not in _EXAMPLES:
        raise LogitlabError(
            f"{path} names no example. It should read `example:` and one of {listed(_EXAMPLES)}."
        )
    if name == "body":
        people = simulate_body(settings.body)
        columns = {each: people[each] for each in ("height", "weight", "jump")}
        # The positive class is named, because the rarer sex would change with the seed.
        sexes = ["female", "male"]
        return Example("Body measurements", columns, people["sex"], sexes, "male", simulated=True)

    from sklearn import datasets

    if name != "synthetic":
        found = getattr(datasets, f"load_{name}")()
        columns = dict(zip(found.feature_names, found.data.T, strict=True))
        title, positive = ("Iris", None) if name == "iris" else ("Breast cancer", "malignant")
        return Example(title, columns, found.target, found.target_names, positive)
    options = settings.classification
    try:
        values, labels = datasets.make_classification(**options.model_dump())
    except ValueError as error:
        raise LogitlabError(f"generate.classification in params.yaml: {error}") from None
    columns = {f"x{number}": column for number, column in enumerate(values.T, 1)}
    return Example("Synthetic clusters", columns, labels, range(options.n_classes), simulated=True)


def simulate_body(settings: BodySettings) -> dict[str, np.ndarray]:
    """Simulate people aged 6 to 25: height (cm), weight (kg), high jump (cm), sex (1 male), age.

    A larger sample begins with the people of a smaller one. Values are rounded as an instrument
    would round them, which also hides the last-bit differences between machines.
    """
    first_draw = np.arange(settings.n_samples) * _DRAWS_PER_PERSON

    def draw(number: int) -> Floats:
        return uniform(first_draw + number, settings.seed)

    def normal(number: int) -> Floats:
        # Box-Muller on our own hash, because NumPy's generators may change between releases.
        return np.sqrt(-2 * np.log1p(-draw(number))) * np.cos(2 * np.pi * draw(number + 1))

    male = draw(0) < 0.5
    age = np.round(_AGES[0] + (_AGES[-1] - _AGES[0]) * draw(1), 1)
    tallness, heaviness, talent = normal(2), normal(4), normal(6)

    def median(by_sex: tuple[tuple[float, ...], ...]) -> Floats:
        return np.where(male, np.interp(age, _AGES, by_sex[1]), np.interp(age, _AGES, by_sex[0]))

    height = median(_HEIGHT_CM) * np.exp(np.interp(age, _AGES, _HEIGHT_LOG_STD) * tallness)
    weight = median(_BODY_MASS_INDEX) * np.exp(_BODY_MASS_LOG_STD * heaviness) * (height / 100) ** 2
    spring = 0.98 * talent + 0.15 * tallness - 0.12 * heaviness
    jump = median(_JUMP_CM) * np.exp(_JUMP_LOG_STD * spring)
    return {
        "height": np.round(height, 1),
        "weight": np.round(weight, 1),
        "jump": np.round(jump),
        "sex": male.astype(np.int64),
        "age": age,
    }


def write_body(columns: dict[str, np.ndarray], path: Path) -> None:
    """Write tab-separated numbers under one header line, for `np.loadtxt(path, skiprows=1)`."""
    line = "\t".join(_FORMATS.values()) + "\n"
    people = zip(*(columns[name] for name in _FORMATS), strict=True)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\t".join(_FORMATS) + "\n")
        file.writelines(line % person for person in people)
