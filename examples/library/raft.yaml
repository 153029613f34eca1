# For raft.c. A random two-layer model learns to answer in at most four words, the last of them
# "good". It takes seconds and downloads nothing.
algorithm: custom
output: runs/raft
steps: 40
batch_size: 16

data:
  train: configs/data/tiny_prompts.jsonl
  eval: configs/data/tiny_prompts_held_out.jsonl
  max_length: 32

policy: {model: configs/tiny_model, init: random, lr: 3.0e-3}
generator: {max_new_tokens: 8}
reward: {rule: regex, pattern: '^( \w+){0,3} good$'}
rl: {samples_per_prompt: 16}
