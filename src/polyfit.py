"""Fit a least-squares polynomial, and scikit-learn's straight line beside it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import check_environment  # noqa: F401
from logitlab.base import paths
from logitlab.base.errors import run
from logitlab.base.files import write_csv, write_json
from logitlab.base.records import NoCurve, StoredModel, save_model
from logitlab.base.settings import load_params


def write(model: StoredModel, terms: Iterable[Sequence[object]], points: object) -> None:
    save_model(model, paths.POLYNOMIAL_MODEL)
    write_csv(("power", "estimate", "std_error"), terms, paths.POLYNOMIAL)
    write_json(points, paths.CURVE_POINTS)


def main() -> None:
    params = load_params()
    settings = params.polyfit
    if settings.x is None:
        write(NoCurve(), [], {"x": [], "y": [], "rows": [], "total": 0})
        print("no curve, because polyfit.x is empty")
        return

    # Imported here, so that a project without a curve doesn't wait for the numerical libraries.
    from logitlab.polynomial.fitting import fit_polynomial

    simulated = Path(settings.path).resolve() == paths.BODY.resolve()
    model, points = fit_polynomial(settings, simulated, params.model.min_level_rows)
    terms = zip(range(model.degree + 1), model.estimates, model.std_errors, strict=True)
    write(model, terms, points)
    print(*model.describe(), sep="\n")
    if rows := points["influential"]:
        numbers = f"{'row' if len(rows) == 1 else 'rows'} {', '.join(map(str, rows))}"
        print(f"influential, and worth checking in {model.source}: {numbers}")


if __name__ == "__main__":
    run(main)
