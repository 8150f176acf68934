#pragma once

#include <memory>

#include "core/layers/layers.h"
#include "core/weights/quantised_tensor.h"
#include "core/weights/stored_tensor.h"

namespace ringtune {

// Where a base model's tensors come from, one at a time: its files, or for fresh weights the seed.
class WeightSource {
 public:
  // Fresh values depend on the seed and the name alone, so all ranks agree.
  struct Fresh {
    uint64_t seed;
    double deviation;
    DType dtype;
  };
  struct Form {
    DType dtype;  // float32 for a tensor in 4 bits
    bool is_quantised = false;
    bool is_double_quantised = false;
  };

  // Without files, every weight is fresh.
  WeightSource(std::string model_name, std::vector<std::unique_ptr<TensorFile>> files, Fresh fresh);

  // Sets each weight's stored_name. Rejects missing and misshapen tensors, and warns of unused ones.
  void locate(Layers& layers) const;
  // Reads this weight from another file, which outlasts the source.
  void replace(Weight& weight, const TensorFile& file, const std::string& name);
  // The tensors of a wrapper that are not the text model's, such as those of its vision tower.
  std::vector<CarriedTensor> towers(const Layers& layers) const;
  // Whether the files were saved in 4 bits.
  bool is_quantised() const { return is_quantised_; }
  std::string fingerprint() const { return fingerprint_of(files_); }

  Form form_of(const Weight& weight) const;
  // Converts or expands to the dtype of `destination`, which is contiguous.
  void read_into(const Weight& weight, const Tensor& destination, Device& device) const;
  QuantisedMatrix read_quantised(const Weight& weight, Device& device) const;
  // How many other rows of a matrix are all but the same as this one. 0 for one that is fresh or in 4 bits.
  int64_t count_twins(const Weight& weight, int64_t row) const;

 private:
  QuantisedTensorInFiles::Finder finder() const;
  std::optional<std::string> held_as(const std::string& name) const;
  // One tensor of the files.
  struct Part {
    std::string name;
    std::vector<int64_t> shape;
  };
  Part part_of(const Weight& weight, size_t index = 0) const;
  FloatTensorInFile open(const Part& part) const;
  Form form_of(const Part& part) const;
  void locate(Weight& weight) const;
  std::vector<std::string> unused_names(const Layers& layers) const;
  void check_unused(const Layers& layers) const;
  void start_new_rows(const Weight& weight, const Tensor& destination, Device& device) const;
  void fill_fresh(const Weight& weight, const Tensor& destination, Device& device) const;

  std::string model_name_;
  std::vector<std::unique_ptr<TensorFile>> files_;
  std::map<std::string, const TensorFile*> file_of_;
  Fresh fresh_;
  bool is_quantised_ = false;
};

}  // namespace ringtune
