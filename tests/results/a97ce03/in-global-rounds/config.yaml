format-version: 2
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
  - ../rows.csv
  test: []
  label: outcome
  classes: []
  positive: null
  match-case: false
  client: site
  partition:
    clients: null
    method: iid
    alpha: 0.5
  test-clients:
  - u
  skip-clients: []
  sites: {}
  group: []
  time: []
  validation-share: 0.1
  test-share: 0.2
  features: []
  ignore: []
  types: {}
  min-count: 5
  text:
    buckets: 4096
    model: null
  image:
    size: 32
    model: null
  summaries: basic
  recording: []
  window:
    length: null
    step: null
    horizon: 0
    max-gap: null
  case: []
  prefix: null
  inject: []
  inject-layout: per-client
  label-noise: 0.0
model:
  name: auto
  hidden:
  - 4
  windows: null
  options: {}
strategy: lgfl
rounds: 4
seed: 0
threshold: f1
device: cpu
training:
  epochs: null
  steps: null
  batch-size: 8
  optimizer: adam
  learning-rate: 0.03
  class-weights: null
federation:
  participation: 0.7
  connect-timeout: 300.0
  round-timeout: 3600.0
  clients: []
  quorum: 0.0
  max-rows: 1000000000
aggregation:
  method: mean
  trim: 0.2
  clip-norm: null
track:
  dissimilarity: false
  test: false
personal:
  rounds: 3
  epochs: null
  learning-rate: 0.03
  metric: accuracy
fedgen:
  guard: true
  unverified: keep
  trust: []
  drop: []
  alpha: 0.8
  beta: 0.1
  delta: 0.9
  warm-up: 0.25
  mask-rate: 1.0
  normalise: true
  initial-mask: 1.0
  close-below: -3.0
  penalty: null
  l1: null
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
fediir:
  gamma: 0.001
  smoothing: 0.95
fedsr:
  l2: 0.01
  cmi: 0.0005
fedgma:
  agreement: 0.8
  server-learning-rate: 1.0
vrex:
  penalty: 1.0
afl:
  step: 0.1
lgfl:
  base: fedadam
  method: finetune
  alpha: 0.5
  beta: 0.5
  blends:
  - 0.0
  - 0.25
  - 0.5
  - 0.75
  floor: 0.0
  patience: null
  enough: null
  election: least-similar
  reviewers: 1
  max-load: 1.2
  min-rows: 5
finetune:
  base: fedgen
  layers: all
ditto:
  base: fedgen
  lambda: 0.1
strategy-options: {}
