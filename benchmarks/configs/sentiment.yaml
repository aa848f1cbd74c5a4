# Sentences from reviews of products, films and restaurants (Kotzias, Denil, de Freitas and Smyth
# 2015; CC BY 4.0). Each website is a site.
data:
  train: sentiment_3domains/data.parquet
  client: domain
  label: score
  features: sentence
