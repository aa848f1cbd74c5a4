format-version: 1
data:
  dataset: watch
  test-clients:
  - subject-08
  skip-clients:
  - subject-04
  - subject-05
  - subject-06
  - subject-07
  - subject-09
  - subject-10
  window:
    length: 100
    step: 150
  inject:
  - name: injected-watch-model
    train:
    - 0.8
    - 0.9
    test: 0.1
  - name: injected-strap
    train:
    - 0.8
    - 0.8
    - 0.9
    - 0.9
    test: 0.1
model:
  name: mlp
  hidden:
  - 6
  windows: null
  options: {}
strategy: fedgen
rounds: 4
seed: 0
device: cpu
training:
  epochs: null
  steps: 20
  batch-size: 32
  optimizer: adam
  learning-rate: 0.02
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
