# Activities from a smartphone's raw signals (Anguita, Ghio, Oneto, Parra and Reyes-Ortiz 2013;
# CC BY 4.0, and its README forbids commercial use). Each cell is a list of 128 readings.
data:
  train: uci_har/train.parquet
  test: uci_har/test.parquet
  client: subject
  label: label
model: cnn
strategy: fedavg
rounds: 150
deliver: last
