"""What `logitlab evaluate` takes from the file's own rows, and from a model's fingerprint."""

import json

import numpy as np
import pytest
from scipy.stats import entropy

from harness import table_b
from logitlab.base.records import read_model
from logitlab.commands.evaluate import evaluate
from logitlab.compare.labelled_file import FileRequest, read_labelled
from logitlab.evaluation.metrics import performance
from logitlab.evaluation.scoring import Scorer
from logitlab.model.classifier import Classifier


@pytest.mark.parametrize("key", ["group", "time"])
def test_training_rows_are_noticed_though_the_model_left_a_column_out(project, capsys, key):
    noise = np.random.default_rng(1).standard_normal((1200, 4))
    frame = table_b(1200).assign(id=range(1200), **dict(zip("cdef", noise.T, strict=True)))
    settings = {"split.method": key, f"split.{key}": "id", "data.drop": ["id"], "polyfit.x": None}
    project.use(frame[:600]).set(settings | {"model.l2": "auto", "model.splines": "auto"}).run()
    model, file = project.root / "models/classifier.json", project.root / "late.csv"
    assert project.json("models/classifier.json")["fit"]["left_out"]
    later_with_old_ids = frame[600:].assign(id=range(600))
    for rows, saw in ((frame[:600].sample(540, random_state=0), True), (later_with_old_ids, False)):
        rows.to_csv(file, index=False)
        capsys.readouterr()
        evaluate(file, [model], as_json=True)
        assert json.loads(capsys.readouterr().out)["models"][0]["saw_rows"] == saw


@pytest.mark.parametrize("positives", [0, 15])
def test_guessing_knows_the_class_shares_of_the_file(project, positives):
    project.use(table_b()).set({"polyfit.x": None}).run()
    model = read_model(project.root / "models/classifier.json", Classifier)
    path = project.root / "late.csv"
    table_b(300).assign(label=1 * (np.arange(300) < positives)).to_csv(path, index=False)
    with read_labelled(model, FileRequest(path, model, {})) as file:
        found = performance(Scorer({None: model}, None, 1).guessing_own_shares(file.rows)).metrics
    assert found["log_loss"].value == pytest.approx(entropy([positives, 300 - positives]))
    assert found["accuracy"].value == pytest.approx(1 - positives / 300)
