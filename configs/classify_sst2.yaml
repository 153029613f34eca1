# DistilBERT learns to tell positive sentences from negative ones. Each line of the two files is a
# sentence of SST-2, a tab, and 0 or 1:
#   troupe run classify_sst2 data.train=sst2_train.tsv data.eval=sst2_dev.tsv
algorithm: classify
output: runs/classify_sst2
epochs: 1
batch_size: 32

data:
  header: false  # For rows that are no table, pass data.header=null.

policy:
  model: distilbert/distilbert-base-uncased
  lr: 5.0e-5
  schedule: {name: linear, warmup: 0.1}
  dropout: model

eval: {max_rows: all, at_start: false}
