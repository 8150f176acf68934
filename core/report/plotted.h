#pragma once

#include <array>

// The metrics that pages draw, by their names in metrics.jsonl.
namespace ringtune {

struct Plotted {
  const char* name;
  const char* title;
  bool starts_at_zero = false;
};

inline constexpr std::array kTrainingCurves{
    Plotted{"loss", "Loss"},
    Plotted{"rewards/accuracies", "Share of pairs in the right order", true},
    Plotted{"accuracy", "Share of pairs in the right order", true},
    Plotted{"rewards/margins", "Reward margin"},
    Plotted{"margin", "Reward margin"},
    Plotted{"rewards/chosen", "Reward of the chosen answers"},
    Plotted{"rewards/rejected", "Reward of the rejected answers"},
    Plotted{"kl", "KL estimate", true},
    Plotted{"learning_rate", "Learning rate", true},
    Plotted{"grad_norm", "Gradient norm", true},
    Plotted{"tokens_per_second", "Tokens/s", true},
    Plotted{"loss_scale", "Loss scale", true}};
inline constexpr std::array kEvaluationCurves{
    Plotted{"eval_loss", "Evaluation loss"},
    Plotted{"eval_perplexity", "Perplexity"},
    Plotted{"eval_accuracy", "Accuracy"},
    Plotted{"eval_rewards/accuracies", "Share of pairs in the right order"},
    Plotted{"eval_rewards/margins", "Reward margin"},
    Plotted{"eval_margin", "Reward margin"},
    Plotted{"eval_rewards/chosen", "Reward of the chosen answers"},
    Plotted{"eval_rewards/rejected", "Reward of the rejected answers"},
    Plotted{"eval_micro_f1", "Micro F1"},
    Plotted{"eval_macro_f1", "Macro F1"},
    Plotted{"eval_matthews_correlation", "Matthews correlation"},
    Plotted{"eval_pearson", "Pearson correlation"},
    Plotted{"eval_spearman", "Spearman correlation"},
    Plotted{"eval_rouge1", "ROUGE-1"},
    Plotted{"eval_rouge2", "ROUGE-2"},
    Plotted{"eval_rougeL", "ROUGE-L"},
    Plotted{"eval_rougeLsum", "ROUGE-Lsum"},
    Plotted{"eval_bleu", "BLEU"},
    Plotted{"eval_chrf", "chrF"}};

}  // namespace ringtune
