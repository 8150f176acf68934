#include "core/infer/generator.h"

#include <numeric>

#include "core/generate/planned_tokens.h"
#include "core/generate/search.h"
#include "core/layers/kv_cache.h"
#include "core/support/activity.h"

namespace ringtune {
namespace {

using Slots = std::vector<int32_t>;

// A sequence that is still growing. Beams share the slots of what they have in common.
struct Branch {
  Slots slots;  // of its tokens so far, the last one's included
  TokenId last_token;
  int64_t state;  // where recurrent layers have left it
};

struct Answer {
  Example first_step;
  std::unique_ptr<Search> search;
  Slots source_slots;
  std::vector<Branch> branches;
};

Slots take_slots(int32_t& used, size_t count) {
  Slots slots(count);
  std::iota(slots.begin(), slots.end(), used);
  used += static_cast<int32_t>(count);
  return slots;
}

// Collects what a CacheAccess needs for one stream of one step.
class AccessBuilder {
 public:
  void store_in(std::span<const int32_t> slots) {
    new_slots_.insert(new_slots_.end(), slots.begin(), slots.end());
  }
  void attend_to(const Slots& slots) {
    lists_.insert(lists_.end(), slots.begin(), slots.end());
    offsets_.push_back(static_cast<int32_t>(lists_.size()));
  }

  void take_state(int64_t place) { old_states_.push_back(place); }
  void leave_state(int64_t place) { new_states_.push_back(place); }

  CacheAccess finish(KvCache& cache, KvCache& states, Device& device) const {
    CacheAccess access{.cache = &cache, .states = &states};
    if (!old_states_.empty()) access.old_states = device.upload<int64_t>(old_states_);
    if (!new_states_.empty()) access.new_states = device.upload<int64_t>(new_states_);
    if (!new_slots_.empty()) access.new_slots = device.upload<int32_t>(new_slots_).to(at::kLong);
    if (lists_.empty()) return access;
    access.lists = device.upload<int32_t>(lists_);
    access.list_offsets = device.upload<int32_t>(offsets_);
    return access;
  }

 private:
  Slots new_slots_;
  Slots lists_;
  Slots offsets_{0};
  std::vector<int64_t> old_states_;
  std::vector<int64_t> new_states_;
};

// The logits stay on the device.
std::vector<TokenChoice> choose_tokens(Device& device, const GenerationSettings& settings,
                                       const TokenRequest& request, const Tensor& logits) {
  const Tensor scores = device.empty(logits.sizes(), at::kFloat);
  const Tensor lists = request.lists.empty() ? Tensor() : device.upload<int32_t>(request.lists);
  const Tensor offsets = device.upload<int32_t>(request.offsets);
  const Tensor keys = request.keys.empty() ? Tensor() : device.upload<uint64_t>(request.keys);
  ChooseTokens op = choosing_by(settings);
  const int64_t count = logits.size(0) * op.count;
  const Tensor choices = device.empty({count, sizeof(TokenChoice)}, at::kByte);
  op.dtype = dtype_of(logits);
  op.logits = logits.const_data_ptr();
  op.scores = scores.data_ptr<float>();
  op.lists = static_cast<const int32_t*>(address_of(lists));
  op.offsets = offsets.const_data_ptr<int32_t>();
  op.keys = static_cast<const uint64_t*>(address_of(keys));
  op.choices = static_cast<TokenChoice*>(choices.data_ptr());
  op.logits_stride = logits.stride(0);
  op.rows = logits.size(0);
  device.run(op);
  const Tensor host = device.download(choices);
  const auto* first = static_cast<const TokenChoice*>(host.const_data_ptr());
  return {first, first + count};
}

std::optional<TokenId> decoder_start_of(const Model::Traits& model) {
  return model.is_encoder_decoder() ? std::optional(model.decoder_start) : std::nullopt;
}

// The rows that are generated for together.
class Round {
 public:
  Round(const Inference& inference, const GenerationSettings& settings, std::span<const Prompt> prompts,
        uint64_t seed)
      : inference_(inference),
        settings_(settings),
        start_(decoder_start_of(inference.model.traits())),
        answers_(prompts.size()),
        states_(std::ssize(prompts) * settings.num_beams) {
    int32_t source_slots = 0;
    int64_t first_room = 0;
    for (size_t i = 0; i < prompts.size(); ++i) {
      Answer& answer = answers_[i];
      Example& example = answer.first_step;
      example.row = static_cast<int64_t>(i);
      example.sequences.emplace_back(prompts[i].ids.begin(), prompts[i].ids.end());
      if (start_) example.sequences.push_back({*start_});
      const std::vector<TokenId>& own = example.sequences.back();
      const int64_t room = settings.most_new_tokens(std::ssize(own));
      if (room == 0) continue;

      example.targets.push_back({std::ssize(own) - 1, 0});
      answer.search = start_search(settings, own, derive_key(derive_key(seed, "samples"), prompts[i].row));
      answer.branches.push_back({take_slots(used_slots_, own.size()), own.back(), state_of(answer, 0)});
      token_in_slot_.insert(token_in_slot_.end(), own.begin(), own.end());
      if (start_) answer.source_slots = take_slots(source_slots, prompts[i].ids.size());
      first_room += settings.num_beams * std::min(room, kFirstNewTokens);
      most_slots_ += std::ssize(own) + settings.num_beams * room;
    }
    prompt_slots_ = used_slots_;
    cache_ = KvCache(prompt_slots_ + first_room);
    source_cache_ = KvCache(source_slots);
  }

