# For online_dpo.c, on the task of raft.yaml.
algorithm: custom
output: runs/online_dpo
steps: 60
batch_size: 96
custom: {reference: true, args: {beta: 0.1}}

data:
  train: configs/data/tiny_prompts.jsonl
  eval: configs/data/tiny_prompts_held_out.jsonl
  max_length: 32

policy: {model: configs/tiny_model, init: random, lr: 3.0e-3}
generator: {max_new_tokens: 8}
reward: {rule: regex, pattern: '^( \w+){0,3} good$'}
rl: {samples_per_prompt: 2}
