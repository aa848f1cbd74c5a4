format-version: 3
data:
  header: null
  columns: []
  rename: {}
  missing: {}
  decimal: null
  date-order: null
  encoding: null
  sheet: null
  skip-rows: []
  time-zone: null
  pivot-year: null
  fill-down: []
  recode: {}
  factors: {}
  offsets: {}
  dataset: null
  train:
  - rows.csv
  test: []
  label: outcome
  task: classification
  classes: []
  positive: null
  match-case: false
  client: null
  partition:
    clients: 3
    method: iid
    alpha: 0.5
  test-clients: []
  skip-clients: []
  sites: {}
  allow-shift: []
  group: []
  time: []
  split: auto
  validation-share: 0.1
  test-share: 0.2
  features: []
  ignore: []
  types: {}
  scaling: robust
  min-count: 2
  text:
    buckets: 4096
    model: null
    revision: null
  image:
    size: 32
    model: null
    revision: null
  summaries: basic
  recording: []
  window:
    length: null
    step: null
    horizon: 0
    max-gap: null
    interval: null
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
  penalty: null
  options: {}
strategy: fedavg
rounds: 3
patience: null
deliver: best
calibrate: true
seed: 0
threshold: null
device: cpu
training:
  epochs: null
  steps: null
  batch-size: null
  optimizer: null
  learning-rate: 0.003
  weight-decay: null
  exact-start: null
  class-weights: balanced
federation:
  participation: 1.0
  connect-timeout: 300.0
  round-timeout: 3600.0
  clients: []
  quorum: 0.0
  max-rows: 1000000000
aggregation:
  method: mean
  trim: 0.2
  clip-norm: null
  momentum: null
  smoothing: null
evaluation:
  folds: 3
  local-models: true
track:
  dissimilarity: false
  test: false
personal:
  rounds: 8
  epochs: null
  learning-rate: null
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
lgfl:
  base: fedgen
  method: finetune
  alpha: 0.5
  beta: 0.5
  blends:
  - 0.0
  - 0.25
  - 0.5
  - 0.75
  floor: 0.0
  patience: 3
  enough: null
  election: least-similar
  reviewers: null
  max-load: 1.2
  min-rows: 10
finetune:
  base: fedgen
  layers: all
ditto:
  base: fedgen
  lambda: 0.1
strategy-options: {}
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