  void read_prompts() {
    std::vector<Example> examples;
    for (const Answer& answer : answers_) {
      if (answer.search) examples.push_back(answer.first_step);
    }
    for (const MicroBatch& batch : inference_.split(examples)) {
      if (activity::stop_signal() != 0) return;
      AccessBuilder own;
      AccessBuilder source;
      std::vector<Answer*> answers;
      for (const Example* example : batch) {
        Answer* answer = answers.emplace_back(&answers_[example->row]);
        own.store_in(answer->branches.front().slots);
        own.leave_state(answer->branches.front().state);
        source.store_in(answer->source_slots);
      }
      advance(answers, batch, own, source);
    }
  }

  // Generates one more token for each answer. Returns false when every search is over.
  bool add_token() {
    if (used_slots_ > cache_.slots())
      cache_.grow_to(std::min(most_slots_, used_slots_ + (used_slots_ - prompt_slots_) / 2));
    const int64_t short_positions = inference_.model.traits().short_positions;
    AccessBuilder own;
    AccessBuilder source;
    std::vector<Answer*> answers;
    std::vector<Example> examples;
    for (Answer& answer : answers_) {
      if (!answer.branches.empty()) answers.push_back(&answer);
      for (size_t index = 0; const Branch& branch : answer.branches) {
        if (std::ssize(branch.slots) - 1 == short_positions && short_positions > 0) read_again(branch);
        Example& example = examples.emplace_back(
            Example{.targets = {{0, 0}}, .first_position = std::ssize(branch.slots) - 1});
        example.sequences.resize(start_ ? 2 : 1);
        example.sequences.back() = {branch.last_token};
        own.store_in({&branch.slots.back(), 1});
        own.attend_to(branch.slots);
        own.take_state(branch.state);
        own.leave_state(state_of(answer, index++));
        source.attend_to(answer.source_slots);
      }
    }
    if (answers.empty()) return false;
    advance(answers, addresses_of(examples), own, source);
    return true;
  }

  std::vector<TokenId> result(size_t index) const {
    return answers_[index].search ? answers_[index].search->result() : std::vector<TokenId>{};
  }

 private:
  int64_t state_of(const Answer& answer, size_t branch) const {
    return answer.first_step.row * settings_.num_beams + static_cast<int64_t>(branch);
  }

