# Six activities, from a smartphone's signals (Anguita, Ghio, Oneto, Parra and Reyes-Ortiz 2013). Of
# 30 people, 21 train and the official nine are unseen. Both shortcuts are injected.
# Licence: CC BY 4.0, but its README forbids commercial use.
# Unlike the FedGen paper: the MLP reads 33 summaries of each channel, where it names no encoding.
# It counts two shortcuts and describes one, so the second is our own, drawn independently.
# docs/paper.md has the differences that all the presets share, and how the settings were chosen.
data:
  train: public://uci_har/train.parquet
  test: public://uci_har/test.parquet
  client: subject
  summaries: rich
  test-share: 0
  min-count: 1
  scaling: standard
  split: random
  inject:
    - {name: injected-phone-model, train: [0.8, 0.9]}
    - {name: injected-phone-case, train: [0.8, 0.8, 0.9, 0.9]}
privacy: {policy: {min-cell: 1, min-rows: 1}}  # the data is public
model: mlp
rounds: 20
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
training: {steps: 20, learning-rate: 0.001}
fedgen: {alpha: 0.7}
fedprox: {mu: 0.01}
fediir: {gamma: 0.001}
fedsr: {l2: 0.001}
fedgma: {agreement: 0.8}
vrex: {penalty: 1}
afl: {step: 0.1}
