"""Draw the figures, and write the report that holds them."""

import json

import check_environment  # noqa: F401
from logitlab.base.errors import run
from logitlab.base.files import write_text
from logitlab.evaluation.summary import Summary
from logitlab.models.classifier import Classifier
from logitlab.polynomial.model import load_curve
from logitlab.project import paths
from logitlab.project.params import load_params
from logitlab.project.stage_inputs import load_dataset
from logitlab.reporting.concept_charts import concept_charts
from logitlab.reporting.curve_charts import curve_charts
from logitlab.reporting.findings import Findings, PlotTable
from logitlab.reporting.model_charts import model_charts
from logitlab.reporting.page import build_page
from logitlab.reporting.plane_charts import plane_charts
from logitlab.reporting.rendering import render, write_figures
from logitlab.storage.model_files import read_model


def load_findings() -> Findings:
    return Findings(
        summary=Summary.model_validate_json(paths.SUMMARY.read_bytes()),
        ours=read_model(paths.CLASSIFIER, Classifier),
        theirs=read_model(paths.SKLEARN_MODEL, Classifier),
        curve=load_curve(paths.POLYNOMIAL_MODEL),
        curve_points=json.loads(paths.CURVE_POINTS.read_bytes()),
        loss=PlotTable(paths.LOSS),
        roc=PlotTable(paths.ROC),
        precision_recall=PlotTable(paths.PRECISION_RECALL),
        calibration=PlotTable(paths.CALIBRATION),
        thresholds=PlotTable(paths.THRESHOLDS),
    )


def main() -> None:
    settings, found = load_params().plot, load_findings()
    charts = plane_charts(found, load_dataset(distribute=False))
    charts |= model_charts(found) | curve_charts(found)
    charts |= concept_charts() if settings.concepts else {}
    pictures = render(charts, found.names())
    page = build_page(found, pictures)

    write_figures(pictures, paths.FIGURES)
    write_text(page, paths.REPORT)
    print(f"{len(pictures)} figures in {paths.FIGURES}; the report is {paths.REPORT}")


if __name__ == "__main__":
    run(main)
