# Qwen2.5-1.5B-Instruct learns grade-school arithmetic on a host with eight GPUs of 80 GB.
# Policy and critic take one each, two references share the scoring and four generators the sampling.
# A checkpoint takes 37 GB, and the disk needs room for four.
algorithm: ppo
output: runs/ppo_gsm8k
epochs: 4
batch_size: 256
device: cuda

data:
  train: {hub: openai/gsm8k, subset: main, split: train}
  eval: {hub: openai/gsm8k, subset: main, split: test}
  fields: {label: answer}
  prompt_template: "{question} Think step by step, and put the final number after ####."
  max_length: 1024

policy: {model: Qwen/Qwen2.5-1.5B-Instruct, lr: 1.0e-6, devices: ["0:0"]}
critic: {lr: 1.0e-5, devices: ["0:1"]}
reference: {replicas: 2, devices: ["0:2-3"]}
generator: {max_new_tokens: 512, replicas: 4, devices: ["0:4-7"]}
reward: {rule: number}
rl: {minibatch_size: 64, kl_coef: 0.001, lambda: 1}

eval: {every: 10, max_rows: all, generator: {temperature: 0}}
checkpoint: {best: {metric: eval/reward}}
