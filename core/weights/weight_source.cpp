#include "core/weights/weight_source.h"

#include <algorithm>
#include <numbers>
#include <set>

#include "core/support/error.h"
#include "core/support/log.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

constexpr const char* kMissing =
    "{}: the weights have no {}, which config.json calls for. Use files that belong together.";

std::set<std::string> known_names(const Layers& layers) {
  std::set<std::string> known;
  for (const Weight& weight : layers.weights) {
    for (const auto& names : {std::vector{weight.name}, weight.tied_names, weight.piece_names}) {
      for (const std::string& name : names)
        std::ranges::move(spellings_of(name), std::inserter(known, known.end()));
    }
  }
  return known;
}

// Whether it is a weight or a bias inside one of the model's blocks, whose results would be wrong without it.
bool belongs_to_a_block(const std::string& name, const std::set<std::string>& known) {
  if (block_of(name).empty() || !(name.ends_with(".weight") || name.ends_with(".bias"))) return false;
  const std::string block = std::string(block_of(name)) + ".";
  const auto next = known.lower_bound(block);
  return next != known.end() && next->starts_with(block);
}

// The parts of a 4-bit matrix are named after it.
std::string whole_name(const std::string& name) {
  const size_t part = name.find(".weight.");
  return part == std::string::npos ? name : name.substr(0, part) + ".weight";
}

size_t count_parts(const Weight& weight) { return weight.is_in_pieces ? weight.piece_names.size() : 1; }

}  // namespace

WeightSource::WeightSource(std::string model_name, std::vector<std::unique_ptr<TensorFile>> files,
                           Fresh fresh)
    : model_name_(std::move(model_name)), files_(std::move(files)), fresh_(fresh) {
  for (const auto& file : files_) {
    for (const auto& [name, stored] : file->tensors()) {
      file_of_[name] = file.get();
      is_quantised_ = is_quantised_ || name.find(".quant_state.bitsandbytes__") != std::string::npos;
    }
  }
}

QuantisedTensorInFiles::Finder WeightSource::finder() const {
  return [this](const std::string& name) { return file_of_.contains(name) ? file_of_.at(name) : nullptr; };
}

std::optional<std::string> WeightSource::held_as(const std::string& name) const {
  for (const std::string& spelling : spellings_of(name)) {
    if (file_of_.contains(spelling)) return spelling;
  }
  return std::nullopt;
}

WeightSource::Part WeightSource::part_of(const Weight& weight, size_t index) const {
  if (!weight.is_in_pieces) {
    Part whole{weight.stored_name, weight.shape};
    whole.shape.front() -= weight.grown_rows;
    return whole;
  }
  const std::optional<std::string> name = held_as(weight.piece_names[index]);
  if (!name) reject(kMissing, model_name_, weight.piece_names[index]);
  return {*name, piece_shape_of(weight)};
}

FloatTensorInFile WeightSource::open(const Part& part) const {
  return {*file_of_.at(part.name), part.name, part.shape, "config.json"};
}

void WeightSource::locate(Layers& layers) const {
  for (Weight& weight : layers.weights) {
    locate(weight);
    for (size_t index = 0; !weight.is_fresh && index < count_parts(weight); ++index)
      form_of(part_of(weight, index));
  }
  check_unused(layers);
}

// Tied tensors are stored under any of their names, or under several. Copies that differ stay apart.
void WeightSource::locate(Weight& weight) const {
  const std::optional<std::string> own = held_as(weight.name);
  weight.is_fresh = weight.is_fresh || files_.empty() || ((weight.is_buffer || weight.may_be_absent) && !own);
  weight.is_in_pieces = !own && !weight.piece_names.empty();
  weight.stored_name = weight.tied_names.empty() ? weight.name : weight.tied_names.front();
  if (weight.is_fresh || weight.is_in_pieces) return;

  std::optional<std::string> found;
  for (const std::string& name : weight.tied_names) {
    if (!found) found = held_as(name);
  }
  const std::vector<int64_t> shape = part_of(weight).shape;
  if (!found || (own && !open({*own, shape}).equals(open({*found, shape})))) found = own;
  if (!found) reject(kMissing, model_name_, weight.name);
  weight.stored_name = *found;
}

void WeightSource::replace(Weight& weight, const TensorFile& file, const std::string& name) {
  file_of_[name] = &file;
  weight.stored_name = name;
  weight.is_fresh = false;
  weight.grown_rows = 0;
  weight.new_rows.clear();
  form_of(weight);
}

std::vector<std::string> WeightSource::unused_names(const Layers& layers) const {
  const std::set<std::string> known = known_names(layers);
  std::vector<std::string> unused;
  for (const auto& file : files_) {
    for (const auto& entry : file->tensors()) {
      if (!known.contains(whole_name(entry.first))) unused.push_back(entry.first);
    }
  }
  return unused;
}

