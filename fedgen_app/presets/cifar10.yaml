# Ten kinds of object in small photographs (Krizhevsky 2009). Each client has its own mix of them,
# and ends with a personal model that others have reviewed. Nothing is injected.
# Licence: none stated, but a citation is requested.
# It is a task of benchmarks/personal.py.
data:
  train: public://cifar10-cut/train.parquet
  partition: {clients: 20, method: dirichlet, alpha: 0.3}
strategy: lgfl
rounds: 30
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
