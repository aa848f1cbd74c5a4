format-version: 1
data:
  header: null
  columns: []
  rename: {}
  missing: {}
  decimal: null
  date-order: null
  encoding: null
  sheet: null
  dataset: null
  train:
  - rows.csv
  test: []
  label: outcome
  classes: []
  positive: null
  match-case: false
  client: null
  partition:
    clients: 2
    method: iid
    alpha: 0.5
  test-clients: []
  skip-clients: []
  sites: {}
  group: []
  time: []
  validation-share: 0.1
  test-share: 0.2
  features: []
  ignore: []
  types:
    cost: log
  min-count: 5
  text:
    buckets: 16
    model: null
  image:
    size: 32
    model: null
  recording: []
  window:
    length: null
    step: null
    horizon: 0
    max-gap: null
  case: []
  prefix: null
  inject: []
model:
  name: auto
  hidden:
  - 4
  windows: null
  options: {}
strategy: fedgen
rounds: 3
seed: 0
threshold: 0.4
device: cpu
training:
  epochs: null
  steps: 10
  batch-size: 32
  optimizer: adam
  learning-rate: 0.02
  class-weights: null
federation:
  participation: 1.0
  connect-timeout: 300.0
  round-timeout: 3600.0
fedgen:
  alpha: 0.8
  beta: 0.1
  delta: 0.9
  warm-up: 0.25
  mask-rate: 1.0
  normalise: true
  initial-mask: 1.0
  close-below: -3.0
  penalty: 1.0
  l1: 1.0e-05
  l1-scope: all
fedprox:
  mu: 0.01
fedavgm:
  server-learning-rate: 1.0
  server-momentum: 0.5
fedadam:
  eta: 0.1
  beta-1: 0.9
  beta-2: 0.99
  tau: 0.001
fedyogi:
  eta: 0.03
  beta-1: 0.9
  beta-2: 0.99
  tau: 0.001
fedtrimmedavg:
  beta: 0.2
strategy-options: {}
