# PPO on the models that sft.yaml and reward_model.yaml leave; examples/pipeline.sh runs all three.
algorithm: ppo
output: runs/ppo
steps: 8
batch_size: 8

data: {train: configs/data/courtesy.jsonl, split: "90,10,0"}

policy: {model: runs/sft/model, lr: 1.0e-5}
critic: {model: runs/reward_model/model, lr: 1.0e-5}
reward: {model: runs/reward_model/model}
generator: {max_new_tokens: 24}

rl: {kl_coef: 0.05, missing_eos_penalty: 1}
