// Lets the Python tests call the tokenizer and the regular expressions.
//
//   tokenizer_probe encode|encode_plain|encode_pair|decode|decode_plain|id_of|token_of TOKENIZER_JSON
//   tokenizer_probe convert FOLDER    (a model type in, the tokenizer.json for its vocab.json out)
//   tokenizer_probe full_match PATTERN
//
// Standard input and output are records: a 32-bit size, then text or 32-bit ids. Several threads share the
// work, so every test is also a test of thread safety.
#include <cstring>
#include <functional>
#include <future>
#include <iostream>

#include "core/support/error.h"
#include "core/text/regex.h"
#include "core/text/tokenizer.h"
#include "core/text/vocabulary_files.h"

namespace ringtune {
namespace {

using Operation = std::function<std::string(const std::string&)>;

std::string packed(const std::vector<int32_t>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int32_t)};
}

std::vector<int32_t> unpacked(std::string_view bytes) {
  std::vector<int32_t> numbers(bytes.size() / sizeof(int32_t));
  if (!numbers.empty()) std::memcpy(numbers.data(), bytes.data(), numbers.size() * sizeof(int32_t));
  return numbers;
}

std::string convert(const Path& folder, const std::string& model_type) {
  const auto if_present = [&](const char* name) {
    return exists(folder / name) ? std::optional(folder / name) : std::nullopt;
  };
  return as_tokenizer_json({if_present("vocab.txt").value_or(folder / "vocab.json"),
                            if_present("vocab.txt") ? std::nullopt : std::optional(folder / "merges.txt"),
                            if_present("tokenizer_config.json"), if_present("special_tokens_map.json"),
                            if_present("added_tokens.json"), model_type});
}

// A zero byte parts the two texts.
std::string encode_pair(const Tokenizer& tokenizer, const std::string& texts) {
  const auto& [before, between, after] = tokenizer.pair_frame();
  const size_t middle = texts.find('\0');
  return packed(before) + packed(tokenizer.encode(texts.substr(0, middle), false)) + packed(between) +
         packed(tokenizer.encode(texts.substr(middle + 1), false)) + packed(after);
}

Operation find_operation(const std::string& name, const std::string& argument) {
  if (name == "convert") return [=](const std::string& model_type) { return convert(argument, model_type); };
  if (name == "full_match") {
    return
        [regex = Regex(argument)](const std::string& text) { return regex.full_match(text) ? "yes" : "no"; };
  }
  const Tokenizer tokenizer(argument);
  if (name == "encode" || name == "encode_plain") {
    return [=](const std::string& text) { return packed(tokenizer.encode(text, name == "encode")); };
  }
  if (name == "encode_pair") return [=](const std::string& texts) { return encode_pair(tokenizer, texts); };
  if (name == "decode" || name == "decode_plain") {
    return [=](const std::string& ids) { return tokenizer.decode(unpacked(ids), name == "decode_plain"); };
  }
  if (name == "id_of")
    return [=](const std::string& token) { return packed({tokenizer.id_of(token).value_or(-1)}); };
  if (name == "token_of")
    return [=](const std::string& id) { return tokenizer.token_of(unpacked(id).at(0)).value_or(""); };
  fail("There is no operation {}.", name);
}

std::vector<std::string> read_records() {
  const std::string input = read_file("/dev/stdin");
  std::vector<std::string> records;
  for (size_t at = 0; at < input.size(); at += sizeof(int32_t) + records.back().size()) {
    const int32_t size = unpacked(input.substr(at, sizeof(int32_t))).at(0);
    records.push_back(input.substr(at + sizeof(int32_t), size));
  }
  return records;
}

void answer(const Operation& operation) {
  constexpr size_t kThreads = 3;
  std::vector<std::string> records = read_records();
  std::vector<std::future<void>> workers(kThreads);
  for (size_t first = 0; first < kThreads; ++first) {
    workers[first] = std::async(std::launch::async, [&, first] {
      for (size_t index = first; index < records.size(); index += kThreads)
        records[index] = operation(records[index]);
    });
  }
  for (auto& worker : workers) worker.get();
  for (const std::string& record : records)
    std::cout << packed({static_cast<int32_t>(record.size())}) << record;
}

}  // namespace
}  // namespace ringtune

int main(int argc, char** argv) {
  try {
    if (argc != 3) ringtune::fail("Usage: tokenizer_probe OPERATION TOKENIZER_JSON|PATTERN");
    ringtune::answer(ringtune::find_operation(argv[1], argv[2]));
    return 0;
  } catch (const ringtune::Error& error) {
    std::cerr << error.what() << '\n';
    return static_cast<int>(error.status());
  }
}
