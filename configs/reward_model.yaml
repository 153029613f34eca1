# A model learns to score courteous answers above curt ones. The rows are model-written.
# For one epoch of your own pairs: troupe run reward_model data.train=pairs.jsonl steps=null
algorithm: reward_model
output: runs/reward_model
steps: 12
batch_size: 8

data:
  train: configs/data/courtesy.jsonl
  split: "90,10,0"
  chat: true # The base model has no chat template, so it gets the plain one and is saved with it.

policy:
  model: HuggingFaceTB/SmolLM2-135M
  lr: 5.0e-5
  schedule: {name: cosine, warmup: 0.1}

reward_model: {center_coef: 0.01}