  // LongRoPE has other angles for long sequences, so one that has just become long needs new keys.
  void read_again(const Branch& branch) {
    Example whole{.targets = {{0, 0}}};
    std::vector<TokenId>& ids = whole.sequences.emplace_back();
    for (const int32_t slot : branch.slots) ids.push_back(token_in_slot_[slot]);
    AccessBuilder own;
    own.store_in(branch.slots);
    PackedBatch batch = pack(inference_.compute.device, addresses_of({&whole, 1}), std::nullopt);
    batch.streams.back().cached = own.finish(cache_, states_, inference_.compute.device);
    inference_.states(batch);
  }

  // `examples` has one entry for each branch of the answers, in their order.
  void advance(std::span<Answer* const> answers, const MicroBatch& examples, const AccessBuilder& own,
               const AccessBuilder& source) {
    Device& device = inference_.compute.device;
    PackedBatch batch = pack(device, examples, std::nullopt);
    batch.streams.back().cached = own.finish(cache_, states_, device);
    if (start_) batch.streams.front().cached = source.finish(source_cache_, states_, device);

    const Tensor logits = inference_.scores(inference_.states(batch));
    TokenRequest request;
    for (const Answer* answer : answers) answer->search->ask(request);
    const std::vector<TokenChoice> choices = choose_tokens(device, settings_, request, logits);
    std::span left(choices);
    for (Answer* answer : answers) {
      const size_t count = answer->branches.size() * choices_per_branch(settings_);
      std::vector<Branch> grown;
      for (const auto& [parent, token] : answer->search->advance(left.first(count))) {
        grown.push_back({answer->branches[parent].slots, token, state_of(*answer, parent)});
        token_in_slot_.push_back(token);
        grown.back().slots.push_back(used_slots_++);
      }
      answer->branches = std::move(grown);
      left = left.subspan(count);
    }
  }

  const Inference& inference_;
  const GenerationSettings& settings_;
  std::optional<TokenId> start_;
  std::vector<Answer> answers_;
  KvCache states_;
  std::vector<TokenId> token_in_slot_;
  int32_t used_slots_ = 0;
  int64_t prompt_slots_ = 0;
  int64_t most_slots_ = 0;  // if every answer ran to its limit
  KvCache cache_{0};
  KvCache source_cache_{0};
};

}  // namespace

std::vector<std::string> Generator::answer(std::span<const Prompt> prompts) const {
  std::vector<std::string> texts;
  while (!prompts.empty()) {
    const size_t count = std::min<size_t>(prompts.size(), inference_.plan.generated_rows);
    Round round(inference_, settings_, prompts.first(count), seed_);
    round.read_prompts();
    do {
      if (activity::stop_signal() != 0) return std::vector<std::string>(texts.size() + prompts.size());
    } while (round.add_token());
    for (size_t index = 0; index < count; ++index) texts.push_back(text_of(round.result(index)));
    prompts = prompts.subspan(count);
  }
  return texts;
}

std::string Generator::stream(const Prompt& prompt, const std::function<void(std::string_view)>& show) const {
  Round round(inference_, settings_, {&prompt, 1}, seed_);
  round.read_prompts();
  std::string shown;
  do {
    if (settings_.num_beams > 1) continue;
    // A token may end within a character, and its first bytes then decode as U+FFFD.
    const std::string text = text_of(round.result(0));
    if (text.ends_with("\uFFFD") || !text.starts_with(shown)) continue;
    show(std::string_view(text).substr(shown.size()));
    shown = text;
  } while (round.add_token());
  std::string text = text_of(round.result(0));
  show({std::ranges::mismatch(text, shown).in1, text.end()});
  return text;
}

std::string Generator::text_of(std::vector<TokenId> ids) const {
  // The tokenizer need not know a taught EOS as special.
  if (!ids.empty() && settings_.is_eos(ids.back())) ids.pop_back();
  return tokenizer_.decode(ids, /*skip_special_tokens=*/true);
}

}  // namespace ringtune
