# A GPT-2 of six layers starts from random weights, on a few hundred short texts.
# For your own: troupe run pretrain data.train=corpus.txt data.max_length=1024 tokens=1e9
# The data may also be a Megatron prefix, a folder of them, or a file of `weight prefix` lines.
algorithm: pretrain
output: runs/pretrain
tokens: 4000
batch_size: 8

data:
  train: {path: configs/data/review_openings.jsonl, fields: {text: prompt}}
  split: "90,10,0"
  max_length: 32

pretrain:
  curriculum: {start_length: 16, steps: 4}
  reset_attention: true
  reset_positions: true

policy:
  model: distilbert/distilgpt2 # Only its config.json and tokenizer are read.
  init: random
  lr: 6.0e-4
  optimizer: {weight_decay: 0.1}
  schedule: {name: cosine, warmup: 0.1, min_ratio: 0.1}
