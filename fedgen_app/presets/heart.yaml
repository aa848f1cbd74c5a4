# Heart disease at four hospitals (Janosi, Steinbrunn, Pfisterer and Detrano 1989). It is not in the
# FedGen paper, and nothing is injected.
# Licence: CC BY 4.0.
data:
  train: public://heart_disease/processed.*.data
  columns:
    [age, sex, cp, trestbps, chol, fbs, restecg, thalach, exang, oldpeak, slope, ca, thal, num]
  label: num > 0
  types: {cp: category, restecg: category, slope: category, thal: category}
  missing: {chol: 0, trestbps: 0}
