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
      - src/logitlab/data/__init__.py
      - src/logitlab/data/arrow.py
      - src/logitlab/data/clusters.py
      - src/logitlab/data/descriptions.py
      - src/logitlab/data/expressions.py
      - src/logitlab/data/levels.py
      - src/logitlab/data/names.py
      - src/logitlab/data/rows.py
      - src/logitlab/data/schema.py
      - src/logitlab/data/strips.py
      - src/logitlab/data/table_file.py
      - src/logitlab/examples
      - src/logitlab/ingest/__init__.py
      - src/logitlab/ingest/building.py
      - src/logitlab/ingest/columns
      - src/logitlab/ingest/count_tables.py
      - src/logitlab/ingest/formats
      - src/logitlab/ingest/notes.py
      - src/logitlab/ingest/passes.py
      - src/logitlab/ingest/values
      - src/logitlab/parallel/__init__.py
      - src/logitlab/parallel/blocks.py
      - src/logitlab/parallel/resources.py
      - src/logitlab/project/__init__.py
      - src/logitlab/project/params.py
      - src/logitlab/project/paths.py
      - src/logitlab/project/pin.py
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
      - src/logitlab/data/__init__.py
      - src/logitlab/data/arrow.py
      - src/logitlab/data/clusters.py
      - src/logitlab/data/dataset.py
      - src/logitlab/data/expressions.py
      - src/logitlab/data/levels.py
      - src/logitlab/data/loaders.py
      - src/logitlab/data/rows.py
      - src/logitlab/data/schema.py
      - src/logitlab/data/split_file.py
      - src/logitlab/data/splitting.py
      - src/logitlab/data/table_file.py
      - src/logitlab/parallel
      - src/logitlab/project/__init__.py
      - src/logitlab/project/params.py
      - src/logitlab/project/paths.py
      - src/logitlab/project/pin.py
      - src/logitlab/project/stage_inputs.py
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
      - src/logitlab/additive
      - src/logitlab/base
      - src/logitlab/data/__init__.py
      - src/logitlab/data/arrow.py
      - src/logitlab/data/clusters.py
      - src/logitlab/data/dataset.py
      - src/logitlab/data/expressions.py
      - src/logitlab/data/fingerprint.py
      - src/logitlab/data/levels.py
      - src/logitlab/data/loaders.py
      - src/logitlab/data/names.py
      - src/logitlab/data/rows.py
      - src/logitlab/data/sampling.py
      - src/logitlab/data/schema.py
      - src/logitlab/data/split_file.py
      - src/logitlab/data/splitting.py
      - src/logitlab/data/strips.py
      - src/logitlab/data/table_file.py
      - src/logitlab/features/__init__.py
      - src/logitlab/features/encoder.py
      - src/logitlab/features/learning.py
      - src/logitlab/features/plain_terms.py
      - src/logitlab/features/splines.py
      - src/logitlab/features/statistics.py
      - src/logitlab/features/usual_range.py
      - src/logitlab/logistic
      - src/logitlab/models
      - src/logitlab/parallel
      - src/logitlab/project
      - src/logitlab/solvers
      - src/logitlab/storage
      - src/logitlab/training/__init__.py
      - src/logitlab/training/effect_profiles.py
      - src/logitlab/training/inference.py
      - src/logitlab/training/likelihood_tests.py
      - src/logitlab/training/logistic_fit.py
      - src/logitlab/training/penalty_selection.py
      - src/logitlab/training/preparation.py
      - src/logitlab/training/sandwich.py
      - src/logitlab/training/trainer.py
      - src/logitlab/training/tuning.py
      - src/logitlab/training/uncertainty.py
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
      - src/logitlab/additive
      - src/logitlab/base
      - src/logitlab/crosscheck
      - src/logitlab/data/__init__.py
      - src/logitlab/data/arrow.py
      - src/logitlab/data/clusters.py
      - src/logitlab/data/dataset.py
      - src/logitlab/data/expressions.py
      - src/logitlab/data/fingerprint.py
      - src/logitlab/data/levels.py
      - src/logitlab/data/loaders.py
      - src/logitlab/data/names.py
      - src/logitlab/data/rows.py
      - src/logitlab/data/sampling.py
      - src/logitlab/data/schema.py
      - src/logitlab/data/split_file.py
      - src/logitlab/data/splitting.py
      - src/logitlab/data/strips.py
      - src/logitlab/data/table_file.py
      - src/logitlab/features/__init__.py
      - src/logitlab/features/encoder.py
      - src/logitlab/features/learning.py
      - src/logitlab/features/plain_terms.py
      - src/logitlab/features/splines.py
      - src/logitlab/features/statistics.py
      - src/logitlab/features/usual_range.py
      - src/logitlab/logistic
      - src/logitlab/models
      - src/logitlab/parallel
      - src/logitlab/project
      - src/logitlab/solvers
      - src/logitlab/storage
      - src/logitlab/training
    outs:
      - models/sklearn.json: {cache: false}

  polyfit:
    desc: Fit a least-squares polynomial, and a straight line beside it
    cmd: python src/polyfit.py
    params: [polyfit]
    deps:
      - ${polyfit.path}
      - requirements.txt
      - src/check_environment.py
      - src/polyfit.py
      - src/logitlab/__init__.py
      - src/logitlab/base
      - src/logitlab/data/__init__.py
      - src/logitlab/data/arrow.py
      - src/logitlab/data/clusters.py
      - src/logitlab/data/expressions.py
      - src/logitlab/data/levels.py
      - src/logitlab/data/names.py
      - src/logitlab/data/rows.py
      - src/logitlab/data/schema.py
      - src/logitlab/data/strips.py
      - src/logitlab/data/table_file.py
      - src/logitlab/ingest/__init__.py
      - src/logitlab/ingest/columns
      - src/logitlab/ingest/formats
      - src/logitlab/ingest/notes.py
      - src/logitlab/ingest/reading.py
      - src/logitlab/ingest/values
      - src/logitlab/parallel/__init__.py
      - src/logitlab/parallel/blocks.py
      - src/logitlab/parallel/resources.py
      - src/logitlab/polynomial
      - src/logitlab/project/__init__.py
      - src/logitlab/project/params.py
      - src/logitlab/project/paths.py
      - src/logitlab/project/pin.py
      - src/logitlab/project/stage_outputs.py
      - src/logitlab/storage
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
      - src/logitlab/additive
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/evaluation
      - src/logitlab/examples
      - src/logitlab/features/__init__.py
      - src/logitlab/features/encoder.py
      - src/logitlab/features/learning.py
      - src/logitlab/features/plain_terms.py
      - src/logitlab/features/splines.py
      - src/logitlab/features/statistics.py
      - src/logitlab/features/usual_range.py
      - src/logitlab/ingest/__init__.py
      - src/logitlab/ingest/building.py
      - src/logitlab/ingest/columns
      - src/logitlab/ingest/count_tables.py
      - src/logitlab/ingest/formats
      - src/logitlab/ingest/notes.py
      - src/logitlab/ingest/passes.py
      - src/logitlab/ingest/values
      - src/logitlab/logistic
      - src/logitlab/models
      - src/logitlab/monitoring/__init__.py
      - src/logitlab/monitoring/segment_columns.py
      - src/logitlab/parallel
      - src/logitlab/polynomial
      - src/logitlab/project
      - src/logitlab/solvers
      - src/logitlab/storage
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
      - src/logitlab/additive
      - src/logitlab/base
      - src/logitlab/data
      - src/logitlab/evaluation
      - src/logitlab/features/__init__.py
      - src/logitlab/features/encoder.py
      - src/logitlab/features/plain_terms.py
      - src/logitlab/features/splines.py
      - src/logitlab/logistic
      - src/logitlab/models
      - src/logitlab/parallel
      - src/logitlab/polynomial
      - src/logitlab/project
      - src/logitlab/reporting
      - src/logitlab/storage
    outs:
      - reports/figures
      - reports/report.html

# The templates are in .dvc/plots.
plots:
  - reports/loss.csv:
      title: Training loss
      template: loss
      x: iteration
      y: loss
  - reports/confusion.csv:
      title: Confusion matrices
      template: counts
      x: predicted
      y: actual
  - reports/roc.csv:
      title: ROC curve
      template: curves
      x: false_positive_rate
      y: true_positive_rate
      x_label: false positive rate
      y_label: true positive rate
  - reports/precision_recall.csv:
      title: Precision against recall
      template: curves
      x: recall
      y: precision
  - reports/calibration.csv:
      title: Calibration
      template: curves
      x: predicted
      y: observed
      x_label: predicted probability
      y_label: observed share
