# A stage depends on the params that it reads, the code that it imports and the pins in
# requirements.txt.
# Outputs marked `cache: false` are small aggregates, and git holds them. The others hold or draw
# rows, and stay in DVC's cache. Never put a param in `cmd`: the shell would run its text.
stages:
  generate:
    desc: Build an example or read your table, and simulate the body measurements
    cmd: python src/generate.py
    params: [data, generate, split.group, split.time]
    deps:
      - ${data.path}
      - requirements.txt
      - src/check_environment.py
      - src/generate.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/reader
    outs:
      - data/table.parquet
      - data/schema.json
      - data/data.txt

  split:
    desc: Assign rows to train and test
    cmd: python src/split.py
    params: [split]
    deps:
      - data/table.parquet
      - data/schema.json
      - requirements.txt
      - src/check_environment.py
      - src/split.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data
    outs:
      - data/split.parquet

  train_gd:
    desc: Learn the encoder, and fit the classifier with our own solvers
    cmd: python src/train_gd.py
    params: [model, train_gd]
    deps:
      - data/table.parquet
      - data/schema.json
      - data/split.parquet
      - requirements.txt
      - src/gradient_descent.py
      - src/check_environment.py
      - src/train_gd.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/model
      - src/logitlab/solvers
      - src/logitlab/training
    outs:
      - models/gd.json: {cache: false}
      - reports/loss.csv: {cache: false}

  train_sklearn:
    desc: Fit the same objective with scikit-learn, as an independent check
    cmd: python src/train_sklearn.py
    params: [train_sklearn]
    deps:
      - data/table.parquet
      - data/schema.json
      - data/split.parquet
      - models/gd.json
      - requirements.txt
      - src/check_environment.py
      - src/train_sklearn.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/model
      - src/logitlab/solvers
      - src/logitlab/training
    outs:
      - models/sklearn.json: {cache: false}

  polyfit:
    desc: Fit a least-squares polynomial, and a straight line beside it
    cmd: python src/polyfit.py
    params: [polyfit, model.min_level_rows]
    deps:
      - ${polyfit.path}
      - requirements.txt
      - src/check_environment.py
      - src/polyfit.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/polynomial
      - src/logitlab/reader
    outs:
      - data/curve_points.json
      - models/polyfit.json: {cache: false}
      - reports/polynomial.csv: {cache: false}

  evaluate:
    desc: Set the threshold, score both models and run the checks
    cmd: python src/evaluate.py
    params: [evaluate, data, generate]
    deps:
      - ${data.path}
      - data/table.parquet
      - data/schema.json
      - data/split.parquet
      - models/gd.json
      - models/sklearn.json
      - models/polyfit.json
      - requirements.txt
      - src/check_environment.py
      - src/evaluate.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/evaluation
      - src/logitlab/model
      - src/logitlab/polynomial
      - src/logitlab/reader
      - src/logitlab/solvers
      - src/logitlab/training
    outs:
      - models/classifier.json: {cache: false}
      - reports/summary.json: {cache: false}
      - reports/calibration.csv: {cache: false}
      - reports/coefficients.csv: {cache: false}
      - reports/confusion.csv: {cache: false}
      - reports/effects.csv: {cache: false}
      - reports/precision_recall.csv: {cache: false}
      - reports/roc.csv: {cache: false}
      - reports/thresholds.csv: {cache: false}
    metrics:
      - reports/metrics.json: {cache: false}

  plot:
    desc: Draw the figures and write the report
    cmd: python src/plot.py
    params: [plot]
    deps:
      - data/table.parquet
      - data/schema.json
      - data/split.parquet
      - data/curve_points.json
      - models/classifier.json
      - models/sklearn.json
      - models/polyfit.json
      - reports/loss.csv
      - reports/summary.json
      - reports/calibration.csv
      - reports/effects.csv
      - reports/precision_recall.csv
      - reports/roc.csv
      - reports/thresholds.csv
      - requirements.txt
      - src/check_environment.py
      - src/plot.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/evaluation
      - src/logitlab/model
      - src/logitlab/polynomial
      - src/logitlab/reporting
      - src/logitlab/solvers
    outs:
      - reports/figures
      - reports/report.html

# `dvc plots diff` shows these in this order. The templates are in .dvc/plots.
plots:
  - reports/roc.csv:
      title: ROC curve
      template: curves
      x: false_positive_rate
      y: true_positive_rate
      x_label: false positive rate
      y_label: true positive rate
  - reports/calibration.csv:
      title: Calibration
      template: curves
      x: predicted
      y: observed
      x_label: predicted probability
      y_label: observed share
  - reports/effects.csv:
      title: What matters
      template: effects
      x: importance
      y: effect
      x_label: standard deviation of the effect, in log-odds
  - reports/precision_recall.csv:
      title: Precision against recall
      template: curves
      x: recall
      y: precision
  - reports/confusion.csv:
      title: Confusion matrices
      template: counts
      x: predicted
      y: actual
  - reports/loss.csv:
      title: Training loss
      template: loss
      x: iteration
      y: loss
