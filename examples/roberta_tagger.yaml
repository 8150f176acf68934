# Several labels for each text. Pass --train_file with a text and its labels in each row.
model_name_or_path: FacebookAI/roberta-base
task: multi_label
output_dir: roberta-tagger
global_batch_size: 32
num_train_epochs: 5
learning_rate: 4e-4
warmup_ratio: 0.05
threshold: 0.3
eval_split: 0.1
metric_for_best_model: micro_f1
load_best_model_at_end: true
