#include "core/tensor_files/safetensors_header.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>
#include <vector>

#include "core/support/error.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

constexpr const char* kMetadata = "__metadata__";

// A first pass, for what a parsed tree would hide (repeated keys) or choke on (deep nesting).
class SyntaxCheck : public nlohmann::json_sax<Json> {
 public:
  explicit SyntaxCheck(const Path& path) : path_(path) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) {
      reject_safetensors(path_, fmt::format("its header has \"{:.200}\" twice", name));
    }
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    reject_safetensors(path_, fmt::format("its header is not valid JSON at byte {}", position));
  }

 private:
  bool enter() {
    constexpr size_t kDeepest = 32;
    if (keys_.size() == kDeepest) reject_safetensors(path_, "its header nests too deeply");
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  const Path& path_;
  std::vector<std::set<std::string>> keys_;  // of each open object or array
};

Json parse_object(const Path& path, std::string_view text) {
  // The parser would skip a byte order mark, and take a zero byte for the end.
  if (text.starts_with('\xEF') || text.find('\0') != std::string_view::npos) {
    reject_safetensors(path, "its header is not valid JSON");
  }
  SyntaxCheck check(path);
  Json::sax_parse(text, &check);
  Json header = Json::parse(text);
  if (!header.is_object()) reject_safetensors(path, "its header is not a JSON object");
  return header;
}

// The field as a list of non-negative 64-bit integers; nothing when it is anything else.
std::optional<std::vector<int64_t>> sizes_in(const Json& entry, const char* field) {
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > std::numeric_limits<int64_t>::max())
      return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

[[noreturn]] void reject_tensor(const Path& path, const std::string& name, std::string_view cause) {
  reject_safetensors(path, fmt::format("tensor \"{:.200}\" {}", name, cause));
}

// The offset is still relative to the data.
StoredTensor parse_tensor(const Path& path, const std::string& name, const Json& entry) {
  const auto dtype_field = entry.find("dtype");
  if (dtype_field == entry.end() || !dtype_field->is_string()) reject_tensor(path, name, "has no dtype");
  const auto& dtype = dtype_field->get_ref<const std::string&>();
  const std::optional<int64_t> bits = bits_per_element(dtype);
  if (!bits) reject_tensor(path, name, fmt::format("has the unknown dtype \"{:.40}\"", dtype));

  const std::optional<std::vector<int64_t>> shape = sizes_in(entry, "shape");
  if (!shape) reject_tensor(path, name, "has no valid shape");
  const std::optional<int64_t> bytes = bytes_of_shape(*shape, *bits);
  if (!bytes) reject_tensor(path, name, "has a shape that is too large, or that ends inside a byte");

  const std::vector<int64_t> span = sizes_in(entry, "data_offsets").value_or(std::vector<int64_t>());
  if (span.size() != 2 || span[1] < span[0]) reject_tensor(path, name, "has no valid data_offsets");
  if (span[1] - span[0] != *bytes) {
    reject_tensor(path, name,
                  fmt::format("has {} bytes, but its shape and dtype need {}", span[1] - span[0], *bytes));
  }
  return {.dtype = dtype, .shape = *shape, .offset = span[0], .bytes = *bytes};
}

void check_metadata(const Path& path, const Json& metadata) {
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (!metadata.is_null() && !(metadata.is_object() && std::ranges::all_of(metadata, is_string))) {
    reject_safetensors(path, "its __metadata__ is not an object of strings");
  }
}

void check_coverage(const Path& path, const std::map<std::string, StoredTensor>& tensors, int64_t data_size) {
  std::vector<std::tuple<int64_t, int64_t, const std::string*>> extents;
  extents.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) extents.emplace_back(tensor.offset, tensor.bytes, &name);
  std::ranges::sort(extents);

  int64_t end = 0;
  for (const auto& [offset, bytes, name] : extents) {
    if (offset != end)
      reject_tensor(path, *name, offset < end ? "overlaps another" : "follows a gap in the data");
    end += bytes;
  }
  if (end > data_size) {
    reject_safetensors(path, fmt::format("it is cut off, with {} of its {} bytes of data", data_size, end));
  }
  if (end < data_size)
    reject_safetensors(path, fmt::format("{} bytes follow its last tensor", data_size - end));
}

}  // namespace

std::map<std::string, StoredTensor> parse_safetensors_header(const Path& path, std::string_view text,
                                                             int64_t data_start, int64_t file_size) {
  const Json header = parse_object(path, text);
  std::map<std::string, StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadata) {
      check_metadata(path, entry);
    } else {
      tensors.emplace(name, parse_tensor(path, name, entry));
    }
  }
  check_coverage(path, tensors, file_size - data_start);
  for (auto& [name, tensor] : tensors) tensor.offset += data_start;
  return tensors;
}

int64_t planned_bytes(const Path& path, const PlannedTensor& tensor) {
  const std::optional<int64_t> bits = bits_per_element(tensor.dtype);
  const std::optional<int64_t> bytes = bits ? bytes_of_shape(tensor.shape, *bits) : std::nullopt;
  if (!bytes) {
    fail("cannot write {}: \"{}\" has an impossible shape, or its dtype {} is unknown.", path.string(),
         tensor.name, tensor.dtype);
  }
  return *bytes;
}

std::string format_safetensors_header(const Path& path, std::span<const PlannedTensor* const> tensors) {
  Json header;
  header[kMetadata]["format"] = "pt";  // transformers refuses a file without it
  int64_t end = 0;
  for (const PlannedTensor* tensor : tensors) {
    const int64_t bytes = planned_bytes(path, *tensor);
    if (header.contains(tensor->name))
      fail("cannot write {}: the name \"{}\" is taken.", path.string(), tensor->name);
    Json& entry = header[tensor->name];
    entry["dtype"] = tensor->dtype;
    entry["shape"] = tensor->shape;
    entry["data_offsets"] = std::vector{end, end + bytes};
    end += bytes;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return text;
}

void reject_safetensors(const Path& path, std::string_view cause) {
  reject("{} is not a valid safetensors file: {}. Download or copy it again.", path.string(), cause);
}

}  // namespace ringtune
