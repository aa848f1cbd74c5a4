# From an hour of readings: is drinking water contaminated now? GECCO 2018 (Moritz, Rehbach,
# Chandrasekaran, Rebolledo and Bartz-Beielstein). The humidity is injected.
# Licence: CC BY 4.0.
# Unlike the FedGen paper: this is a stand-in, as its data cannot be identified. There is one
# waterworks, so the clients are made up, and the unseen site is the last quarter of the time. Normal
# minutes are thinned to as many as the events, which leaves about 3,300 rows where it has 132,227.
# docs/paper.md has the differences that all the presets share, and how the settings were chosen.
data:
  train: [public://water/early.parquet, public://water/middle.parquet]
  test: public://water/late.parquet
  label: EVENT
  partition: {clients: 120}
  test-share: 0
  min-count: 1
  scaling: standard
  split: random
  inject: [{name: injected-humidity}]
privacy: {policy: {min-cell: 1, min-rows: 1}}  # the data is public
model: mlp
rounds: 5
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
training: {steps: 20, learning-rate: 0.001}
fedgen: {alpha: 0.8}
fedprox: {mu: 0.01}
fediir: {gamma: 0.001}
fedsr: {l2: 0.1}
fedgma: {agreement: 0.2}
vrex: {penalty: 100}
afl: {step: 1}
