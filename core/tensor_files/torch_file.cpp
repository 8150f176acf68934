#include "core/tensor_files/torch_file.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/units.h"
#include "core/tensor_files/state_dict.h"
#include "core/tensor_files/zip_archive.h"

namespace ringtune {
namespace {

using Kind = PickleValue::Kind;
using Tensors = std::map<std::string, StoredTensor>;

constexpr int64_t kLongestPickle = 16 * kMiB;
// The integer that the old format's first pickle holds, and the one that its second holds.
constexpr std::string_view kOldMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr int64_t kOldVersion = 1001;
constexpr const char* kBigEndian = "it was saved on a big-endian machine";

std::string too_long() { return "its pickle is longer than " + format_bytes(kLongestPickle); }

// FOLDER/data.pkl describes the tensors, and FOLDER/data/KEY holds a storage.
Tensors read_zip_format(const File& file) {
  const std::map<std::string, Extent> members = list_zip_members(file);
  const std::string first = members.empty() ? "" : members.begin()->first;
  const std::string folder = first.substr(0, first.find('/')) + "/";
  const auto member = [&](const std::string& name) {
    const auto found = members.find(folder + name);
    if (found == members.end())
      reject_torch_file(file.path(), fmt::format("it is a zip archive without \"{:.200}\"", name));
    return found->second;
  };

  if (members.contains(folder + "byteorder")) {
    const Extent order = member("byteorder");
    if (read_bytes(file, order.offset, std::min<int64_t>(order.bytes, 8)) == "big")
      reject_torch_content(file.path(), kBigEndian);
  }
  const Extent description = member("data.pkl");
  if (description.bytes > kLongestPickle) reject_torch_content(file.path(), too_long());
  const std::string bytes = read_bytes(file, description.offset, description.bytes);
  ByteReader reader(file.path(), bytes, "its pickle is cut off");
  const Pickle pickle(reader, is_state_dict_global);

  std::map<std::string, Extent> storages;
  for (const auto& [key, size] : storage_sizes(file.path(), pickle)) {
    const Extent extent = storages[key] = member("data/" + key);
    if (extent.bytes != size.bytes) {
      reject_torch_file(file.path(), fmt::format("storage \"{:.200}\" has {} bytes, but should have {}", key,
                                                 extent.bytes, size.bytes));
    }
  }
  return locate_tensors(file, pickle, storages);
}

void take_old_preamble(ByteReader& reader) {
  const Pickle magic(reader, is_state_dict_global);
  const Pickle version(reader, is_state_dict_global);
  if (version.root().integer != kOldVersion)
    reject_torch_file(reader.path(), "its format's version is unknown");
  const Pickle machine(reader, is_state_dict_global);
  for (const auto& [key, value] : machine.root().entries) {
    if (key->text == "little_endian" && value->integer == 0) reject_torch_content(reader.path(), kBigEndian);
  }
}

// The storages follow each other in the order of `keys`, each after its count of elements.
std::map<std::string, Extent> find_old_storages(const File& file, int64_t offset, const PickleValue& keys,
                                                const std::map<std::string, StorageSize>& sizes) {
  constexpr int64_t kCountBytes = sizeof(int64_t);
  constexpr const char* kWrongKeys = "its list of storages does not match its tensors";
  const int64_t file_size = file.size();
  std::map<std::string, Extent> storages;
  for (const PickleValue* key : keys.items) {
    if (key->kind != Kind::kText || !sizes.contains(key->text) || storages.contains(key->text))
      reject_torch_file(file.path(), kWrongKeys);
    const StorageSize size = sizes.at(key->text);
    if (size.bytes > file_size - offset - kCountBytes)
      reject_torch_file(file.path(), "it is cut off inside its tensors");
    int64_t elements = 0;
    file.read_at(offset, std::as_writable_bytes(std::span(&elements, 1)));
    if (elements != size.elements) {
      reject_torch_file(file.path(), fmt::format("storage \"{:.200}\" has {} elements, but should have {}",
                                                 key->text, elements, size.elements));
    }
    storages[key->text] = {offset + kCountBytes, size.bytes};
    offset += kCountBytes + size.bytes;
  }
  if (storages.size() != sizes.size()) reject_torch_file(file.path(), kWrongKeys);
  // Bytes that were added to the last storage, as by a transfer in text mode, show only here.
  if (offset < file_size)
    reject_torch_file(file.path(), fmt::format("{} bytes follow its last tensor", file_size - offset));
  return storages;
}

Tensors read_old_format(const File& file) {
  const int64_t size = file.size();
  const std::string bytes = read_bytes(file, 0, std::min(size, kLongestPickle));
  ByteReader reader(file.path(), bytes,
                    size > kLongestPickle ? too_long() : "it is cut off inside its pickle");
  take_old_preamble(reader);
  const Pickle pickle(reader, is_state_dict_global);
  const Pickle keys(reader, is_state_dict_global);
  const int64_t data_start = std::ssize(bytes) - std::ssize(reader.rest());
  return locate_tensors(file, pickle,
                        find_old_storages(file, data_start, keys.root(), storage_sizes(file.path(), pickle)));
}

Tensors read_tensors(const File& file) {
  constexpr int64_t kStartBytes = 32;
  const Path& path = file.path();
  const std::string start = read_bytes(file, 0, std::min(file.size(), kStartBytes));
  if (start.starts_with("PK\x03\x04")) return read_zip_format(file);
  if (start.starts_with('\x80') && start.find(kOldMagic) != std::string::npos) return read_old_format(file);

  reject_lfs_pointer(path, start);
  if (start.find("{\"") == sizeof(uint64_t)) {
    reject(
        "{} is a safetensors file, whatever its name says. Rename it to model.safetensors, or in an adapter "
        "to adapter_model.safetensors.",
        path.string());
  }
  if (start.starts_with('<')) reject_torch_file(path, "it is a web page");
  if (start.size() < kStartBytes) reject_torch_file(path, start.empty() ? "it is empty" : "it is cut off");
  reject_torch_file(path, "it does not start as torch.save's files do");
}

}  // namespace

TorchFile::TorchFile(const Path& path) : TensorFile(path, read_tensors) {}

}  // namespace ringtune
