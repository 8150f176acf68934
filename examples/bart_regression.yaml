# Predicts a number. Pass --train_file with a text, or a pair of texts, and a score in each row.
model_name_or_path: facebook/bart-large-mnli
task: regression
output_dir: bart-regression
global_batch_size: 32
num_train_epochs: 5
learning_rate: 4e-4
warmup_ratio: 0.05
eval_split: 0.1
metric_for_best_model: mse
load_best_model_at_end: true
early_stopping_patience: 2
