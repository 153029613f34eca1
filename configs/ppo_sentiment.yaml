# distilgpt2 learns to continue the opening of a film review in a positive way.
# The openings in configs/data are model-written.
algorithm: ppo
output: runs/ppo_sentiment
steps: 70
batch_size: 32

data:
  train: configs/data/review_openings.jsonl
  eval: configs/data/review_openings_held_out.jsonl

policy:
  model: distilbert/distilgpt2
  lr: 5.0e-5
  schedule: {name: linear, warmup: 3, min_ratio: 0.2}
critic:
  lr: 1.5e-4 # Its head starts at zero, and the policy learns little until it has caught up.
  schedule: {name: linear, warmup: 3, min_ratio: 0.2}
generator: {max_new_tokens: 16, min_new_tokens: 16}

reward:
  model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  label: POSITIVE

rl: {kl_coef: 0.14}
