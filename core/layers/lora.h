#pragma once

#include "core/layers/block_cost.h"
#include "core/layers/dropout.h"
#include "core/layers/parameters.h"

namespace ringtune {

// The adapters of projections that share an input: each adds scale * B(A(dropout(input))) to its own columns
// of the output. Their A matrices are stacked, so that they take one product.
class Lora {
 public:
  struct TargetModule {
    std::string module;
    int64_t first_output;
    int64_t outputs;
    int64_t rank;
    double scale;
  };

  Lora() = default;
  // Declares each target's A and B.
  Lora(const std::vector<TargetModule>& targets, int64_t inputs, double dropout, Parameters& parameters);

  // A(dropout(input)) for all adapters, side by side, and with dropout its masks.
  struct Reduced {
    Tensor values;
    Tensor masks;
    Tensor joined_b;  // in a joined product: all adapters' scale * B, as [outputs, ranks]
  };

  bool empty() const { return adapters_.empty(); }
  // How many columns of the output have an adapter.
  int64_t outputs() const;
  Cost cost() const;
  // The spare columns that a joined product needs, so many that rows stay whole cache lines.
  int64_t room() const;

  // With the `weight_room` of a frozen matrix, it prepares a joined product: B goes there, and the result
  // goes to the room after the input's rows.
  Reduced reduce(const Pass& pass, const Tensor& input, const Tensor& weight_room) const;
  // Writes the adapters' columns of `output`: their terms, plus the addend's columns if that is defined.
  void expand(Device& device, const Reduced& reduced, const Tensor& output, const Tensor& addend) const;
  // Adds to the parameters' gradients. Writes `grad_input` or adds to it, unless that is undefined.
  void backward(const Pass& pass, const Tensor& input, const Reduced& reduced, const Tensor& grad_output,
                const Tensor& grad_input, bool adds) const;

  // The first adapter, for a layer that takes the products itself.
  struct Factors {
    const Parameter& a;
    const Parameter& b;
    float scale;
  };
  Factors factors() const { return {*adapters_.front().a, *adapters_.front().b, adapters_.front().scale}; }

  std::optional<Factors> factors_of(const std::string& module) const;

  // scale * B A for a module, in float32. Undefined if it has no adapter.
  Tensor change_of(const std::string& module) const;

 private:
  struct Adapter {
    const Parameter* a;
    const Parameter* b;
    int64_t first_output;
    int64_t first_rank;
    float scale;
    DropoutSite dropout;

    Tensor outputs_of(const Tensor& all) const {
      return all.defined() ? all.narrow(1, first_output, b->shape[0]) : all;
    }
    // So that products are aligned at any rank, an adapter takes the whole vectors in which its ranks lie.
    // Its B is widened with zeros for those of its neighbours.
    int64_t ranks_before() const { return first_rank % kProductAlignment; }
    int64_t widened_rank() const { return aligned_for_products(ranks_before() + a->shape[0]); }
    bool is_widened() const { return widened_rank() != a->shape[0]; }
    Tensor ranks_of(const Tensor& all) const {
      return all.narrow(1, first_rank - ranks_before(), widened_rank());
    }
    Tensor widened_b() const;
    void add_to_grad_b(Device& device, const Tensor& grad_output, const Tensor& reduced) const;
  };

  int64_t aligned_rank() const { return aligned_for_products(total_rank_); }
  Tensor stacked_a() const { return stacked(adapters_.front().a->value, aligned_rank()); }
  FusedAdapters with_dropout(const Pass& pass, const Tensor& input, const Tensor& ranks,
                             const Tensor& masks) const;
  Tensor back_through_b(const Pass& pass, const Reduced& reduced, const Tensor& grad_output) const;
  void backward_through_dropout(const Pass& pass, const Tensor& input, const Reduced& reduced,
                                const Tensor& grad_reduced, const Tensor& grad_input, bool adds) const;

  std::vector<Adapter> adapters_;
  int64_t total_rank_ = 0;
};

}  // namespace ringtune
