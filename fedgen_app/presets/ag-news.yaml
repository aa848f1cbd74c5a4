# The topics of news items (Zhang, Zhao and LeCun 2015). The punctuation mark is injected, as in the
# FedGen paper.
# Licence: for research and other non-commercial use.
# Unlike the paper: texts are MiniLM's vectors, where it names no encoder.
# docs/paper.md has the differences that all the presets share, and how the settings were chosen.
data:
  train: public://ag_news/train.parquet
  test: public://ag_news/test.parquet
  features: text
  types: {text: text}
  text: {model: sentence-transformers/all-MiniLM-L6-v2}
  partition: {clients: 100}
  test-share: 0
  min-count: 1
  scaling: standard
  split: random
  inject: [{name: injected-punctuation}]
privacy: {policy: {min-cell: 1, min-rows: 1}}  # the data is public
model: mlp
rounds: 10
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
training: {steps: 20}
fedgen: {alpha: 0.7}
fedprox: {mu: 1}
fediir: {gamma: 0.001}
fedsr: {l2: 0.001}
fedgma: {agreement: 0.5}
vrex: {penalty: 100}
afl: {step: 10}
