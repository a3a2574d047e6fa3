"""Fit the same objective with scikit-learn, as an independent check."""

from logitlab.base.errors import run
from logitlab.models.classifier import Classifier
from logitlab.models.sklearn_training import train_check
from logitlab.models.storage import load_as, save_model
from logitlab.project import paths
from logitlab.project.data import load_dataset
from logitlab.project.params import load_params


def main() -> None:
    settings = load_params().train_sklearn
    model = train_check(load_dataset(), load_as(Classifier, paths.GD_MODEL), settings)
    save_model(model, paths.SKLEARN_MODEL)
    print(model.fit.describe())


if __name__ == "__main__":
    run(main)
