# Supervised tuning, and then DPO on its result:
#   ringtune train examples/demo.yaml
#   ringtune train examples/demo_dpo.yaml
# The pairs are model-written. Each rejected answer has the numbers of nodes and of GPUs the wrong way round.
task: dpo
adapter: build/demo
train_file: examples/demo_pairs.jsonl
eval_split: 0.25
output_dir: build/demo-dpo
overwrite_output_dir: true
global_batch_size: 6
num_train_epochs: 2
learning_rate: 1e-4
logging_steps: 1
