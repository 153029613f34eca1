# A base model learns to answer short questions and then stop. The rows are model-written, and SFT
# takes the chosen reply of each.
# For one epoch of your own: troupe run sft data.train=chats.jsonl steps=null
algorithm: sft
output: runs/sft
steps: 12
batch_size: 8

data:
  train: configs/data/courtesy.jsonl
  split: "90,10,0"
  chat: true # The base model has no chat template, so it gets the plain one and is saved with it.

policy:
  model: HuggingFaceTB/SmolLM2-135M
  lr: 1.0e-4
  schedule: {name: cosine, warmup: 0.1}

eval: {answers: true, generator: {temperature: 0, max_new_tokens: 24}}
