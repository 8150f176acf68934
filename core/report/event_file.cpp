#include "core/report/event_file.h"

#include <boost/crc.hpp>

#include <array>
#include <bit>

#include "core/support/environment.h"

namespace ringtune {
namespace {

// The field numbers of TensorFlow's event.proto and summary.proto.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum ValueField { kTag = 1, kSimpleValue = 2 };
constexpr int kValueOfSummary = 1;
constexpr int kStatusOfSession = 1;
constexpr int kSessionStarts = 1;

template <class Number>
std::string bytes_of(Number number) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 128; number /= 128) bytes += static_cast<char>(number % 128 + 128);
  return bytes + static_cast<char>(number);
}

// Protocol buffers' wire types 0, 1, 2 and 5.
std::string whole_field(int field, int64_t value) { return varint(8UL * field) + varint(value); }
std::string double_field(int field, double value) { return varint(8UL * field + 1) + bytes_of(value); }
std::string bytes_field(int field, const std::string& bytes) {
  return varint(8UL * field + 2) + varint(bytes.size()) + bytes;
}
std::string float_field(int field, float value) { return varint(8UL * field + 5) + bytes_of(value); }

// A TFRecord follows its length, and its content, with a masked CRC-32C.
std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + bytes_of<uint32_t>(std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads the files in the order of their names.
Path new_file_in(const Path& folder) {
  std::error_code ignored;  // opening the file reports it better
  std::filesystem::create_directories(folder, ignored);
  return folder / fmt::format("events.out.tfevents.{:.6f}.{}", seconds_since_1970(), host_name());
}

}  // namespace

EventFile::EventFile(const Path& folder, int64_t first_step) : file_(new_file_in(folder), std::nullopt) {
  add_event(0, bytes_field(kFileVersion, "brain.Event:2"));
  add_event(first_step, bytes_field(kSessionLog, whole_field(kStatusOfSession, kSessionStarts)));
}

void EventFile::add_metrics(const OrderedJson& line) {
  constexpr std::string_view kEval = "eval_";
  std::string values;
  for (const auto& [name, value] : line.items()) {
    if (name == "step" || !value.is_number()) continue;
    const std::string tag = name.starts_with(kEval) ? "eval/" + name.substr(kEval.size()) : "train/" + name;
    values +=
        bytes_field(kValueOfSummary, bytes_field(kTag, tag) + float_field(kSimpleValue, value.get<float>()));
  }
  add_event(line.at("step").get<int64_t>(), bytes_field(kSummary, values));
}

void EventFile::add_event(int64_t step, const std::string& content) {
  const std::string event =
      double_field(kWallTime, seconds_since_1970()) + whole_field(kStep, step) + content;
  file_.add(with_checksum(bytes_of<uint64_t>(event.size())) + with_checksum(event));
}

}  // namespace ringtune
