# A translator. Pass --train_file with a source and a target in each row, or a translation column.
model_name_or_path: google/flan-t5-base
source_prefix: "translate English to German: "
source_lang: en
target_lang: de
output_dir: t5-translator
global_batch_size: 32
num_train_epochs: 3
learning_rate: 5e-4
label_smoothing_factor: 0.1
eval_split: 0.05
metric_for_best_model: chrf
load_best_model_at_end: true
