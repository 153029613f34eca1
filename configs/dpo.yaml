# A model learns to prefer courteous answers to curt ones. The rows are model-written.
# For one epoch of your own pairs: troupe run dpo data.train=pairs.jsonl steps=null
algorithm: dpo
output: runs/dpo
steps: 12
batch_size: 8

data:
  train: configs/data/courtesy.jsonl
  split: "90,10,0"
  chat: true # The base model has no chat template, so it gets the plain one and is saved with it.

policy:
  model: HuggingFaceTB/SmolLM2-135M
  lr: 1.0e-5
  schedule: {name: cosine, warmup: 0.1}

dpo: {beta: 0.1}
