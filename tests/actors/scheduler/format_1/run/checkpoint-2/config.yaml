algorithm: ppo
output: "run"
resume: "auto"
steps: 2
epochs: null
batch_size: 2
seed: 0
device: cpu
precision: fp32
threads: 1
data:
  train: "prompts.jsonl"
  split: null
  eval: "prompts.jsonl"
  lm: null
  shuffle: true
  format: auto
  header: true
  delimiter: null
  quotes: auto
  sample_by: line
  fields:
    prompt: null
    label: null
    chosen: null
    rejected: null
    messages: null
    text: null
    score: null
  prompt_template: null
  chat: auto
  max_length: 1024
  max_prompt_length: 0
  overlong: drop
  on_invalid: error
  system: null
  chat_template: null
  template_args: null
rl:
  samples_per_prompt: 1
  passes: 1
  minibatch_size: all
  kl_coef: 0.05
  kl_in: reward
  kl_estimator: auto
  kl_target: 0.01
  kl_horizon: 8
  kl_stop: 0
  gamma: 1
  lambda: 0.95
  ratio: token
  clip: 0.2
  clip_high: 0.2
  dual_clip: 0
  loss_average: token
  value_clip: 0.2
  score_clip: 0
  whiten: true
  drop_truncated: false
  missing_eos_penalty: 0
  overlong_buffer: 0
  entropy_coef: 0
  critic_warmup: 0
  recompute_logprobs: true
  max_staleness: 1
policy:
  model: "base"
  revision: null
  init: random
  lora:
    adapter: null
    rank: 0
    alpha: 0
    rslora: false
    targets: null
    lr: 0
  ema: 0.5
  lr: 0.01
  optimizer:
    name: adamw
    betas: [0.9, 0.95]
    eps: 1.0e-08
    weight_decay: 0
  schedule:
    name: constant
    warmup: 0
  grad_clip: 1
  recompute: false
  micro_batch_tokens: 16
reference:
  model: "base"
  revision: null
  init: random
  lora:
    adapter: null
  micro_batch_tokens: 32
  replicas: 1
critic:
  model: "base"
  revision: null
  init: random
  lora:
    adapter: null
    rank: 1
    alpha: 0
    rslora: false
    targets: null
    lr: 0.0001
  lr: 1.0e-05
  save: false
  optimizer:
    name: adamw
    betas: [0.9, 0.95]
    eps: 1.0e-08
    weight_decay: 0
  schedule:
    name: constant
    warmup: 0
  grad_clip: 1
  recompute: false
  micro_batch_tokens: 16
generator:
  max_new_tokens: 4
  min_new_tokens: 0
  temperature: 1
  top_k: 0
  top_p: 1
  stop: []
  stop_token_ids: []
  max_sequences: 4
  cache_tokens: auto
  micro_batch_tokens: 16
  replicas: 1
reward:
  model: null
  rule: length
  url: null
  command: null
  python: null
  name: null
  weight: 1
  label: null
  pattern: null
  sources: null
  replicas: 1
eval:
  every: 0
  at_start: true
  max_rows: 256
  generator:
    max_new_tokens: 4
    min_new_tokens: 0
    temperature: 1
    top_k: 0
    top_p: 1
    stop: []
    stop_token_ids: []
logging:
  samples: 4
  tensorboard: false
  trace: false
  wandb:
    project: null
    entity: null
    name: null
    id: null
    group: null
    job_type: null
    notes: null
    tags: null
    mode: null
    resume: null
    interval: 15
    finish_timeout: 30
cluster:
  heartbeat_timeout: 30
  stall_timeout: 300
  max_restarts: 10
  listen: null
  key_file: null
checkpoint:
  best:
    metric: "eval/reward"
    mode: auto
  keep: 3
  every: 0
  minutes: 15
