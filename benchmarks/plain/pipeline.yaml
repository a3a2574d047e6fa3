stages:
  generate:
    cmd: python stages.py generate
    deps: [stages.py, table.csv]
    outs: [table.parquet, data.txt]
  split:
    cmd: python stages.py split
    deps: [stages.py, table.parquet]
    outs: [train.parquet, test.parquet]
  train_gd:
    cmd: python stages.py train_gd
    deps: [stages.py, train.parquet]
    outs: [gd.pkl]
  train_sklearn:
    cmd: python stages.py train_sklearn
    deps: [stages.py, train.parquet]
    outs: [sklearn.pkl]
  polyfit:
    cmd: python stages.py polyfit
    deps: [stages.py, data.txt]
    outs: [polyfit.pkl]
  evaluate:
    cmd: python stages.py evaluate
    deps: [stages.py, test.parquet, gd.pkl, sklearn.pkl]
    outs: [scores.parquet]
    metrics:
      - metrics.json: {cache: false}
  plot:
    cmd: python stages.py plot
    deps: [stages.py, test.parquet, scores.parquet, gd.pkl, polyfit.pkl, data.txt]
    outs: [figures]
