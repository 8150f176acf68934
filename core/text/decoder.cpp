#include "core/text/decoder.h"

#include "core/text/byte_alphabet.h"
#include "core/text/utf8.h"

namespace ringtune::text {
namespace {

using Tokens = std::vector<std::string>;

void replace_in(std::string& token, const Pattern& pattern, std::string_view content) {
  Piece piece{std::move(token)};
  piece.replace(pattern, content);
  token = std::move(piece.text);
}

}  // namespace

Decoder joining_decoder(std::string separator) {
  return [separator = std::move(separator)](Tokens& tokens) {
    std::string joined;
    for (size_t index = 0; index < tokens.size(); ++index) {
      if (index > 0) joined += separator;
      joined += tokens[index];
    }
    tokens = {std::move(joined)};
  };
}

Decoder byte_level_decoder() {
  return [](Tokens& tokens) {
    std::string bytes;
    // Added tokens are plain text, and may lie outside the alphabet.
    for (const std::string& token : tokens) bytes += from_byte_level(token).value_or(token);
    tokens = {repair_utf8(bytes)};
  };
}

Decoder byte_fallback_decoder() {
  return [](Tokens& tokens) {
    Tokens decoded;
    std::string bytes;
    const auto finish_run = [&] {
      if (!is_utf8(bytes)) {
        decoded.insert(decoded.end(), bytes.size(), std::string(kReplacementCharacter));
      } else if (!bytes.empty()) {
        decoded.push_back(bytes);
      }
      bytes.clear();
    };
    for (std::string& token : tokens) {
      if (const std::optional<char> byte = from_fallback_token(token)) {
        bytes += *byte;
      } else {
        finish_run();
        decoded.push_back(std::move(token));
      }
    }
    finish_run();
    tokens = std::move(decoded);
  };
}

Decoder metaspace_decoder(const Metaspace& metaspace) {
  const bool was_prepended = metaspace.prepend != Metaspace::Prepend::kNever;
  return [was_prepended, marker = literal_pattern(metaspace.replacement)](Tokens& tokens) {
    for (size_t index = 0; index < tokens.size(); ++index) {
      replace_in(tokens[index], marker, index == 0 && was_prepended ? "" : " ");
    }
  };
}

Decoder word_piece_decoder(std::string continuation, bool cleans_up) {
  std::vector<std::pair<Pattern, std::string>> cleanups;
  const std::initializer_list<std::pair<const char*, const char*>> all{
      {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
      {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [from, to] : all) {
    if (cleans_up) cleanups.emplace_back(literal_pattern(from), to);
  }
  return [continuation = std::move(continuation), cleanups](Tokens& tokens) {
    for (size_t index = 0; index < tokens.size(); ++index) {
      std::string& token = tokens[index];
      const bool continues = index > 0 && token.starts_with(continuation);
      if (continues) token.erase(0, continuation.size());
      if (index > 0 && !continues) token.insert(token.begin(), ' ');
      for (const auto& [pattern, content] : cleanups) replace_in(token, pattern, content);
    }
  };
}

Decoder replace_decoder(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Tokens& tokens) {
    for (std::string& token : tokens) replace_in(token, pattern, content);
  };
}

Decoder strip_decoder(std::string character, int64_t from_start, int64_t from_end) {
  return [character = std::move(character), from_start, from_end](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view kept = token;
      for (int64_t n = 0; n < from_start && kept.starts_with(character); ++n)
        kept.remove_prefix(character.size());
      for (int64_t n = 0; n < from_end && kept.ends_with(character); ++n)
        kept.remove_suffix(character.size());
      token = std::string(kept);
    }
  };
}

Decoder decoder_sequence(std::vector<Decoder> steps) {
  return [steps = std::move(steps)](Tokens& tokens) {
    for (const Decoder& step : steps) step(tokens);
  };
}

}  // namespace ringtune::text
