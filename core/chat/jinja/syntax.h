#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/chat/jinja/value.h"

namespace ringtune::chat {

struct Expression {
  enum class Kind {
    kLiteral,
    kVariable,
    kList,
    kTuple,
    kDict,       // keys and values in turn
    kAttribute,  // object.name
    kItem,       // object[key]
    kSlice,      // object, start, stop, step
    kCall,       // function, arguments
    kFilter,     // input, arguments
    kTest,       // input, arguments
    kNot,
    kSign,
    kAnd,
    kOr,
    kBinary,
    kComparison,  // operands, with an operator between each two in `words`
    kConditional  // value, condition, alternative
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  std::string name;  // or the operator
  Value literal;
  std::vector<Expression> operands;
  std::vector<std::string> words;  // the keywords of the last operands; "**" unpacks a dict
  int depth = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind {
    kOutput,      // a value
    kIf,          // a block for each condition, and perhaps one more
    kFor,         // the items and perhaps a condition; the body and the block after `else`
    kSet,         // a value
    kCapture,     // a block, whose output the target gets
    kMacro,       // the defaults of the last parameters; the body
    kGeneration,  // a block
    kBreak,
    kContinue
  };

  Kind kind = Kind::kOutput;
  int line = 0;
  std::string name;                  // of a macro, or of the namespace whose attribute is set
  std::vector<std::string> targets;  // or a macro's parameters
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

// After a Fault, `line` is its place.
Block parse_template(std::string_view source, int& line);

}  // namespace ringtune::chat
