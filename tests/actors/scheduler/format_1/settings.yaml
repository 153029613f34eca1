# run/checkpoint-2 was written from this, in checkpoint format 1. It is never written again.
algorithm: ppo
output: run
steps: 2
batch_size: 2
device: cpu
threads: 1
data: {train: prompts.jsonl, eval: prompts.jsonl}
policy: {model: base, init: random, lr: 0.01, ema: 0.5}
critic: {lora: {rank: 1}}
generator: {max_new_tokens: 4}
reward: {rule: length}
rl: {max_staleness: 1, kl_target: 0.01, kl_horizon: 8}
checkpoint: {best: {metric: eval/reward}}
