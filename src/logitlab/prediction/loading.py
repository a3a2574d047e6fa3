"""Opening a model file to predict with."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitlab.base.errors import LogitlabError
from logitlab.models.classifier import Classifier
from logitlab.polynomial.model import Polynomial
from logitlab.prediction.answers import predict_frame, predict_row
from logitlab.storage.model_files import NoCurve, read_model

if TYPE_CHECKING:
    import pandas as pd


class TableClassifier(Classifier):
    """A classifier that reads its own input. The stages use the plain one, and need no reader."""

    def predict(
        self,
        table: "str | Path | pd.DataFrame | Mapping[str, object]",
        *,
        read: Mapping[str, object] | None = None,
        allow_drift: bool = False,
        reasons: int = 0,
    ) -> Any:
        """A file's or a DataFrame's rows, with the columns that `logitlab predict` adds.

        A dict is one row, and gives a dict of its answers.
        """
        if isinstance(table, Mapping):
            return predict_row(self, table, read, reasons)
        return predict_frame(self, table, read, allow_drift, reasons)


def load_model(path: str | Path) -> TableClassifier | Polynomial:
    """Open a model file, such as models/classifier.json or models/polyfit.json."""
    model = read_model(Path(path).expanduser(), TableClassifier, Polynomial, NoCurve)
    if isinstance(model, TableClassifier | Polynomial):
        return model
    raise LogitlabError(
        f"{path} holds no curve, because polyfit.x is empty.",
        "Set {polyfit.x} and {polyfit.y in params.yaml}, and run `dvc repro`.",
    )
