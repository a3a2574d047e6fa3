"""Learn the encoder, and fit the classifier with our own solvers."""

from functools import partial

import check_environment  # noqa: F401
import gradient_descent
from logitlab.base import paths
from logitlab.base.errors import listed, run
from logitlab.base.files import write_csv
from logitlab.base.records import save_model
from logitlab.base.settings import SolverSettings, load_params
from logitlab.data.dataset import load_dataset
from logitlab.solvers.first_order import batch_descent, stochastic_descent
from logitlab.solvers.newton.solver import newton_descent
from logitlab.solvers.objective import Solver
from logitlab.training.trainer import train_classifier


def choose_solver(settings: SolverSettings) -> Solver:
    """`solver: auto` means gd once a learning rate is set, and Newton's method otherwise."""
    if settings.method == "gd":
        # The lesson: thousands of small steps down the gradient. See gradient_descent.py.
        return Solver(partial(batch_descent, gradient_descent.descend), settings)
    if settings.method in ("sgd", "momentum", "adam"):
        # The same idea on a few rows at a time: noisier steps, but many in each pass.
        return Solver(stochastic_descent, settings)
    # The default: curvature sets each step, so a few reach the optimum, as the duality gap shows.
    return Solver(newton_descent, settings)


def main() -> None:
    params = load_params()
    model, losses = train_classifier(load_dataset(), params.model, choose_solver(params.train_gd))
    save_model(model, paths.GD_MODEL)
    rounded = (float(f"{loss:.10g}") for loss in losses)
    write_csv(("iteration", "loss"), enumerate(rounded, start=1), paths.LOSS)
    print(model.fit.describe())
    if model.fit.left_out:
        print(f"note: left out what doesn't help prediction: {listed(model.fit.left_out)}")
    if codes := [flag.term_names[0] for flag in model.encoder.flags if flag.code is not None]:
        print(f"note: codes that are levels, and no quantities (see data.special): {listed(codes)}")
    if model.fit.unused_auto:
        print(f"note: {model.fit.unused_auto}")


if __name__ == "__main__":
    run(main)
