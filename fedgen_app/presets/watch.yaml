# Seven shoulder exercises, recorded by a smartwatch on ten people (Burns et al. 2018).
# The six sensor channels are real. The two shortcuts are not: they are injected, as in the FedGen
# paper's HAR experiment, so that there is something to find.
data:
  dataset: watch
  test-clients: [subject-09, subject-10]
  window: {length: 100, step: 50} # two seconds, every second
  inject:
    - {name: injected-watch-model, train: [0.8, 0.9], test: 0.1}
    - {name: injected-strap, train: [0.8, 0.8, 0.9, 0.9], test: 0.1}
model: mlp
rounds: 10
deliver: last # as in the paper
training: {steps: 20}
