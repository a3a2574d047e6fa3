# An empty value is null. `logitlab manual params` says more about each key.
data:
  path: data/examples/synthetic.yaml  # or iris.yaml, breast_cancer.yaml, body.yaml, or your table
  target: label  # the column to predict
  positive:  # positive class of two; null: 1, true or yes, otherwise the rarer class
  features:  # columns to learn from; null: every usable column
  drop: []  # columns to leave out
  categorical: []  # columns to read as levels, such as numbers that are really codes
  numeric: []  # columns to read as numbers, whatever they look like
  special: []  # numbers that are codes, such as [-7, -8]; or column -> numbers
  reference: {}  # column -> reference level; the target's entry is the reference class
  weight:  # column of row weights
  weight_kind:  # count or sampling; null: fractions are sampling weights, whole numbers must say
  trials:  # column of trials; the target then counts the successes
  derive: {}  # new columns, such as {per_month: "total / tenure"}
  read:
    sheet:  # sheet of a workbook; null: the first that has the target
    separator:  # such as ";"; null: from the file
    decimal:  # "." or ","; null: from the file
    header:  # line of the column names, or 0 for none; null: from the file
    encoding:  # such as cp1252; null: from the file
    date_order:  # dmy or mdy, for dates such as 01/02/2024; null: from the file
    first_year:  # two-digit years run from this year; null: 1940, if the column fits that
    percent: fraction  # 12% is 0.12; points: it is 12
    missing: []  # marks for a missing value, besides the usual ones; or column -> marks
generate:
  classification:
    n_samples: 100  # rows of the synthetic example
    n_features: 2  # its columns
    n_informative: 2  # columns that carry the classes
    n_redundant: 0  # columns that combine the informative ones
    n_classes: 2  # classes
    n_clusters_per_class: 1  # Gaussian clusters in each class
    weights:  # share of each class; null: equal shares
    class_sep: 1.0  # distance between the clusters
    flip_y: 0.01  # share of labels drawn at random
    random_state: 8  # seed
  body:
    n_samples: 200  # simulated people in data/data.txt
    seed: 0  # seed
split:
  method: stratified  # or shuffle, group, time
  test_size: 0.3  # share of rows held out; 0 trains and scores on all rows
  seed: 0  # seed
  group:  # for method group: the id whose rows stay together, or a list of columns that they share
  time:  # for method time: the column whose latest rows are held out, or (row) for file order
  folds:  # hold out every row once, in this many folds, in place of test_size
model:
  l2: 1.0  # ridge penalty, scikit-learn's 1/C; auto: chosen on the training rows
  l1: 0.0  # lasso penalty; auto: by cross-validation
  firth: false  # Firth's estimate, in place of l2 and l1
  standardize: true  # penalise numeric columns at unit variance
  class_weight:  # balanced: every class weighs the same
  degree: 1  # above 1: powers and interactions of the numeric columns
  splines: []  # columns whose effect may bend; auto: chosen on the training rows
  interactions: []  # pairs, such as [[age, sex]]; auto: up to 10 are chosen; a number: so many
  monotone: {}  # column -> up or down: the way that the positive class's risk must go
  min_level_rows: 5  # rarer levels are pooled
  refit: false  # ship a model fitted on all rows; the metrics stay held-out
train_gd:
  solver: auto  # preconditioned, gd, sgd, momentum, adam; auto: gd if a learning rate is set
  learning_rate:  # step on the summed gradient; null: a safe one from the data
  max_iter: 10000  # most passes over the rows
  tol:  # null: objective gap 1e-8 for preconditioned, relative step 1e-6 for the others
  batch_size: 32  # rows in a step of sgd, momentum and adam
  init: zeros  # or normal, or a list of numbers with the intercept first
  seed: 0  # seed of the start, the batches and the samples
train_sklearn:
  model: logistic  # or gda, naive_bayes
  solver: auto  # or lbfgs, newton-cholesky, newton-cg, liblinear, sag, saga
  C:  # inverse ridge penalty; null: the objective of `model`
  max_rows: 250000  # the most rows to fit, as a seeded sample; null: all rows, with no cap
polyfit:
  path: data/data.txt  # the table that holds the curve
  x: height  # its input column; null: no curve
  y: weight  # its output column
  degree: 3  # 0 to 30; auto: by cross-validation
  read: {}  # how to read the table; takes the keys of data.read
evaluate:
  threshold: 0.5  # probability from which a row is positive; or f1, youden, cost
  costs:  # of errors, such as {false_negative: 5, false_positive: 1}
  by: []  # columns by whose levels the metrics are also given
  points:  # a score scale, such as {score: 600, odds: 50, double: 20}
plot:
  concepts: true  # make the report a lesson, with the teaching figures
