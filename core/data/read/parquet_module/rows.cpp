#include "core/data/read/parquet_module/rows.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>

#include <stdexcept>

namespace ringtune {
namespace {

using arrow::Array;
using arrow::Type;

constexpr std::string_view kJsonType = "arrow.json";

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// Invalid UTF-8 passes through, for the program to report with its row.
void append_string(std::string_view text, std::string& json) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  json += '"';
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) < ' ') {
      json += {'\\', 'u', '0', '0', kDigits[byte / 16], kDigits[byte % 16]};
      continue;
    }
    if (byte == '"' || byte == '\\') json += '\\';
    json += byte;
  }
  json += '"';
}

// Older writers store text as binary. Other bytes, such as an image's, are only counted.
void append_bytes(std::string_view bytes, bool is_text, std::string& json) {
  if (is_text || arrow::util::ValidateUTF8(bytes)) {
    append_string(bytes, json);
  } else {
    json += R"({"bytes":)" + std::to_string(bytes.size()) + '}';
  }
}

void append_value(const Array& array, int64_t index, std::string& json);

template <class List>
void append_list(const Array& array, int64_t index, std::string& json) {
  const auto& list = static_cast<const List&>(array);
  json += '[';
  for (int64_t item = 0; item < list.value_length(index); ++item) {
    if (item > 0) json += ',';
    append_value(*list.values(), list.value_offset(index) + item, json);
  }
  json += ']';
}

void append_struct(const arrow::StructArray& array, int64_t index, std::string& json) {
  json += '{';
  for (int field = 0; field < array.num_fields(); ++field) {
    if (field > 0) json += ',';
    append_string(array.type()->field(field)->name(), json);
    json += ':';
    append_value(*array.field(field), index, json);
  }
  json += '}';
}

void append_map(const arrow::MapArray& map, int64_t index, std::string& json) {
  json += '{';
  for (int64_t entry = map.value_offset(index); entry < map.value_offset(index + 1); ++entry) {
    if (entry > map.value_offset(index)) json += ',';
    append_string(checked(map.keys()->GetScalar(entry))->ToString(), json);
    json += ':';
    append_value(*map.items(), entry, json);
  }
  json += '}';
}

// Numbers and booleans as they are; dates, times and the like as strings.
void append_scalar(const Array& array, int64_t index, std::string& json) {
  const std::string text = checked(array.GetScalar(index))->ToString();
  const Type::type type = array.type_id();
  if (arrow::is_floating(type) && (text.ends_with("nan") || text.ends_with("inf"))) {
    json += "null";
  } else if (type == Type::BOOL || arrow::is_numeric(type) || arrow::is_decimal(type)) {
    json += text;
  } else {
    append_string(text, json);
  }
}

void append_extension(const arrow::ExtensionArray& array, int64_t index, std::string& json) {
  if (array.extension_type()->extension_name() != kJsonType) {
    append_value(*array.storage(), index, json);
    return;
  }
  const auto scalar = checked(array.storage()->GetScalar(index));
  json += static_cast<const arrow::BaseBinaryScalar&>(*scalar).view();
}

void append_value(const Array& array, int64_t index, std::string& json) {
  const Type::type type = array.type_id();
  if (array.IsNull(index)) {
    json += "null";
  } else if (arrow::is_binary_like(type)) {
    append_bytes(static_cast<const arrow::BinaryArray&>(array).GetView(index), type == Type::STRING, json);
  } else if (arrow::is_large_binary_like(type)) {
    append_bytes(static_cast<const arrow::LargeBinaryArray&>(array).GetView(index),
                 type == Type::LARGE_STRING, json);
  } else if (arrow::is_binary_view_like(type)) {
    append_bytes(static_cast<const arrow::BinaryViewArray&>(array).GetView(index), type == Type::STRING_VIEW,
                 json);
  } else if (type == Type::FIXED_SIZE_BINARY) {
    append_bytes(static_cast<const arrow::FixedSizeBinaryArray&>(array).GetView(index), false, json);
  } else if (type == Type::LIST) {
    append_list<arrow::ListArray>(array, index, json);
  } else if (type == Type::LARGE_LIST) {
    append_list<arrow::LargeListArray>(array, index, json);
  } else if (type == Type::FIXED_SIZE_LIST) {
    append_list<arrow::FixedSizeListArray>(array, index, json);
  } else if (type == Type::STRUCT) {
    append_struct(static_cast<const arrow::StructArray&>(array), index, json);
  } else if (type == Type::MAP) {
    append_map(static_cast<const arrow::MapArray&>(array), index, json);
  } else if (type == Type::DICTIONARY) {
    const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
    append_value(*coded.dictionary(), coded.GetValueIndex(index), json);
  } else if (type == Type::EXTENSION) {
    append_extension(static_cast<const arrow::ExtensionArray&>(array), index, json);
  } else {
    append_scalar(array, index, json);
  }
}

// Holds a page of each column and one batch, however large the file's row groups are.
class ArrowRows final : public ParquetRows {
 public:
  ArrowRows(const char* path, bool is_stream) {
    arrow::util::InitializeUTF8();
    if (is_stream) {
      batches_ =
          checked(arrow::ipc::RecordBatchStreamReader::Open(checked(arrow::io::ReadableFile::Open(path))));
      return;
    }
    parquet::ReaderProperties pages(arrow::system_memory_pool());
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(64);
    batches.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path, /*memory_map=*/false, pages));
    file_ = checked(builder.memory_pool(arrow::system_memory_pool())->properties(batches)->Build());
    batches_ = checked(file_->GetRecordBatchReader());
    count_ = file_->parquet_reader()->metadata()->num_rows();
  }

  int64_t count() const override { return count_; }

  std::string features() const override {
    const auto metadata =
        file_ ? file_->parquet_reader()->metadata()->key_value_metadata() : batches_->schema()->metadata();
    return metadata ? metadata->Get("huggingface").ValueOr("") : "";
  }

  bool has_json() const override {
    return batches_->schema()->ToString().find(kJsonType) != std::string::npos;
  }

  bool next(std::string& json) override {
    while (!batch_ || index_ == batch_->length()) {
      const std::shared_ptr<arrow::RecordBatch> batch = checked(batches_->Next());
      if (!batch) {
        if (rows_read_ < count_) throw std::runtime_error("it holds fewer rows than it states");
        return false;
      }
      batch_ = checked(batch->ToStructArray());
      // A stream's offsets come straight from the file.
      check(file_ ? batch_->Validate() : batch_->ValidateFull());
      index_ = 0;
    }
    json.clear();
    append_struct(*batch_, index_++, json);
    ++rows_read_;
    return true;
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;  // null for a stream
  std::shared_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::StructArray> batch_;
  int64_t index_ = 0;  // in batch_
  int64_t rows_read_ = 0;
  int64_t count_ = 0;
};

}  // namespace

ParquetRows* ringtune_open_parquet(const char* path, bool is_stream) {
  return new ArrowRows(path, is_stream);
}

}  // namespace ringtune
