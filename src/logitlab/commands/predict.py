"""`logitlab predict`: a file's rows, with a model's answers added."""

import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa

from logitlab.base import paths
from logitlab.base.errors import LogitlabError, naming_settings, quoted
from logitlab.base.files import replacing
from logitlab.base.resources import progress, single_threaded_blas
from logitlab.base.settings import READ_OPTION, ReadSettings, load_params
from logitlab.data.names import Lookup
from logitlab.model.classifier import Classifier
from logitlab.prediction.answers import Answering, Model, input_columns, load_model
from logitlab.prediction.frames import typed_classes
from logitlab.prediction.writing import CSV, ParquetFormat, format_of
from logitlab.reader.sources import open_source

OPTIONS = {**READ_OPTION, "allow_drift": "--allow-drift", "evaluate.by": "--by"}


def predict(
    file: Path,
    output: Path | None,
    model: Path | None,
    read: Mapping[str, object] | None = None,
    allow_drift: bool = False,
    reasons: int = 0,
    toward: str | None = None,
) -> None:
    fitted = load_model(path := model_path(model))
    answering = Answering(fitted, reasons, toward, allow_drift)
    form: Any = CSV
    if output and not is_stream(output):
        refuse_loss(output, [file, path], "predict", partial(_may_replace, fitted))
        form = format_of(output.name)

    def render(columns: Mapping[str, pa.Array]) -> object:
        has_types = isinstance(form, ParquetFormat)
        return form.render(typed_classes(fitted, columns) if has_types else columns)

    with single_threaded_blas(), naming_settings(OPTIONS), whole_or_nothing(output) as stream:
        blocks = answering.file(file, read, note, render, OPTIONS)
        first = next(blocks, form.render(dict.fromkeys(answering.names, pa.nulls(0, pa.string()))))
        form.write(progress(chain([first], blocks), "predicting"), stream)


def load_classifier(path: Path, done: str, target: str | None = None) -> Classifier:
    """Open a classifier, whose target a file may hold under another name."""
    if not isinstance(model := load_model(model_path(path)), Classifier):
        raise LogitlabError(f"{path} holds a polynomial, and only a classifier can be {done}.")
    if target is None:
        return model
    if found := Lookup(column.name for column in input_columns(model))(target):
        raise LogitlabError(f"{path} predicts from {quoted(found)}.", "Name another in --target.")
    return model.model_copy(update={"target": target})


def model_path(given: Path | None) -> Path:
    path = given or paths.CLASSIFIER
    if not path.exists():
        raise LogitlabError(
            f"{path} does not exist. Run `dvc repro`, or name a model file with --model."
        )
    return path


def is_stream(path: Path) -> bool:
    """Tell a pipe or a device from a file. /dev/stdout is one even if it leads to a file."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_fifo() or path.is_char_device()


@contextmanager
def whole_or_nothing(output: Path | None) -> Iterator[IO[bytes]]:
    """Hold the output back until all is written, because the last rows may still be refused."""
    if output and not is_stream(output):
        with replacing(output.resolve()) as scratch, scratch.open("wb") as file:
            yield file
        return
    with TemporaryFile() as held:
        yield held
        held.seek(0)
        with output.open("wb") if output else nullcontext(sys.stdout.buffer) as stream:
            shutil.copyfileobj(held, stream)
            stream.flush()


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def refuse_loss(
    output: Path, inputs: list[Path], command: str, is_own: Callable[[Path], bool]
) -> None:
    """Refuse to write over an input, a project's file, or a file that the command didn't write."""
    target = output.resolve()
    roots = [each for each in {*target.parents, Path.cwd()} if (each / paths.PARAMS).is_file()]
    reasons = dict.fromkeys(inputs, "an input")
    for root in roots:
        reasons |= dict.fromkeys(_project_files(root), "a file that the pipeline reads or writes")
    for path, reason in reasons.items():
        same = target.exists() and path.exists() and target.samefile(path)
        if same or target.is_relative_to(path.resolve()):
            action = "overwrite" if target.exists() else "add to" if path.is_dir() else "replace"
            raise LogitlabError(
                f"writing to {output} would {action} {reason}. Choose another name."
            )
    if target.is_dir():
        raise LogitlabError(f"{output} is a folder.", "Name a file.")
    is_free = target.is_file() and (not target.stat().st_size or is_own(target))
    if output.exists() and not is_free:
        raise LogitlabError(
            f"writing to {output} would overwrite a file that `logitlab {command}` didn't write.",
            "Choose another name, or remove it first.",
        )


def _may_replace(model: Model, path: Path) -> bool:
    """Earlier answers may go. Outside a project, so may all but a table of the model's columns."""
    columns, names = [column.name for column in input_columns(model)], []
    with suppress(LogitlabError):
        names = open_source(path, ["prediction", *columns], ReadSettings()).names
    after = names[names.index("prediction") + 1 :] if "prediction" in names else []
    in_project = any((folder / paths.PARAMS).is_file() for folder in path.parents)
    is_answers = any(name.startswith("probability_") or name == "upper" for name in after)
    return is_answers or not (in_project or all(map(Lookup(names), columns)))


def _project_files(root: Path) -> list[Path]:
    files = [path for path in vars(paths).values() if isinstance(path, Path) and path.suffix]
    with suppress(LogitlabError):  # a model needs no valid project to predict
        params = load_params(root / paths.PARAMS)
        files += [Path(params.data.path), Path(params.polyfit.path)]
    return [root / path for path in files]
