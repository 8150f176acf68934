#include "core/tensor_files/state_dict.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "core/support/error.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

using Kind = PickleValue::Kind;
using Values = std::span<const PickleValue* const>;
using Dtypes = std::map<std::string_view, std::string_view>;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
// (storage, offset, shape, strides, requires_grad, hooks, [flags])
constexpr std::string_view kTensor = "torch._utils._rebuild_tensor_v2";
// This one takes the same arguments, with a dtype before the flags.
constexpr std::string_view kTensorWithDtype = "torch._utils._rebuild_tensor_v3";
// (function, class, the function's arguments, attributes)
constexpr std::string_view kTensorWithAttributes = "torch._tensor._rebuild_from_type_v2";
constexpr std::string_view kTensorClass = "torch.Tensor";
// (tensor, ...)
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithAttributes = "torch._utils._rebuild_parameter_with_state";

constexpr size_t kMostAxes = 16;
// A view may repeat its elements, and so be larger than its file. Callers allocate what it claims.
constexpr int64_t kLargestExpansion = 16 * kMiB;

const Dtypes kStorageClasses = {
    {"torch.DoubleStorage", "F64"},    {"torch.FloatStorage", "F32"},         {"torch.HalfStorage", "F16"},
    {"torch.BFloat16Storage", "BF16"}, {"torch.LongStorage", "I64"},          {"torch.IntStorage", "I32"},
    {"torch.ShortStorage", "I16"},     {"torch.CharStorage", "I8"},           {"torch.ByteStorage", "U8"},
    {"torch.BoolStorage", "BOOL"},     {"torch.storage.UntypedStorage", "U8"}};
// These dtypes have no storage class of their own.
const Dtypes kNewerDtypes = {{"torch.uint16", "U16"},
                             {"torch.uint32", "U32"},
                             {"torch.uint64", "U64"},
                             {"torch.float8_e4m3fn", "F8_E4M3"},
                             {"torch.float8_e5m2", "F8_E5M2"}};

int64_t bytes_per_element(std::string_view dtype) { return bits_per_element(dtype).value_or(8) / 8; }

bool is_call(const PickleValue& value, std::string_view function) {
  return value.kind == Kind::kCall && value.text == function;
}

// Takes apart the values that describe one thing, and names it when they are not as torch.save writes them.
class Description {
 public:
  Description(const Path& path, std::string subject) : path_(path), subject_(std::move(subject)) {}

  [[noreturn]] void damaged(std::string_view cause) const {
    reject_torch_file(path_, fmt::format("{} {}", subject_, cause));
  }
  [[noreturn]] void refuse(std::string_view cause) const {
    reject_torch_content(path_, fmt::format("{} {}", subject_, cause));
  }

  void expect(bool condition) const {
    if (!condition) damaged("has a damaged description");
  }

  Values sequence(const PickleValue& value, size_t shortest) const {
    expect(value.kind == Kind::kSequence && value.items.size() >= shortest);
    return value.items;
  }

  const std::string& text(const PickleValue& value) const {
    expect(value.kind == Kind::kText);
    return value.text;
  }

  int64_t size(const PickleValue& value) const {
    expect(value.kind == Kind::kInteger && value.integer >= 0);
    return value.integer;
  }

  std::vector<int64_t> sizes(const PickleValue& value) const {
    if (value.items.size() > kMostAxes) refuse(fmt::format("has more than {} axes", kMostAxes));
    std::vector<int64_t> result;
    for (const PickleValue* item : sequence(value, 0)) result.push_back(size(*item));
    return result;
  }

  std::string_view dtype(const PickleValue& value, const Dtypes& dtypes) const {
    expect(value.kind == Kind::kGlobal && dtypes.contains(value.text));
    return dtypes.at(value.text);
  }

  // a * b + c
  int64_t multiply_add(int64_t a, int64_t b, int64_t c) const {
    int64_t result = 0;
    if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result))
      damaged("is too large");
    return result;
  }

 private:
  const Path& path_;
  std::string subject_;
};

struct Storage {
  std::string key;
  std::string_view dtype;
  int64_t elements = 0;
};

// ("storage", class, key, device, elements), and in the old format a view, which is None since PyTorch 1.0.
Storage parse_storage(const Description& about, const PickleValue& id) {
  about.expect(id.kind == Kind::kPersistentId);
  const Values fields = about.sequence(*id.items.front(), 5);
  about.expect(about.text(*fields[0]) == "storage");
  if (fields.size() > 5 && fields[5]->kind != Kind::kNone) about.refuse("is a view of another storage");
  return {about.text(*fields[2]), about.dtype(*fields[1], kStorageClasses), about.size(*fields[4])};
}

struct TensorCall {
  bool has_dtype = false;
  Values arguments;
};

