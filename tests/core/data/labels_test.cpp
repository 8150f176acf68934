#include "core/data/labels.h"

#include "tests/support/helpers.h"

namespace ringtune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<LabelUse> uses_of(const std::vector<std::string>& names) {
  std::vector<LabelUse> uses;
  uses.reserve(names.size());
  for (const std::string& name : names)
    uses.push_back({name, "rows.csv:" + std::to_string(uses.size() + 2), 3});
  return uses;
}

TEST(Labels, IntegersSortByValueAndOthersByBytes) {
  EXPECT_THAT(classes_for(uses_of({"10", "-2", "9"})), ElementsAre("-2", "9", "10"));
  EXPECT_THAT(classes_for(uses_of({"9", "é", "a", "10", "B"})), ElementsAre("10", "9", "B", "a", "é"));
}

TEST(Labels, OneClassIsRefused) {
  EXPECT_THAT(rejection([] { classes_for(uses_of({"spam"})); }),
              HasSubstr("rows.csv:2: every row has the label \"spam\""));
}

TEST(Labels, AnUnknownLabelIsPlaced) {
  const std::vector<std::string> classes{"c", "a", "b"};
  EXPECT_THAT(class_indices(uses_of({"b", "c"}), classes), ElementsAre(2, 0));
  EXPECT_THAT(rejection([&] { class_indices(uses_of({"b", "d"}), classes); }),
              HasSubstr("rows.csv:3: the label \"d\" (3 rows) is not one of the model's classes (c, a, b)"));
}

TEST(Labels, SpellingsAreOneClassUnlessTheClassesKeepThemApart) {
  std::vector<LabelUse> uses =
      uses_of({"Card_Lost.", "card lost", "ÉTÉ", "e\u0301té ", "07", "\uFF17", "A-", "A"});
  uses[1].rows = 4;
  const std::vector<std::string> classes = classes_for(uses);
  EXPECT_THAT(classes, ElementsAre("07", "A", "A-", "card lost", "ÉTÉ"));
  EXPECT_THAT(class_indices(uses, classes), ElementsAre(3, 3, 4, 4, 0, 0, 2, 1));
  EXPECT_THAT(describe_spellings(uses, classes), HasSubstr(R"("Card_Lost." (3 rows) counts as "card lost")"));

  const std::vector<std::string> apart{"us", "US"};
  EXPECT_THAT(class_indices(uses_of({"US", "us"}), apart), ElementsAre(1, 0));
  EXPECT_FALSE(are_all_among(uses_of({"Us"}), apart));
}

TEST(Labels, MarksOfNoLabelAreRefusedButScalesAreNot) {
  using Names = std::vector<std::string>;
  for (const Names& names : {Names{"-1", "0", "1", "2"},
                             {"-1", "yes", "no"},
                             {"-100", "0", "1"},
                             {"-", "a", "b"},
                             {"N/A", "a", "b"}}) {
    EXPECT_THAT(
        rejection([&] { classes_for(uses_of(names)); }),
        testing::AllOf(HasSubstr("rows.csv:2: "), HasSubstr("has no label"), HasSubstr("ignored_labels")));
  }
  for (const Names& names :
       {Names{"-1", "0", "1"}, {"-1", "1"}, {"-2", "-1", "0", "1", "2"}, {"+", "-"}, {"none", "some"}})
    EXPECT_EQ(classes_for(uses_of(names)), names);
}

TEST(Labels, SeveralInACellAreRefusedButNamesWithPunctuationAreNot) {
  for (const char* several : {"joy,surprise", "fear, joy", "anger;joy", "a|b", "joy/anger", "4,2,7", "3 5"})
    EXPECT_THAT(rejection([&] { classes_for(uses_of({"joy", "anger", several})); }),
                testing::AllOf(HasSubstr("several labels"), HasSubstr("task multi_label")));
  for (const char* name : {"Food, drink and tobacco", "Sci/Tech", "no joy", "under 1,000 words", "C++"})
    EXPECT_EQ(classes_for(uses_of({"joy", "anger", name})).size(), 3);
}

TEST(Labels, NamesFromMetadataKeepTheirOrderAndFitAHeadOfNumbers) {
  const std::vector<LabelUse> uses{{"2", "", 5, 0}, {"1", "", 0, 1}, {"3", "", 5, 2}};
  EXPECT_THAT(classes_for(uses), ElementsAre("2", "1", "3"));
  EXPECT_THAT(class_indices(uses, std::vector<std::string>{"0", "1", "2"}), ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace ringtune
