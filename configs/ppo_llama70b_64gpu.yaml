# Llama-3.1-70B-Instruct learns grade-school arithmetic on eight Slurm nodes of eight 80 GB GPUs.
# Tensor groups fill a node, and pipelines cross nodes; docs/large-models.md has the plan.
# No GPU has run this recipe. A checkpoint takes 1.7 TB, and the disk needs room for four.
algorithm: ppo
output: runs/ppo_llama70b
epochs: 4
batch_size: 512
device: cuda
cluster: {launcher: slurm}

data:
  train: {hub: openai/gsm8k, subset: main, split: train}
  eval: {hub: openai/gsm8k, subset: main, split: test}
  fields: {label: answer}
  prompt_template: "{question} Think step by step, and put the final number after ####."
  max_length: 1280

policy:
  model: meta-llama/Llama-3.1-70B-Instruct
  lr: 1.0e-6
  parallel: {data: 2, tensor: 8, pipeline: 4, virtual_stages: 2, zero: 1}
critic: {lr: 1.0e-5, parallel: {data: 2, tensor: 8, pipeline: 4, virtual_stages: 2, zero: 1}}
reference: {replicas: 8, parallel: {tensor: 8}}
generator: {max_new_tokens: 1024, parallel: {tensor: 8}}
reward: {rule: number}
rl: {minibatch_size: 256, kl_coef: 0.001, lambda: 1}

eval: {every: 10, max_rows: 512, generator: {temperature: 0}}
