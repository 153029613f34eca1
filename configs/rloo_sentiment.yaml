# RLOO on the task of ppo_sentiment.yaml: distilgpt2 learns to write positive film reviews.
algorithm: rloo
output: runs/rloo_sentiment
steps: 40
batch_size: 8

data:
  train: configs/data/review_openings.jsonl
  eval: configs/data/review_openings_held_out.jsonl

policy:
  model: distilbert/distilgpt2
  lr: 5.0e-5
  schedule: {name: linear, warmup: 3, min_ratio: 0.2}
generator: {max_new_tokens: 16, min_new_tokens: 16}

reward:
  model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  label: POSITIVE

rl: {samples_per_prompt: 4, kl_coef: 0.14}
