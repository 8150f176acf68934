#include "core/data/read/parquet.h"

#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <charconv>

#include "core/data/read/json_cells.h"
#include "core/data/read/parquet_module/rows.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

using OpenRows = decltype(&ringtune_open_parquet);

// The loader names the Arrow that it lacks: libarrow.so.2701 is in pyarrow 27.1.
std::string how_to_get_parquet(std::string_view cause) {
  constexpr std::string_view kSuffix = ".so.";
  int release = 0;
  const size_t at = cause.find(kSuffix);
  if (at != std::string_view::npos && (cause.starts_with("libarrow") || cause.starts_with("libparquet")))
    std::from_chars(cause.data() + at + kSuffix.size(), cause.data() + cause.size(), release);
  if (release == 0) return "Build ringtune again with pyarrow 21 or newer installed, as make does";
  return fmt::format("Run `pip install 'pyarrow=={}.{}.*'`", release / 100, release % 100);
}

// The module lies beside the program, or one folder up from a test program. It is never unloaded.
OpenRows load_module(const Path& data, std::string_view format) {
  std::error_code error;
  const Path folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  std::string cause = fmt::format("there is no {} in {}", kParquetModule, folder.string());
  for (const Path& module : {folder / kParquetModule, folder.parent_path() / kParquetModule}) {
    if (!exists(module, error)) continue;
    void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (void* entry = library ? dlsym(library, "ringtune_open_parquet") : nullptr)
      return reinterpret_cast<OpenRows>(entry);
    cause = dlerror();
    break;
  }
  reject(
      "{} is {} {} file, but the Parquet extra is not installed ({}). {}, or export the data as JSON "
      "Lines.",
      data.string(), format == "Arrow" ? "an" : "a", format, cause, how_to_get_parquet(cause));
}

class ParquetReader final : public RecordReader {
 public:
  ParquetReader(const Path& path, bool is_stream)
      : path_(path), format_(is_stream ? "Arrow" : "Parquet"), bytes_(File(path, O_RDONLY).size()) {
    const OpenRows open_rows = load_module(path, format_);
    rows_.reset(through_arrow([&] { return open_rows(path.c_str(), is_stream); }));
    is_padded_ = !rows_->has_json();
  }

  bool next(Record& record) override {
    if (!through_arrow([&] { return rows_->next(json_); })) return false;
    record.line = ++rows_read_;
    record.is_padded = is_padded_;
    record.fault = std::ssize(json_) > kMaxRowBytes ? "it is longer than " + format_bytes(kMaxRowBytes)
                                                    : read_cells(json_, record.cells);
    if (!record.fault.empty())
      record.fault = fmt::format("the row cannot be read: {}. Correct or remove it.", record.fault);
    return true;
  }

  int64_t bytes_read() const override {
    if (rows_read_ >= rows_->count()) return bytes_;
    const double share = static_cast<double>(rows_read_) / static_cast<double>(rows_->count());
    return static_cast<int64_t>(share * static_cast<double>(bytes_));
  }
  std::string format() const override { return format_; }

  std::vector<std::string> class_names(const std::string& column) const override {
    const Json metadata = Json::parse(rows_->features(), nullptr, /*allow_exceptions=*/false);
    const auto pointer = Json::json_pointer("/info/features") / column / "names";
    if (!metadata.contains(pointer)) return {};
    const Json& names = metadata[pointer];
    if (!names.is_array() || !std::ranges::all_of(names, &Json::is_string)) return {};
    return names.get<std::vector<std::string>>();
  }

 private:
  template <class Action>
  std::invoke_result_t<Action> through_arrow(const Action& action) const {
    try {
      return action();
    } catch (const std::exception& error) {
      const std::string_view cause = error.what();
      reject("{} cannot be read as {} ({}). It may be cut off or damaged: copy or write it again.",
             path_.string(), format_, cause.substr(0, std::min<size_t>(cause.find('\n'), 300)));
    }
  }

  Path path_;
  std::string format_;
  int64_t bytes_;
  std::unique_ptr<ParquetRows> rows_;
  std::string json_;
  int64_t rows_read_ = 0;
  bool is_padded_ = true;
};

}  // namespace

std::unique_ptr<RecordReader> open_parquet(const Path& path, bool is_arrow_stream) {
  return std::make_unique<ParquetReader>(path, is_arrow_stream);
}

}  // namespace ringtune
