"""The files that `evaluate` writes."""

from pathlib import Path

from logitlab.base.files import write_csv, write_json
from logitlab.evaluation.assessment import Assessment
from logitlab.evaluation.summary import headline_metrics, rounded
from logitlab.polynomial.model import Polynomial
from logitlab.project import paths
from logitlab.storage.model_files import save_model


def write_assessment(found: Assessment, curve: Polynomial | None, root: Path = Path()) -> None:
    save_model(found.classifier, root / paths.CLASSIFIER)
    write_json(rounded(headline_metrics(found.summary, curve)), root / paths.METRICS)
    write_json(rounded(found.summary.model_dump()), root / paths.SUMMARY)
    write_csv(
        found.coefficients.header, rounded(found.coefficients.rows, 10), root / paths.COEFFICIENTS
    )
    for table, path in (
        (found.effects, paths.EFFECTS),
        (found.confusion, paths.CONFUSION),
        (found.roc, paths.ROC),
        (found.precision_recall, paths.PRECISION_RECALL),
        (found.calibration, paths.CALIBRATION),
        (found.thresholds, paths.THRESHOLDS),
    ):
        write_csv(table.header, rounded(table.rows), root / path)
