#include "core/tensor_files/pickle.h"

#include <map>
#include <span>

#include "core/support/error.h"

namespace ringtune {
namespace {

using Kind = PickleValue::Kind;

// A tensor takes about 30 instructions. Between them, these limits bound the time and the memory.
constexpr int64_t kMostInstructions = 2'000'000;
constexpr size_t kDeepest = 64;
constexpr size_t kLongestText = 1024;

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class Interpreter {
 public:
  Interpreter(ByteReader& bytes, const std::function<bool(std::string_view)>& allows,
              std::deque<PickleValue>& values)
      : bytes_(bytes), allows_(allows), values_(values) {}

  const PickleValue* run() {
    for (int64_t count = 0; count < kMostInstructions; ++count) {
      const auto opcode = static_cast<Opcode>(bytes_.number(1));
      if (opcode == Opcode::kStop) return pop();
      step(opcode);
    }
    reject_torch_content(bytes_.path(),
                         fmt::format("its pickle has more than {} instructions", kMostInstructions));
  }

 private:
  using Values = std::vector<const PickleValue*>;

  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProto:           bytes_.take(1); break;
      case Opcode::kFrame:           bytes_.take(8); break;
      case Opcode::kMark:            mark(); break;
      case Opcode::kNone:            push({}); break;
      case Opcode::kNewFalse:        push_integer(0); break;
      case Opcode::kNewTrue:         push_integer(1); break;
      case Opcode::kBinInt1:         push_integer(static_cast<int64_t>(bytes_.number(1))); break;
      case Opcode::kBinInt2:         push_integer(static_cast<int64_t>(bytes_.number(2))); break;
      case Opcode::kBinInt:          push_signed(4); break;
      case Opcode::kLong1:           push_signed(bytes_.number(1)); break;
      case Opcode::kBinFloat:        push_other(8); break;
      case Opcode::kShortBinString:
      case Opcode::kShortBinUnicode: push_text(bytes_.number(1)); break;
      case Opcode::kBinString:
      case Opcode::kBinUnicode:      push_text(bytes_.number(4)); break;
      case Opcode::kEmptyList:
      case Opcode::kEmptyTuple:      push_sequence({}); break;
      case Opcode::kTuple1:          push_sequence(pop_last(1)); break;
      case Opcode::kTuple2:          push_sequence(pop_last(2)); break;
      case Opcode::kTuple3:          push_sequence(pop_last(3)); break;
      case Opcode::kTuple:           push_sequence(pop_to_mark()); break;
      case Opcode::kAppend:          append(pop_last(1)); break;
      case Opcode::kAppends:         append(pop_to_mark()); break;
      case Opcode::kEmptyDict:       push({.kind = Kind::kDict}); break;
      case Opcode::kSetItem:         set_items(pop_last(2)); break;
      case Opcode::kSetItems:        set_items(pop_to_mark()); break;
      case Opcode::kBinPut:          remember(bytes_.number(1)); break;
      case Opcode::kLongBinPut:      remember(bytes_.number(4)); break;
      case Opcode::kMemoize:         remember(memo_.size()); break;
      case Opcode::kBinGet:          recall(bytes_.number(1)); break;
      case Opcode::kLongBinGet:      recall(bytes_.number(4)); break;
      case Opcode::kGlobal:          push_global_from_lines(); break;
      case Opcode::kStackGlobal:     push_global_from_stack(); break;
      case Opcode::kReduce:          push_call(); break;
      case Opcode::kBinPersId:       push({.kind = Kind::kPersistentId, .items = pop_last(1)}); break;
      case Opcode::kBuild:           pop(); break;  // attributes, such as a state dict's _metadata
      default:                       reject_opcode(opcode);
    }
    // clang-format on
  }

  [[noreturn]] void reject_opcode(Opcode opcode) const {
    reject_torch_content(
        bytes_.path(),
        fmt::format("its pickle has the instruction 0x{:02x}, so it is damaged or holds more than tensors",
                    static_cast<unsigned>(opcode)));
  }

  void expect(bool condition) const {
    if (!condition) reject_torch_file(bytes_.path(), "its pickle is damaged");
  }

  void mark() {
    if (marks_.size() == kDeepest) reject_torch_content(bytes_.path(), "its pickle nests too deeply");
    marks_.push_back(stack_.size());
  }

  // What lies below the latest mark is out of reach.
  size_t reachable() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue& top() const {
    expect(reachable() > 0);
    return *stack_.back();
  }

  Values pop_last(size_t count) {
    expect(reachable() >= count);
    const auto last = std::span(stack_).last(count);
    Values values(last.begin(), last.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  const PickleValue* pop() { return pop_last(1).front(); }

  Values pop_to_mark() {
    expect(!marks_.empty());
    Values values = pop_last(reachable());
    marks_.pop_back();
    return values;
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(int64_t value) { push({.kind = Kind::kInteger, .integer = value}); }
  void push_sequence(Values items) { push({.kind = Kind::kSequence, .items = std::move(items)}); }

  void push_other(uint64_t width) {
    bytes_.take(width);
    push({.kind = Kind::kOther});
  }

  void push_signed(uint64_t width) {
    if (width > 8) {
      push_other(width);
      return;
    }
    const uint64_t sign = width == 0 ? 0 : uint64_t{1} << (8 * width - 1);
    push_integer(static_cast<int64_t>((bytes_.number(width) ^ sign) - sign));
  }

  void push_text(uint64_t length) {
    const std::string_view text = bytes_.take(length);
    if (length > kLongestText) {
      reject_torch_content(bytes_.path(), fmt::format("it holds a text of more than {} bytes", kLongestText));
    }
    push({.kind = Kind::kText, .text = std::string(text)});
  }

  void push_global(std::string_view module, std::string_view name) {
    std::string dotted = fmt::format("{}.{}", module, name);
    if (!allows_(dotted)) {
      reject_torch_content(bytes_.path(), fmt::format("it refers to the Python object \"{:.200}\"", dotted));
    }
    push({.kind = Kind::kGlobal, .text = std::move(dotted)});
  }

  void push_global_from_lines() {
    const std::string_view module = bytes_.line();
    push_global(module, bytes_.line());
  }

  void push_global_from_stack() {
    const Values parts = pop_last(2);
    expect(parts[0]->kind == Kind::kText && parts[1]->kind == Kind::kText);
    push_global(parts[0]->text, parts[1]->text);
  }

  void push_call() {
    const Values parts = pop_last(2);
    expect(parts[0]->kind == Kind::kGlobal && parts[1]->kind == Kind::kSequence);
    push({.kind = Kind::kCall, .text = parts[0]->text, .items = {parts[1]}});
  }

  void append(const Values& items) const {
    PickleValue& list = top();
    expect(list.kind == Kind::kSequence);
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void set_items(const Values& pairs) const {
    PickleValue& dict = top();
    expect((dict.kind == Kind::kDict || dict.kind == Kind::kCall) && pairs.size() % 2 == 0);
    for (size_t i = 0; i < pairs.size(); i += 2) dict.entries.emplace_back(pairs[i], pairs[i + 1]);
  }

  void remember(uint64_t key) { memo_[key] = &top(); }

  void recall(uint64_t key) {
    expect(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  ByteReader& bytes_;
  const std::function<bool(std::string_view)>& allows_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

Pickle::Pickle(ByteReader& bytes, const std::function<bool(std::string_view)>& allows)
    : root_(Interpreter(bytes, allows, values_).run()) {}

}  // namespace ringtune
