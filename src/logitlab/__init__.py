"""Logistic and polynomial regression as a reproducible DVC pipeline."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from logitlab.estimators.logit_classifier import LogitClassifier
    from logitlab.estimators.polynomial_regressor import PolynomialRegressor
    from logitlab.prediction.loading import load_model

__all__ = ["LogitClassifier", "PolynomialRegressor", "load_model"]

# Loaded on first use, because importing scikit-learn takes longer than most stages do.
_HOMES = {
    "LogitClassifier": "logitlab.estimators.logit_classifier",
    "PolynomialRegressor": "logitlab.estimators.polynomial_regressor",
    "load_model": "logitlab.prediction.loading",
}

# DVC runs whichever `python` is first on PATH, and every stage imports this package first.
for _library in ("numpy", "pyarrow", "pydantic", "sklearn", "dvc"):
    if find_spec(_library) is None:
        sys.exit(
            f"error: {sys.executable} has no {_library}. Activate the project's environment with "
            "`source .venv/bin/activate`; `make` creates it."
        )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'logitlab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