void WeightSource::check_unused(const Layers& layers) const {
  std::vector<std::string> unused = unused_names(layers);
  std::ranges::transform(unused, unused.begin(), whole_name);
  std::erase_if(unused, [&](const std::string& name) {
    return std::ranges::any_of(
        layers.unneeded, [&](const std::string& piece) { return name.find(piece) != std::string::npos; });
  });
  const std::set<std::string> known = known_names(layers);
  for (const std::string& name : unused) {
    if (!belongs_to_a_block(name, known)) continue;
    reject(
        "{}: the weights have {}, for which the blocks that config.json describes have no place, so they "
        "would compute something else. Use the config.json that belongs to these weights.",
        model_name_, name);
  }
  if (layers.is_wrapped)
    std::erase_if(unused,
                  [](const std::string& name) { return name.find("language_model.") == std::string::npos; });
  if (unused.empty()) return;
  log::warn(
      fmt::format("the model that config.json describes has no place for {} in the weights, such as {}.",
                  count_of(std::ssize(unused), "tensor"), std::ranges::min(unused)));
}

std::vector<CarriedTensor> WeightSource::towers(const Layers& layers) const {
  if (!layers.is_wrapped) return {};
  std::vector<CarriedTensor> carried;
  for (const std::string& name : unused_names(layers)) {
    // Another task's head has no place in the result.
    if (name.find("lm_head.") != std::string::npos || name.starts_with("score.")) continue;
    if (whole_name(name) != name) {
      reject(
          "{}: {} is stored in 4 bits, and cannot be carried over into a plain model. Pass the unquantised "
          "model as --model_name_or_path.",
          model_name_, whole_name(name));
    }
    carried.push_back({name, file_of_.at(name), &file_of_.at(name)->tensors().at(name)});
  }
  return carried;
}

WeightSource::Form WeightSource::form_of(const Part& part) const {
  if (!QuantisedTensorInFiles::is_stored(finder(), part.name)) return {open(part).dtype()};
  return {DType::kFloat32, true,
          QuantisedTensorInFiles(finder(), part.name, part.shape).is_double_quantised()};
}

// Pieces are dequantised to be joined, so such a weight never counts as quantised.
WeightSource::Form WeightSource::form_of(const Weight& weight) const {
  if (weight.is_fresh) return {files_.empty() ? fresh_.dtype : DType::kFloat32};
  const Form first = form_of(part_of(weight));
  return weight.is_in_pieces ? Form{first.dtype} : first;
}

QuantisedMatrix WeightSource::read_quantised(const Weight& weight, Device& device) const {
  return QuantisedTensorInFiles(finder(), weight.stored_name, weight.shape).read(device);
}

int64_t WeightSource::count_twins(const Weight& weight, int64_t row) const {
  if (weight.is_fresh || form_of(weight).is_quantised || row >= part_of(weight).shape.front()) return 0;
  return open(part_of(weight)).count_twins(row);
}

void WeightSource::read_into(const Weight& weight, const Tensor& destination, Device& device) const {
  if (weight.is_fresh) {
    fill_fresh(weight, destination, device);
    return;
  }
  for (size_t index = 0; index < count_parts(weight); ++index) {
    const Part part = part_of(weight, index);
    const int64_t count = c10::multiply_integers(part.shape);
    const int64_t first = count * static_cast<int64_t>(index);
    const Tensor place = destination.view(-1).slice(0, first, first + count);
    if (form_of(part).is_quantised) {
      const QuantisedMatrix matrix = QuantisedTensorInFiles(finder(), part.name, part.shape).read(device);
      if (weight.grown_rows != 0)
        reject("{}: {} is stored in 4 bits, so its vocabulary cannot change. Use the unquantised model.",
               model_name_, part.name);
      matrix.dequantise(device, place);
    } else {
      open(part).read_into(place, device);
    }
  }
  start_new_rows(weight, destination, device);
}

void WeightSource::start_new_rows(const Weight& weight, const Tensor& destination, Device& device) const {
  if ((weight.grown_rows <= 0 && weight.new_rows.empty()) || form_of(weight).is_quantised) return;
  const int64_t stored_rows = weight.shape.front() - weight.grown_rows;
  // A table's spare rows lie after its tokens, and were never trained.
  const int64_t known_rows =
      weight.new_rows.empty() ? stored_rows : std::min(stored_rows, std::ranges::min(weight.new_rows));
  const Tensor mean =
      device.upload(open(part_of(weight)).mean_row(known_rows).to(scalar_type_of(form_of(weight).dtype)));
  const Tensor rows = destination.view({weight.shape.front(), -1});
  rows.slice(0, stored_rows).copy_(mean);
  for (const int64_t row : weight.new_rows) rows.select(0, row).copy_(mean);
}

void WeightSource::fill_fresh(const Weight& weight, const Tensor& destination, Device& device) const {
  if (weight.start != Weight::Start::kRandom) {
    destination.fill_(weight.start == Weight::Start::kOne ? 1 : 0);
    return;
  }
  device.run(FillUniform{dtype_of(destination), destination.data_ptr(),
                         weight.elements() / weight.shape.back(), weight.shape.back(),
                         derive_key(derive_key(fresh_.seed, "base weights"), weight.stored_name),
                         static_cast<float>(fresh_.deviation * std::numbers::sqrt3)});
  // Rounded as a file would have it, so that the values do not depend on how they are held.
  const at::ScalarType stored = scalar_type_of(form_of(weight).dtype);
  for (const Tensor& piece : destination.view(-1).split(kReadSliceElements)) piece.copy_(piece.to(stored));
}

}  // namespace ringtune
