# DPO on your own pairs: troupe run configs/dpo.yaml data.train=pairs.jsonl
# Each row is {"prompt": "...", "chosen": "...", "rejected": "..."}.
algorithm: dpo
output: runs/dpo
epochs: 1
batch_size: 8

policy:
  model: HuggingFaceTB/SmolLM2-135M
  lr: 5.0e-6
  schedule: {name: cosine, warmup: 0.1}

dpo: {beta: 0.1}
