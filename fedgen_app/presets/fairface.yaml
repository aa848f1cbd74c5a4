# The gender that annotators gave to faces (Karkkainen and Joo 2021), from a frozen ResNet-18's
# vectors. Each of 20 clients has its own mix of race groups, and ends with a personal model.
# Licence: CC BY 4.0. The photographs are of real people, children included.
# It is the task of docs/personal-results.md. docs/presets.md says where the two differ.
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
