# A random two-layer model learns to answer in at most four words, the last of them "good".
# It takes seconds and downloads nothing.
algorithm: ppo
output: runs/ppo_tiny
steps: 80
batch_size: 96

data:
  train: configs/data/tiny_prompts.jsonl
  eval: configs/data/tiny_prompts_held_out.jsonl

policy: {model: configs/tiny_model, init: random, lr: 3.0e-3}
critic: {lr: 3.0e-3}
generator: {max_new_tokens: 8}
reward: {rule: regex, pattern: '^( \w+){0,3} good$'}
rl: {kl_coef: 0.02}
