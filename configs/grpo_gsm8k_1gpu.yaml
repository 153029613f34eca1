# Qwen2.5-0.5B-Instruct learns grade-school arithmetic on one GPU of 40 GB or more.
# A checkpoint takes 6 GB, and the disk needs room for four.
algorithm: grpo
output: runs/grpo_gsm8k
epochs: 2
batch_size: 64
device: cuda

data:
  train: {hub: openai/gsm8k, subset: main, split: train}
  eval: {hub: openai/gsm8k, subset: main, split: test}
  fields: {label: answer}
  prompt_template: "{question} Think step by step, and put the final number after ####."
  max_length: 1024

policy: {model: Qwen/Qwen2.5-0.5B-Instruct, lr: 1.0e-6}
generator: {max_new_tokens: 512}
reward: {rule: number}
rl: {samples_per_prompt: 8, minibatch_size: 256, kl_coef: 0.001}

eval: {every: 20, max_rows: all, generator: {temperature: 0}}
checkpoint: {best: {metric: eval/reward}}
