# The sentiment of phrases from film reviews (Socher, Perelygin, Wu, Chuang, Manning, Ng and Potts
# 2013). The punctuation mark is injected, as in the FedGen paper.
# Licence: none stated.
# Unlike the paper: texts are MiniLM's vectors, where it names no encoder. A quarter of the labels
# are flipped, which it does not mention but its figures imply.
# docs/paper.md has the differences that all the presets share, and how the settings were chosen.
data:
  train: public://sst2/train.parquet
  test: public://sst2/validation.parquet
  features: sentence
  types: {sentence: text}
  text: {model: sentence-transformers/all-MiniLM-L6-v2}
  partition: {clients: 100}
  test-share: 0
  min-count: 1
  label-noise: 0.25
  scaling: standard
  split: random
  inject: [{name: injected-punctuation}]
privacy: {policy: {min-cell: 1, min-rows: 1}}  # the data is public
model: mlp
rounds: 5
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
training: {steps: 20}
fedgen: {alpha: 0.8}
fedprox: {mu: 1}
fediir: {gamma: 100}
fedsr: {l2: 0.001}
fedgma: {agreement: 0.2}
vrex: {penalty: 100}
afl: {step: 10}
