# A hundred kinds of object in small photographs (Krizhevsky 2009), as a frozen ResNet-18's vectors.
# Each client has its own mix of them, and ends with a personal model. Nothing is injected.
# Licence: none stated, but a citation is requested.
# It is a task of benchmarks/personal.py.
data:
  train: public://cifar100-vectors/train.parquet
  label: fine_label
  task: classification
  partition: {clients: 20, method: dirichlet, alpha: 0.3}
  scaling: standard
  split: random
model: {name: mlp, hidden: [128]}
strategy: lgfl
rounds: 30
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
