# Building permits in five Dutch municipalities (van Dongen 2015). From twenty events of a case: is
# its fee above 500? The area is injected, and drawn for each stretch of events.
# Licence: 4TU General Terms of Use.
# Unlike the FedGen paper: this is a stand-in for BPIC 2018. The label is the fee, and not a process
# variant. The fifth municipality is unseen, and the others' cases are dealt to the clients evenly.
# docs/paper.md has the differences that all the presets share, and how the settings were chosen.
data:
  train: public://bpic2015/BPIC15_[1-4].xes.gz
  test: public://bpic2015/BPIC15_5.xes.gz
  label: case:SUMleges > 500
  case: [] # a case gives several examples, as in the paper, or the audit would have too few
  recording: case:concept:name
  window: {length: 20, step: 4, max-gap: 1.0e+12} # no pause ends a case
  features: [concept:name, time:timestamp, case:parts]
  partition: {clients: 100}
  test-share: 0
  scaling: standard
  split: random
  inject: [{name: injected-area}]
model: mlp
rounds: 5
deliver: last
calibrate: false
evaluation: {folds: 0, local-models: false}
training: {steps: 20}
fedgen: {alpha: 0.7}
fedprox: {mu: 0.01}
fediir: {gamma: 100}
fedsr: {l2: 0.001}
fedgma: {agreement: 0.8}
vrex: {penalty: 100}
afl: {step: 10}
