#include "core/tensor_files/zip_archive.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/units.h"
#include "core/tensor_files/tensor_file.h"

// The records are those of PKWARE's APPNOTE.TXT, section 4.3. No library serves here: Debian 12's minizip
// misreads zip64 sizes, libzip gives no offsets, and LibTorch's reader does not say what is compressed.
namespace ringtune {
namespace {

constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kDirectoryEntry = "PK\x01\x02";
constexpr std::string_view kEnd = "PK\x05\x06";
constexpr std::string_view kEnd64 = "PK\x06\x06";
constexpr std::string_view kEnd64Locator = "PK\x06\x07";
constexpr int64_t kLocalHeaderBytes = 30;
constexpr int64_t kEndBytes = 22;
constexpr int64_t kEnd64Bytes = 56;
constexpr int64_t kEnd64LocatorBytes = 20;
constexpr int64_t kLongestComment = 0xFFFF;
constexpr int64_t kLongestDirectory = 32 * kMiB;
constexpr uint64_t kZip64Field = 1;
constexpr uint64_t kSeeZip64Field = 0xFFFFFFFF;
constexpr const char* kDamaged = "its zip directory is damaged";

struct Entry {
  std::string name;
  uint64_t header_offset = 0;
  uint64_t bytes = 0;
};

class ZipReader {
 public:
  explicit ZipReader(const File& file) : file_(file), size_(file.size()) {}

  std::map<std::string, Extent> members() const {
    const Extent extent = find_directory();
    if (extent.bytes > kLongestDirectory) {
      reject_torch_content(file_.path(),
                           "its zip directory is larger than " + format_bytes(kLongestDirectory));
    }
    const std::string bytes = read(extent);
    ByteReader directory = reader_of(bytes);
    std::map<std::string, Extent> members;
    while (!directory.rest().empty()) {
      const Entry entry = take_entry(directory);
      if (!members.emplace(entry.name, find_data(entry)).second) {
        reject_torch_file(file_.path(), fmt::format("it has \"{:.200}\" twice", entry.name));
      }
    }
    return members;
  }

 private:
  ByteReader reader_of(std::string_view bytes) const { return {file_.path(), bytes, kDamaged}; }
  std::string read(Extent extent) const { return read_bytes(file_, extent.offset, extent.bytes); }

  Extent inside_file(uint64_t offset, uint64_t bytes) const {
    const auto size = static_cast<uint64_t>(size_);
    if (offset > size || bytes > size - offset)
      reject_torch_file(file_.path(), "its zip directory points beyond its end");
    return {static_cast<int64_t>(offset), static_cast<int64_t>(bytes)};
  }

  void take_signature(ByteReader& record, std::string_view signature) const {
    if (record.take(signature.size()) != signature) reject_torch_file(file_.path(), kDamaged);
  }

  Extent find_directory() const {
    const int64_t tail_bytes = std::min(size_, kEnd64LocatorBytes + kEndBytes + kLongestComment);
    const std::string tail_text = read({size_ - tail_bytes, tail_bytes});
    const std::string_view tail = tail_text;
    const size_t at =
        tail_bytes < kEndBytes ? std::string_view::npos : tail.rfind(kEnd, tail_bytes - kEndBytes);
    if (at == std::string_view::npos)
      reject_torch_file(file_.path(), "it is cut off before its zip directory ends");

    if (at >= kEnd64LocatorBytes && tail.substr(at - kEnd64LocatorBytes).starts_with(kEnd64Locator)) {
      ByteReader locator = reader_of(tail.substr(at - kEnd64LocatorBytes));
      locator.take(8);  // signature, disk
      const std::string bytes = read(inside_file(locator.number(8), kEnd64Bytes));
      ByteReader end = reader_of(bytes);
      take_signature(end, kEnd64);
      end.take(36);  // length, versions, disks, counts
      return take_extent(end, 8);
    }
    ByteReader end = reader_of(tail.substr(at));
    end.take(12);  // signature, disks, counts
    return take_extent(end, 4);
  }

  Extent take_extent(ByteReader& end, size_t width) const {
    const uint64_t bytes = end.number(width);
    return inside_file(end.number(width), bytes);
  }

  Entry take_entry(ByteReader& directory) const {
    Entry entry;
    take_signature(directory, kDirectoryEntry);
    directory.take(4);  // versions
    const bool encrypted = (directory.number(2) & 1U) != 0;
    const bool compressed = directory.number(2) != 0;
    directory.take(8);  // time, date, checksum
    uint64_t stored_bytes = directory.number(4);
    entry.bytes = directory.number(4);
    const uint64_t name_bytes = directory.number(2);
    const uint64_t extra_bytes = directory.number(2);
    const uint64_t comment_bytes = directory.number(2);
    directory.take(8);  // disk, attributes
    entry.header_offset = directory.number(4);
    entry.name = directory.take(name_bytes);
    ByteReader extras = reader_of(directory.take(extra_bytes));
    directory.take(comment_bytes);

    while (extras.rest().size() >= 4) {
      const uint64_t kind = extras.number(2);
      ByteReader field = reader_of(extras.take(extras.number(2)));
      if (kind != kZip64Field) continue;
      for (uint64_t* value : {&entry.bytes, &stored_bytes, &entry.header_offset}) {
        if (*value == kSeeZip64Field) *value = field.number(8);
      }
    }
    if (encrypted || compressed) {
      reject_torch_content(
          file_.path(),
          fmt::format("its member \"{:.200}\" is {}, so another program than torch.save packed it",
                      entry.name, encrypted ? "encrypted" : "compressed"));
    }
    if (stored_bytes != entry.bytes) reject_torch_file(file_.path(), kDamaged);
    return entry;
  }

  // Only the member's own header knows of the padding that aligns its data.
  Extent find_data(const Entry& entry) const {
    const std::string bytes = read(inside_file(entry.header_offset, kLocalHeaderBytes));
    ByteReader header = reader_of(bytes);
    take_signature(header, kLocalHeader);
    header.take(22);  // what the directory repeats
    const uint64_t name_bytes = header.number(2);
    const uint64_t extra_bytes = header.number(2);
    return inside_file(entry.header_offset + kLocalHeaderBytes + name_bytes + extra_bytes, entry.bytes);
  }

  const File& file_;
  int64_t size_;
};

}  // namespace

std::map<std::string, Extent> list_zip_members(const File& file) { return ZipReader(file).members(); }

}  // namespace ringtune
