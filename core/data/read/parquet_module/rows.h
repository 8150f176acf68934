#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// All that the program knows of the module that links Apache Arrow. Arrow is some 50 MB, so only a run that
// meets a Parquet file loads it. Failures are std::exceptions.
namespace ringtune {

inline constexpr std::string_view kParquetModule = "libringtune_parquet.so";

class ParquetRows {
 public:
  virtual ~ParquetRows() = default;

  // 0 for a stream, which does not say.
  virtual int64_t count() const = 0;
  // What the datasets library says of the columns, as JSON. Empty when another program wrote the file.
  virtual std::string features() const = 0;
  // Whether some values are of Arrow's JSON type, whose objects keep their own keys.
  virtual bool has_json() const = 0;
  // The next row as a JSON object. False at the end.
  virtual bool next(std::string& json) = 0;
};

// Opens a Parquet file, or a stream in Arrow's own format. The caller owns the result.
extern "C" ParquetRows* ringtune_open_parquet(const char* path, bool is_stream);

}  // namespace ringtune
