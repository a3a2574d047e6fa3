"""The seven stages as a competent user would write them, to time logitlab against.

Each imports only what it needs, as it would in a script of its own.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd


def save(value, name):
    Path(name).write_bytes(pickle.dumps(value))


def load(name):
    return pickle.loads(Path(name).read_bytes())


def rows(name):
    frame = pd.read_parquet(name)
    return frame.drop(columns="label"), frame.label.to_numpy()


def generate():
    if Path("table.csv").stat().st_size:
        frame = pd.read_csv("table.csv")
    else:
        from sklearn.datasets import make_classification

        X, y = make_classification(100, 2, n_redundant=0, n_clusters_per_class=1, random_state=8)
        frame = pd.DataFrame(X, columns=["x1", "x2"]).assign(label=y)
    frame.to_parquet("table.parquet")
    random = np.random.default_rng(0)
    height = random.uniform(115, 195, 200)
    body = np.column_stack([height, 22 * (height / 100) ** 2 + random.normal(0, 6, 200)])
    np.savetxt("data.txt", body, delimiter="\t", header="height\tweight")


def split():
    from sklearn.model_selection import train_test_split

    frame = pd.read_parquet("table.parquet")
    train, test = train_test_split(frame, test_size=0.3, stratify=frame.label, random_state=0)
    train.to_parquet("train.parquet")
    test.to_parquet("test.parquet")


def encoder(X):
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numeric = X.select_dtypes("number").columns
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric),
        (OneHotEncoder(handle_unknown="ignore"), X.columns.difference(numeric)),
    )


def train_gd():
    from scipy.optimize import minimize
    from scipy.special import expit

    X, y = rows("train.parquet")
    fitted = encoder(X)
    matrix, losses = fitted.fit_transform(X), []

    def objective(w):
        logits = matrix @ w[1:] + w[0]
        residuals = expit(logits) - y
        losses.append((np.logaddexp(0, logits) - y * logits).sum() + w[1:] @ w[1:] / 2)
        return losses[-1], np.append(residuals.sum(), matrix.T @ residuals + w[1:])

    found = minimize(objective, np.zeros(matrix.shape[1] + 1), jac=True, method="L-BFGS-B")
    save((fitted, found.x, losses), "gd.pkl")


def train_sklearn():
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    X, y = rows("train.parquet")
    save(make_pipeline(encoder(X), LogisticRegression(max_iter=1000)).fit(X, y), "sklearn.pkl")


def polyfit():
    from sklearn.linear_model import LinearRegression

    x, y = np.loadtxt("data.txt", skiprows=1).T
    save((np.polyfit(x, y, 3), LinearRegression().fit(x[:, None], y).coef_), "polyfit.pkl")


def evaluate():
    from scipy.special import expit
    from sklearn import metrics

    X, y = rows("test.parquet")
    fitted, w, _ = load("gd.pkl")
    chances = {"gd": expit(fitted.transform(X) @ w[1:] + w[0])}
    chances["sklearn"] = load("sklearn.pkl").predict_proba(X)[:, 1]
    found = {
        name: {
            "log_loss": metrics.log_loss(y, p),
            "auc": metrics.roc_auc_score(y, p),
            **metrics.classification_report(y, p >= 0.5, output_dict=True),
        }
        for name, p in chances.items()
    }
    Path("metrics.json").write_text(json.dumps(found))
    pd.DataFrame(chances).assign(label=y).to_parquet("scores.parquet")


def plot():
    import matplotlib.pyplot as plt
    from sklearn import metrics

    def keep(name):
        plt.savefig(f"figures/{name}.png")
        plt.close()

    Path("figures").mkdir(exist_ok=True)
    points, scores = pd.read_parquet("test.parquet")[:2000], pd.read_parquet("scores.parquet")
    _, w, losses = load("gd.pkl")
    plt.scatter(points.iloc[:, 0], points.iloc[:, 1], c=points.label)
    plt.axline((0, -w[0] / w[2]), slope=-w[1] / w[2])
    keep("boundary")
    plt.plot(losses)
    keep("loss")
    metrics.ConfusionMatrixDisplay.from_predictions(scores.label, (scores.gd >= 0.5).astype(int))
    keep("confusion")
    metrics.RocCurveDisplay.from_predictions(scores.label, scores.gd)
    keep("roc")
    metrics.PrecisionRecallDisplay.from_predictions(scores.label, scores.gd)
    keep("precision_recall")
    x, y = np.loadtxt("data.txt", skiprows=1).T
    plt.scatter(x, y)
    plt.plot(np.sort(x), np.polyval(load("polyfit.pkl")[0], np.sort(x)))
    keep("polynomial")


def predict(keep_columns):
    frame, model = pd.read_csv("table.csv"), load("sklearn.pkl")
    chances = model.predict_proba(frame)
    answers = pd.DataFrame(chances).add_prefix("probability_").assign(prediction=chances.argmax(1))
    (frame.join(answers) if keep_columns == "all" else answers).to_csv("out.csv", index=False)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
