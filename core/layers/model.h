#pragma once

#include <span>
#include <stdexcept>

#include "core/layers/activation_checkpointing.h"
#include "core/layers/layers.h"
#include "core/layers/model_kind.h"

namespace ringtune {

// From the hidden state that stands for each row to its outputs, such as a score for each class.
using SequenceHead = std::function<Tensor(const Pass&, const Tensor&)>;

// A model family. Constructing one only declares its layers, so all but hidden_states work without weights.
class Model {
 public:
  struct Traits {
    std::string family;  // how transformers' class names begin
    ModelKind kind = ModelKind::kDecoder;
    int64_t vocabulary;
    int64_t max_positions;
    double weight_deviation;         // in a fresh model
    int32_t decoder_start = 0;       // the token that an encoder-decoder's decoder reads first
    std::string head_matrix;         // the name of the sequence head's weight that has a row for each output
    int64_t default_labels = 2;      // when config.json names none
    std::string head_infix;          // between the family and "ForSequenceClassification"
    bool has_sequence_class = true;  // whether transformers has the model with a sequence head
    bool is_wrapped = false;         // in a model that also takes images or sound
    bool overflows_float16 = false;
    bool is_recurrent = false;  // some block carries a state from token to token
    float logit_cap = 0;        // above 0, a logit z becomes logit_cap * tanh(z / logit_cap)
    // Above 0, a longer sequence takes LongRoPE's other frequencies, which change all of its keys.
    int64_t short_positions = 0;
    std::optional<double> router_aux_loss_coef;  // config.json's, in a mixture of experts
    std::vector<std::string> more_head_modules;  // besides that of head_matrix
    std::string pooler;                          // a part of the sequence head that pretraining may have left
    std::optional<int32_t> pooled_token;  // the head reads the last of these, and not a row's last token
    bool rotates_last_token = false;      // a classifier's decoder starts from the row's last token
    bool takes_token_types = false;

    bool is_encoder_decoder() const { return kind == ModelKind::kEncoderDecoder; }
    // transformers' class for a task whose classes end in `suffix`.
    std::string class_name(std::string_view suffix) const {
      if (suffix != "ForCausalLM") return family + head_infix + std::string(suffix);
      return family + std::string(is_wrapped ? "ForConditionalGeneration" : suffix);
    }
    std::vector<std::string> head_modules() const {
      std::vector<std::string> modules = more_head_modules;
      modules.push_back(head_matrix.substr(0, head_matrix.find('.')));
      return modules;
    }
  };

  explicit Model(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Traits& traits() const { return traits_; }
  Layers& layers() { return layers_; }
  // The costs depend on which weights are trained, so attach the adapter first.
  virtual std::vector<BlockCost> block_costs() const = 0;

  // Makes it the text part of a larger model. That may have another `family`, which then has no class with a
  // sequence head. Call it before a head is added.
  void wrap(const std::string& family) {
    if (!family.empty()) traits_.family = family;
    traits_.has_sequence_class = traits_.has_sequence_class && family.empty();
    traits_.is_wrapped = true;
    traits_.head_infix.clear();
    layers_.wrap();
  }

  // A task adds one of the two heads, once, and then uses it.
  void add_lm_head() { lm_head_ = &declare_lm_head(); }
  void add_sequence_head(int64_t outputs) { sequence_head_ = declare_sequence_head(outputs); }
  const LmHead& lm_head() const { return *lm_head_; }
  const SequenceHead& sequence_head() const { return sequence_head_; }

  // An encoder-decoder takes two streams of sequences, and other models one. Returns a state for each token
  // of the last stream.
  virtual Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                               const ActivationCheckpointing& checkpointing) const = 0;

 protected:
  virtual const LmHead& declare_lm_head() { throw std::logic_error("an encoder generates no text"); }
  virtual SequenceHead declare_sequence_head(int64_t outputs) = 0;

 private:
  Traits traits_;
  Layers layers_;
  const LmHead* lm_head_ = nullptr;
  SequenceHead sequence_head_;
};

template <class Blocks>
std::vector<BlockCost> costs_of(const Blocks& blocks) {
  std::vector<BlockCost> costs(blocks.size());
  std::ranges::transform(blocks, costs.begin(), [](const auto& block) { return block.cost(); });
  return costs;
}

}  // namespace ringtune
