// What has no counterpart in transformers: our defaults, and the refusals.
#include <cmath>

#include "core/options/generation_options.h"
#include "tests/core/generate/advance_on_cpu.h"
#include "tests/support/helpers.h"

namespace ringtune {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

GenerationSettings read(std::string_view json, const GenerationOptions& options = {},
                        TokenId taught_eos = -1) {
  const TemporaryFolder folder;
  const std::string_view config =
      R"({"is_encoder_decoder": true, "decoder_start_token_id": 2, "num_beams": 7})";
  return read_generation_settings(options,
                                  {.config_json = folder.write("config.json", config),
                                   .generation_config_json = folder.write("generation_config.json", json),
                                   .vocabulary = 4,
                                   .max_positions = 300,
                                   .taught_eos = taught_eos});
}

TEST(Settings, AnEmptyFileIsGreedyAndHidesTheLegacyFields) {
  EXPECT_EQ(describe(read("{}")), "greedy, max_new_tokens 256, no EOS");
}

TEST(Settings, AreDescribedInALine) {
  EXPECT_EQ(describe(read(R"({"num_beams": 4, "length_penalty": 2.0, "early_stopping": true, "min_length": 56,
                              "max_length": 142, "no_repeat_ngram_size": 3, "eos_token_id": 2})")),
            "4 beams, length_penalty 2, early_stopping true, min_length 56, max_length 142, "
            "no_repeat_ngram_size 3, ends at id 2");
  EXPECT_EQ(describe(read(R"({"temperature": 2, "top_k": 3, "top_p": 0.1, "eos_token_id": [1, 2]})",
                          {.do_sample = true, .temperature = 0.7, .top_k = 0, .top_p = 0.8})),
            "sampling, temperature 0.7, top_p 0.8, max_new_tokens 256, ends at id 1 or 2");
}

TEST(Settings, NeverPassTheModelsPositions) {
  EXPECT_EQ(read("{}").most_new_tokens(10), 256);
  EXPECT_EQ(read("{}").most_new_tokens(299), 1);
  EXPECT_EQ(read("{}").most_new_tokens(400), 0);
  EXPECT_EQ(read(R"({"max_length": 4096})").most_new_tokens(10), 290);
}

TEST(Settings, TheUsersLimitsReplaceTheFiles) {
  EXPECT_EQ(read(R"({"max_new_tokens": 5})", {.generation_max_length = 50}).most_new_tokens(10), 40);
  EXPECT_EQ(read(R"({"max_length": 5})", {.max_new_tokens = 50}).most_new_tokens(10), 50);
  const GenerationSettings both = read("{}", {.max_new_tokens = 20, .generation_max_length = 50});
  EXPECT_EQ(both.most_new_tokens(10), 20);
  EXPECT_EQ(both.most_new_tokens(45), 5);
  EXPECT_THAT(rejection([] { read("{}", {.max_new_tokens = 5, .min_new_tokens = 6}); }),
              HasSubstr("--min_new_tokens is 6"));
}

TEST(Settings, TheTaughtEosJoinsTheFiles) {
  EXPECT_THAT(read(R"({"eos_token_id": [2, 1]})", {}, 3).eos_ids, ElementsAre(2, 1, 3));
  EXPECT_THAT(read(R"({"eos_token_id": 3})", {}, 3).eos_ids, ElementsAre(3));
  EXPECT_THAT(rejection([] { read("{}", {}, 4); }), HasSubstr("id 4"));
}

TEST(Settings, WhatChangesNothingIsAccepted) {
  EXPECT_EQ(describe(read(R"({"temperature": 0, "typical_p": 0.5, "num_beam_groups": 1, "guidance_scale": 1.0,
      "stop_strings": null, "token_healing": false, "cache_implementation": "hybrid", "pad_token_id": -1,
      "encoder_no_repeat_ngram_size": 0, "suppress_tokens": [], "chat_format": "chatml"})")),
            describe(read("{}")));
}

TEST(Settings, AreRefusedByName) {
  // The first field of each is at fault.
  for (const std::string_view fields : {
           R"("stop_strings": ["."])",
           R"("num_return_sequences": 2)",
           R"("encoder_no_repeat_ngram_size": 3)",
           R"("sequence_bias": [[[1], 2.0]])",
           R"("penalty_alpha": 0.6)",
           R"("typical_p": 0.5, "do_sample": true)",
           R"("num_beam_groups": 2, "num_beams": 4)",
           R"("renormalize_logits": true, "num_beams": 4)",
           R"("eos_token_id": 4)",
           R"("eos_token_id": [1, -1])",
           R"("eos_token_id": "</s>")",
           R"("eos_token_id": [[1]])",
           R"("forced_bos_token_id": [0, 1])",
           R"("forced_eos_token_id": 4294967297)",
           R"("begin_suppress_tokens": [1.5])",
           R"("forced_eos_token_id": 2, "suppress_tokens": [2])",
           R"("bad_words_ids": [1])",
           R"("bad_words_ids": [[]])",
           R"("bad_words_ids": [[1, 9]])",
           R"("num_beams": 0)",
           R"("do_sample": true, "num_beams": 2)",
           R"("do_sample": "yes")",
           R"("temperature": 0, "do_sample": true)",
           R"("top_p": 1.5, "do_sample": true)",
           R"("top_k": -1, "do_sample": true)",
           R"("repetition_penalty": 0)",
           R"("early_stopping": "always", "num_beams": 2)",
           R"("max_new_tokens": 0)",
           R"("min_length": 9, "max_length": 8)",
           R"("min_new_tokens": 9, "max_new_tokens": 8)",
           R"("decoder_start_token_id": 0)",
       }) {
    const std::string name(fields.substr(1, fields.find('"', 1) - 1));
    EXPECT_THAT(rejection([&] { read(fmt::format("{{{}}}", fields)); }),
                AllOf(HasSubstr("generation_config.json"), HasSubstr(name)));
  }
}

class EverySearch : public testing::TestWithParam<const char*> {
 protected:
  std::vector<Search::Branch> first_step(const std::vector<float>& logits,
                                         const std::vector<TokenId>& prompt = {1}) {
    return advance_on_cpu(*start_search(settings, prompt, 0), settings, logits);
  }

