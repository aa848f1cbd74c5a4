# The gender that annotators gave to faces (Karkkainen and Joo 2021), from a frozen ResNet-18's
# vectors. Each of 20 clients has its own mix of race groups, and ends with a personal model.
# Licence: CC BY 4.0. The photographs are of real people, children included.
# It is a task of benchmarks/personal.py, which deals the faces anew for each seed. Here the clients
# are always those of seed 0, since `data.partition` can skew only by the label.
data:
  train: public://fairface-vectors/train.parquet
  label: gender
  client: site
  ignore: race # it only deals the rows out
  scaling: standard
  split: random
model: {name: mlp, hidden: [128]}
strategy: lgfl
rounds: 30
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