// Looks through a Parameter, and through a tensor's Python attributes.
TensorCall unwrap_tensor(const Description& about, const PickleValue& entry) {
  const PickleValue* call = &entry;
  if (is_call(*call, kParameter) || is_call(*call, kParameterWithAttributes))
    call = about.sequence(*call->items.front(), 1)[0];
  if (call->kind != Kind::kCall) about.refuse("is not a tensor");
  std::string_view function = call->text;
  const PickleValue* arguments = call->items.front();
  if (function == kTensorWithAttributes) {
    const Values outer = about.sequence(*arguments, 3);
    about.expect(outer[0]->kind == Kind::kGlobal);
    function = outer[0]->text;
    arguments = outer[2];
  }
  if (function != kTensor && function != kTensorWithDtype) about.refuse("is not a tensor");

  const bool has_dtype = function == kTensorWithDtype;
  const size_t flags = has_dtype ? 7 : 6;
  const Values values = about.sequence(*arguments, flags);
  if (values.size() > flags && !values[flags]->entries.empty())
    about.refuse("is a negated or conjugated view");
  return {has_dtype, values};
}

bool is_row_major(const std::vector<int64_t>& shape, const std::vector<int64_t>& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

StoredTensor locate_tensor(const Description& about, const PickleValue& entry,
                           const std::map<std::string, Extent>& storages) {
  const auto [has_dtype, arguments] = unwrap_tensor(about, entry);
  const Storage storage = parse_storage(about, *arguments[0]);
  const Extent extent = storages.at(storage.key);
  const int64_t first = about.size(*arguments[1]);
  const std::vector<int64_t> strides = about.sizes(*arguments[3]);
  StoredTensor tensor{
      .dtype = std::string(has_dtype ? about.dtype(*arguments[6], kNewerDtypes) : storage.dtype),
      .shape = about.sizes(*arguments[2]),
      .offset = extent.offset};
  about.expect(strides.size() == tensor.shape.size());

  const int64_t width = bytes_per_element(tensor.dtype);
  const std::optional<int64_t> bytes = bytes_of_shape(tensor.shape, 8 * width);
  if (!bytes) about.damaged("is too large");
  if (*bytes == 0) return tensor;

  int64_t last = first;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    last = about.multiply_add(tensor.shape[axis] - 1, strides[axis], last);
  if (last >= extent.bytes / width) about.damaged("reaches beyond its storage");
  tensor.offset += first * width;
  tensor.bytes = *bytes;
  if (!is_row_major(tensor.shape, strides)) tensor.strides = strides;
  return tensor;
}

std::vector<std::pair<const PickleValue*, const PickleValue*>> entries_of(const Description& about,
                                                                          const PickleValue& root) {
  if (root.kind == Kind::kDict) return root.entries;
  if (!is_call(root, kOrderedDict)) about.refuse("is not a dict");
  auto entries = root.entries;
  // Python 2 passes them to the constructor, as a list of pairs.
  const Values arguments = root.items.front()->items;
  if (arguments.empty()) return entries;
  for (const PickleValue* item : about.sequence(*arguments[0], 0)) {
    const Values pair = about.sequence(*item, 2);
    entries.emplace_back(pair[0], pair[1]);
  }
  return entries;
}

}  // namespace

bool is_state_dict_global(std::string_view name) {
  constexpr std::array kNames = {kOrderedDict, kTensor,    kTensorWithDtype,        kTensorWithAttributes,
                                 kTensorClass, kParameter, kParameterWithAttributes};
  return std::ranges::count(kNames, name) > 0 || kStorageClasses.contains(name) ||
         kNewerDtypes.contains(name);
}

std::map<std::string, StorageSize> storage_sizes(const Path& path, const Pickle& pickle) {
  const Description about(path, "a storage");
  std::map<std::string, StorageSize> sizes;
  for (const PickleValue& value : pickle.values()) {
    if (value.kind != Kind::kPersistentId) continue;
    const Storage storage = parse_storage(about, value);
    const int64_t bytes = about.multiply_add(storage.elements, bytes_per_element(storage.dtype), 0);
    if (sizes.try_emplace(storage.key, StorageSize{storage.elements, bytes}).first->second.bytes != bytes)
      about.damaged("has two sizes");
  }
  return sizes;
}

std::map<std::string, StoredTensor> locate_tensors(const File& file, const Pickle& pickle,
                                                   const std::map<std::string, Extent>& storages) {
  const int64_t largest = std::max(file.size(), kLargestExpansion);
  const Description content(file.path(), "its content");
  std::map<std::string, StoredTensor> tensors;
  for (const auto& [key, value] : entries_of(content, pickle.root())) {
    if (key->kind != Kind::kText) content.refuse("has a key that is not a string");
    const Description about(file.path(), fmt::format("\"{:.200}\"", key->text));
    StoredTensor tensor = locate_tensor(about, *value, storages);
    if (tensor.bytes > largest) about.refuse("is a view that is larger than the whole file");
    if (!tensors.emplace(key->text, std::move(tensor)).second) about.damaged("occurs twice");
  }
  return tensors;
}

}  // namespace ringtune