  GenerationSettings settings = read(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, EverySearch,
                         testing::Values("{}", R"({"do_sample": true, "top_p": 0.9})",
                                         R"({"num_beams": 8})"));

TEST_P(EverySearch, FailsOnScoresThatAreNotNumbers) {
  for (const std::vector<float>& logits :
       {std::vector<float>{0, 1, NAN, 2}, {0, INFINITY, 1, 2}, std::vector<float>(4, -INFINITY)}) {
    EXPECT_THAT(rejection([&] { first_step(logits); }, ExitStatus::kFailed), HasSubstr("NaN or infinite"));
  }
  EXPECT_THAT(rejection([&] { first_step({0, 1, 2}); }, ExitStatus::kFailed), HasSubstr("0 choices"));
}

TEST_P(EverySearch, NeverTakesAnImpossibleToken) {
  settings.suppress_tokens = {0};
  EXPECT_THAT(first_step({9, -INFINITY, -5, -INFINITY}), ElementsAre(testing::FieldsAre(0, 2)));
  settings.suppress_tokens = {0, 1, 2, 3};
  EXPECT_THAT(rejection([&] { first_step({0, 1, 2, 3}); }), HasSubstr("forbid every token"));
}

TEST_P(EverySearch, RefusesAPromptThatItCannotContinue) {
  EXPECT_THAT(rejection([&] { first_step({0, 1, 2, 3}, std::vector<TokenId>(300)); }), HasSubstr("no room"));
  EXPECT_THAT(rejection([&] { first_step({0, 1, 2, 3}, {4}); }), HasSubstr("id 4"));
}

}  // namespace
}  // namespace ringtune
