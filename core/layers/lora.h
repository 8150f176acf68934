#pragma once

#include "core/layers/dropout.h"
#include "core/layers/parameters.h"

namespace ringtune {

// The adapters of projections that share an input: each adds scale * B(A(dropout(input))) to its own columns
// of the output. Their A matrices are stacked, so that without dropout they take one product.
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

  bool empty() const { return adapters_.empty(); }
  int64_t total_rank() const { return total_rank_; }

  bool has_dropout() const { return !empty() && adapters_.front().dropout.drops_in_training(); }

  // Adds to `output`. Returns A(dropout(input)), which backward wants.
  Tensor forward(const Pass& pass, const Tensor& input, const Tensor& output) const;
  // Adds to the parameters' gradients, and to `grad_input` unless that is undefined.
  void backward(const Pass& pass, const Tensor& input, const Tensor& reduced, const Tensor& grad_output,
                const Tensor& grad_input) const;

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

    Tensor outputs_of(const Tensor& all) const { return all.narrow(1, first_output, b->shape[0]); }
    Tensor ranks_of(const Tensor& all) const { return all.narrow(1, first_rank, a->shape[0]); }
  };

  bool drops(const Pass& pass) const { return adapters_.front().dropout.is_active(pass); }

  std::vector<Adapter> adapters_;
  int64_t total_rank_ = 0;
};

}  // namespace ringtune
