# Llama-3.1-8B-Instruct learns grade-school arithmetic on a host with eight GPUs of 80 GB.
# All four actors are split over all eight and take turns; docs/large-models.md has the plan.
# No GPU has run this recipe. A checkpoint takes 186 GB, and the disk needs room for four.
algorithm: ppo
output: runs/ppo_llama8b
epochs: 4
batch_size: 512
device: cuda

data:
  train: {hub: openai/gsm8k, subset: main, split: train}
  eval: {hub: openai/gsm8k, subset: main, split: test}
  fields: {label: answer}
  prompt_template: "{question} Think step by step, and put the final number after ####."
  max_length: 1280

policy:
  model: meta-llama/Llama-3.1-8B-Instruct
  lr: 1.0e-6
  parallel: {data: 4, tensor: 2, zero: 2}
critic: {lr: 1.0e-5, parallel: {data: 4, tensor: 2, zero: 2}}
reference: {replicas: 4, parallel: {tensor: 2}}
generator: {max_new_tokens: 1024, replicas: 4, parallel: {tensor: 2}}
reward: {rule: number}
rl: {minibatch_size: 256, kl_coef: 0.001, lambda: 1}

eval: {every: 10, max_rows: 512, generator: {temperature: 0}}
