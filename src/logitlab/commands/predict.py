"""`logitlab predict`: a file's rows, with a model's answers added."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import pyarrow as pa

from logitlab.base.errors import LogitlabError
from logitlab.base.files import replacing
from logitlab.base.progress import progress
from logitlab.base.read_settings import ReadSettings
from logitlab.data.names import Lookup
from logitlab.ingest.formats.sources import open_source
from logitlab.parallel.resources import single_threaded_blas
from logitlab.prediction.answers import answer_names, input_columns, predict_file
from logitlab.prediction.loading import load_model
from logitlab.prediction.writing import CSV, format_of
from logitlab.project import paths


def predict(
    file: Path,
    output: Path | None,
    model: Path | None,
    read: Mapping[str, object] | None = None,
    allow_drift: bool = False,
) -> None:
    model_path = model or paths.CLASSIFIER
    if not model_path.exists():
        raise LogitlabError(
            f"{model_path} does not exist. Run `dvc repro`, or name a model file with --model."
        )
    fitted, form = load_model(model_path), CSV
    if output and not _is_stream(output):
        _refuse_loss(output, [file, model_path], [column.name for column in input_columns(fitted)])
        form = format_of(output.name)

    with single_threaded_blas(), _whole_or_nothing(output) as stream:
        blocks = predict_file(fitted, file, form.render, _note, read, allow_drift)
        no_rows = form.render(dict.fromkeys(answer_names(fitted), pa.nulls(0, pa.string())))
        first = next(blocks, no_rows)
        form.write(progress(chain([first], blocks), "predicting"), stream)


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _is_stream(path: Path) -> bool:
    """A pipe or a device. /dev/stdout is one even where the shell has pointed it at a file."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_fifo() or path.is_char_device()


@contextmanager
def _whole_or_nothing(output: Path | None) -> Iterator[IO[bytes]]:
    """The last block may still refuse the file, so no row goes out before then."""
    if output and not _is_stream(output):
        with replacing(output.resolve()) as scratch, scratch.open("wb") as file:
            yield file
        return
    with TemporaryFile() as held:
        yield held
        held.seek(0)
        with output.open("wb") if output else nullcontext(sys.stdout.buffer) as stream:
            shutil.copyfileobj(held, stream)
            stream.flush()


def _refuse_loss(output: Path, inputs: list[Path], columns: list[str]) -> None:
    """Earlier answers may be written over. Inputs, tables and a project's other files may not."""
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
    if not (target.is_file() and target.stat().st_size):
        return
    names: list[str] = []
    with suppress(LogitlabError):
        names = open_source(target, ["prediction", *columns], ReadSettings()).names
    after = names[names.index("prediction") + 1 :] if "prediction" in names else []
    is_answers = any(name.startswith("probability_") or name == "upper" for name in after)
    in_project = any(root in target.parents for root in roots)
    if not is_answers and (in_project or all(map(Lookup(names), columns))):
        raise LogitlabError(
            f"writing to {output} would overwrite a file that `logitlab predict` didn't write. "
            "Choose another name, or remove it first."
        )


def _project_files(root: Path) -> list[Path]:
    from logitlab.project.params import load_params

    files = [path for path in vars(paths).values() if isinstance(path, Path) and path.suffix]
    with suppress(LogitlabError):  # a model needs no valid project to predict
        params = load_params(root / paths.PARAMS)
        files += [Path(params.data.path), Path(params.polyfit.path)]
    return [root / path for path in files]
