#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ringtune {

using ColumnNames = std::span<const std::string>;

// The names that public data sets give to their columns.
namespace usual_columns {

using Names = std::span<const std::string_view>;

struct NamePair {
  std::string_view first;
  std::string_view second;
};

// Each list is in order of preference.
inline constexpr auto kTexts =
    std::to_array<std::string_view>({"text", "sentence", "content", "review", "document", "tweet",
                                     "utterance", "comment", "message", "query", "question", "input"});
inline constexpr auto kTextPairs = std::to_array<NamePair>({{"text", "text_pair"},
                                                            {"sentence1", "sentence2"},
                                                            {"premise", "hypothesis"},
                                                            {"text1", "text2"},
                                                            {"text_a", "text_b"},
                                                            {"question1", "question2"},
                                                            {"question", "sentence"}});
inline constexpr auto kLabels = std::to_array<std::string_view>(
    {"label", "labels", "gold_label", "category", "class", "intent", "sentiment"});
inline constexpr auto kSourcesAndTargets = std::to_array<NamePair>({{"source", "target"},
                                                                    {"prompt", "completion"},
                                                                    {"document", "summary"},
                                                                    {"article", "highlights"},
                                                                    {"article", "summary"},
                                                                    {"article", "abstract"},
                                                                    {"dialogue", "summary"},
                                                                    {"text", "summary"},
                                                                    {"text", "target"},
                                                                    {"input", "output"},
                                                                    {"input", "target"},
                                                                    {"input_text", "target_text"},
                                                                    {"source_text", "target_text"},
                                                                    {"src", "tgt"},
                                                                    {"question", "answer"}});
inline constexpr auto kQuestionsAndAnswers = std::to_array<NamePair>(
    {{"prompt", "response"}, {"query", "response"}, {"question", "answer"}, {"question", "response"}});
inline constexpr auto kChosenAndRejected =
    std::to_array<NamePair>({{"chosen", "rejected"},
                             {"chosen_response", "rejected_response"},
                             {"response_chosen", "response_rejected"},
                             {"text_chosen", "text_rejected"},
                             {"preferred_output", "non_preferred_output"},
                             {"response", "rejected_response"},
                             {"messages", "rejected_messages"},
                             {"messages", "rejected_response"}});
inline constexpr auto kRejected = std::to_array<std::string_view>({"rejected", "non_preferred_output"});
inline constexpr auto kChats = std::to_array<std::string_view>({"messages", "conversations"});

}  // namespace usual_columns

// The exact name wins over one in another letter case, and that over a position, counted from 0.
std::optional<size_t> find_column(ColumnNames columns, std::string_view wanted);
// The name of the column that find_column finds. Empty when it finds none.
std::string matching_column(ColumnNames columns, std::string_view wanted);
std::optional<size_t> as_position(std::string_view wanted);
bool is_usual_column(std::string_view name);

// "a, b, c and 2 more"
std::string column_list(ColumnNames columns);

}  // namespace ringtune
