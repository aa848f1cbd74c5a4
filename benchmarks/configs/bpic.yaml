# Building permits in five Dutch municipalities (van Dongen 2015; 4TU General Terms of Use). From a
# case's first twenty activities and their timing: will its fee be above 500?
data:
  train: bpic2015/*.xes.gz
  test-clients: BPIC15_5
  label: case:SUMleges > 500
  prefix: 20
  features: [concept:name, time:timestamp, case:parts]
strategy: fedavg
model: mlp
rounds: 30
deliver: last
calibrate: false
training: {learning-rate: 0.001}
