# Beijing air at twelve stations (Song Chen 2017). From a day of readings: will PM2.5 be above 75 six
# hours later? It is not in the FedGen paper, and nothing is injected.
# Licence: CC BY 4.0.
data:
  train: public://beijing_air/*.csv.gz
  client: station
  test-clients: [Dingling, Nongzhanguan, Wanshouxigong]
  label: PM2.5 > 75
  time: [year, month, day, hour]
  window: {length: 24, step: 12, horizon: 6}
  ignore: wd
  types: {PM2.5: log, PM10: log, SO2: log, NO2: log, CO: log, O3: log}
model: mlp
rounds: 60
deliver: last
