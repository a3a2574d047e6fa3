"""Set the threshold, score both models, run the checks and write the tables."""

import check_environment  # noqa: F401
from logitlab.base.errors import run
from logitlab.base.files import write_csv, write_json
from logitlab.evaluation.assessment import assess
from logitlab.evaluation.summary import headline_metrics, rounded
from logitlab.evaluation.terminal import describe_run
from logitlab.models.classifier import Classifier
from logitlab.polynomial.model import load_curve
from logitlab.project import paths
from logitlab.project.params import load_params
from logitlab.project.stage_inputs import load_dataset
from logitlab.storage.model_files import read_model, save_model


def main() -> None:
    settings = load_params().evaluate
    ours, theirs = (
        read_model(paths.GD_MODEL, Classifier),
        read_model(paths.SKLEARN_MODEL, Classifier),
    )
    curve = load_curve(paths.POLYNOMIAL_MODEL)
    found = assess(load_dataset(), ours, theirs, curve, settings)

    save_model(found.classifier, paths.CLASSIFIER)
    write_json(rounded(headline_metrics(found.summary, curve)), paths.METRICS)
    write_json(rounded(found.summary.model_dump()), paths.SUMMARY)
    write_csv(found.coefficients.header, rounded(found.coefficients.rows, 10), paths.COEFFICIENTS)
    for table, path in (
        (found.effects, paths.EFFECTS),
        (found.confusion, paths.CONFUSION),
        (found.roc, paths.ROC),
        (found.precision_recall, paths.PRECISION_RECALL),
        (found.calibration, paths.CALIBRATION),
        (found.thresholds, paths.THRESHOLDS),
    ):
        write_csv(table.header, rounded(table.rows), path)
    print(*describe_run(found.summary), sep="\n")


if __name__ == "__main__":
    run(main)
