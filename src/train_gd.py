"""Learn the encoder, and fit the classifier with our own gradient solvers."""

from logitlab.base.errors import run
from logitlab.base.files import write_csv
from logitlab.project import paths
from logitlab.project.params import load_params
from logitlab.project.stage_inputs import load_dataset
from logitlab.storage.model_files import save_model
from logitlab.training.trainer import train_classifier


def main() -> None:
    params = load_params()
    model, losses = train_classifier(load_dataset(), params.model, params.train_gd)
    save_model(model, paths.GD_MODEL)
    rounded = (float(f"{loss:.10g}") for loss in losses)
    write_csv(("iteration", "loss"), enumerate(rounded, start=1), paths.LOSS)
    print(model.fit.describe())


if __name__ == "__main__":
    run(main)
