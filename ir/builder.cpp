#include "ir/builder.h"

#include <algorithm>
#include <numeric>

#include "ir/builder_state.h"
#include "ir/error.h"

namespace ingot {
namespace {

std::vector<int> run_of(int first, int count) {
  std::vector<int> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return picks;
}

}  // namespace

bool Builder::State::is_visible(Value value) const {
  const Definition& definition = definitions.at(value.number);
  return definition.depth <= depth() && scopes[definition.depth].serial == definition.serial;
}

Value Builder::State::define(Type type, int at_depth) {
  kernel.types.push_back(type);
  definitions.push_back({at_depth, scopes[at_depth].serial});
  return {static_cast<int>(definitions.size()) - 1};
}

void Builder::State::open(bool is_loop) { scopes.push_back({{}, next_serial++, is_loop}); }

Block Builder::State::close(Values yields) {
  Block block = std::move(scopes.back().block);
  scopes.pop_back();
  block.yields = std::move(yields);
  return block;
}

Value Builder::State::pure(InstructionKind kind, std::string key, Values operands, Type type) {
  int needed = 0;
  const auto add_to_key = [&](int number) { key.append(reinterpret_cast<char*>(&number), 4); };
  for (const Value operand : operands) {
    expect(operand && is_visible(operand), "operands are visible");
    needed = std::max(needed, depth(operand));
    add_to_key(operand.number);
  }
  add_to_key(static_cast<int>(type.element) + (type.lanes << 8));
  Value& known = pure_values[key];
  if (known && is_visible(known)) return known;

  // Leave loops where possible, but stay inside branches, which may not be taken.
  int place = needed;
  while (!operands.empty() && place < depth() && !scopes[place + 1].is_loop) ++place;
  known = define(type, place);
  scopes[place].block.instructions.push_back({std::move(kind), std::move(operands), {known}});
  return known;
}

Value Builder::State::symbol(int number) {
  Value& known = symbols[number];
  if (known) return known;
  expect(static_cast<bool>(load_symbol), "a kernel that uses a symbol can load it");
  std::vector<Scope> inner(std::make_move_iterator(scopes.begin() + 1),
                           std::make_move_iterator(scopes.end()));
  scopes.resize(1);
  known = load_symbol(number);
  std::ranges::move(inner, std::back_inserter(scopes));
  return known;
}

Builder::Builder(DType index_type) : state_(std::make_unique<State>(State{index_type})) {}
Builder::~Builder() = default;

Kernel& Builder::kernel() { return state_->kernel; }

Kernel Builder::finish() {
  expect(state_->depth() == 0, "every block is closed");
  Kernel result = std::move(state_->kernel);
  result.body = state_->close({});
  prune(result);
  return result;
}

Type Builder::type(Value value) const { return state_->kernel.type(value); }
bool Builder::is_visible(Value value) const { return state_->is_visible(value); }

std::optional<Scalar> Builder::as_literal(Value value) const {
  return state_->definitions.at(value.number).literal;
}

Value Builder::parameter(bool is_image) {
  kernel().parameters.push_back({.is_image = is_image});
  return builtin(instruction::Builtin::Kind::argument,
                 static_cast<int>(kernel().parameters.size()) - 1);
}

Value Builder::builtin(instruction::Builtin::Kind kind, int number) {
  using Kind = instruction::Builtin::Kind;
  Type type{DType::i32};
  if (kind == Kind::argument || kind == Kind::scratch) type = Type::pointer(AddressSpace::global);
  if (kind == Kind::argument && kernel().parameters.at(number).is_image)
    type = Type::pointer(AddressSpace::image);
  if (kind == Kind::shared) type = Type::pointer(AddressSpace::shared);
  if (kind == Kind::counter) kernel().counters = std::max(kernel().counters, number + 1);
  return state_->pure(instruction::Builtin{kind, number},
                      fmt::format("b{} {} ", static_cast<int>(kind), number), {}, type);
}

Value Builder::literal(Scalar value, int lanes) {
  const Value result = state_->pure(instruction::Literal{value}, fmt::format("l{} ", value.bits),
                                    {}, {value.dtype, lanes});
  state_->definitions[result.number].literal = value;
  return result;
}

Value Builder::like(Value other, double value) {
  return literal(Scalar::of(type(other).element, value), type(other).lanes);
}

Value Builder::compute(Op op, Values operands) {
  expect(std::ssize(operands) == info(op).arity, "an operation has all its operands");
  int lanes = 1;
  for (const Value operand : operands) lanes = std::max(lanes, type(operand).lanes);
  for (size_t i = op == Op::select ? 1 : 0; i < operands.size(); ++i) {
    operands[i] = broadcast(operands[i], lanes);
  }
  if (op == Op::select) {
    if (const std::optional<Scalar> known = as_literal(operands[0])) {
      return operands[known->bits != 0 ? 1 : 2];
    }
    if (operands[1] == operands[2]) return operands[1];
  }
  Type result = type(operands.back());
  if (info(op).gives_boolean) result.element = DType::boolean;
  return state_->pure(instruction::Compute{op}, {'c', static_cast<char>(op)}, std::move(operands),
                      result);
}

Value Builder::convert(Value value, DType dtype) {
  if (type(value).element == dtype) return value;
  if (const std::optional<Scalar> known = as_literal(value)) {
    return literal(evaluate(Op::convert, dtype, {&*known, 1}), type(value).lanes);
  }
  return state_->pure(instruction::Compute{Op::convert}, "v", {value}, {dtype, type(value).lanes});
}

Value Builder::bitcast(Value value, DType dtype) {
  const Type from = type(value);
  if (from.element == dtype) return value;
  const int total = bytes(from.element) * from.lanes;
  expect(total % bytes(dtype) == 0, "a bitcast keeps the size");
  if (const std::optional<Scalar> known = as_literal(value);
      known && bytes(from.element) == bytes(dtype)) {
    return literal({dtype, known->bits}, from.lanes);
  }
  return state_->pure(instruction::Compute{Op::bitcast}, "t", {value},
                      {dtype, total / bytes(dtype)});
}

Value Builder::swizzle(Values operands, std::vector<int> picks) {
  const Type first = type(operands.at(0));
  const int lanes = static_cast<int>(picks.size());
  if (picks == run_of(0, first.lanes)) return operands[0];
  if (const std::optional<Scalar> known = as_literal(operands[0]);
      known && std::ranges::all_of(operands, [&](Value v) { return as_literal(v) == known; })) {
    return literal(*known, lanes);
  }
  std::string key = "s";
  for (const int pick : picks) key += std::to_string(pick) + ' ';
  return state_->pure(instruction::Swizzle{std::move(picks)}, std::move(key), std::move(operands),
                      {first.element, lanes});
}

Value Builder::broadcast(Value value, int lanes) {
  if (type(value).lanes == lanes) return value;
  expect(type(value).lanes == 1, "only a scalar is broadcast");
  return swizzle({value}, std::vector<int>(lanes, 0));
}

Value Builder::extract(Value vector, int first, int lanes) {
  return swizzle({vector}, run_of(first, lanes));
}

Value Builder::join(const Values& parts) {
  int lanes = 0;
  for (const Value part : parts) lanes += type(part).lanes;
  return swizzle(parts, run_of(0, lanes));
}

Value Builder::load(Type type, Value pointer, int alignment, Value mask) {
  const instruction::Load kind{alignment != 0 ? alignment : bytes(type.element)};
  const std::optional<Scalar> known = mask ? as_literal(mask) : std::nullopt;
  if (known && known->bits == 0) return literal({type.element, 0}, type.lanes);
  return emit(kind, mask && !known ? Values{pointer, mask} : Values{pointer}, {type})[0];
}

void Builder::store(Value pointer, Value value, int alignment, Value mask) {
  const instruction::Store kind{alignment != 0 ? alignment : bytes(type(value).element)};
  const std::optional<Scalar> known = mask ? as_literal(mask) : std::nullopt;
  if (known && known->bits == 0) return;
  emit(kind, mask && !known ? Values{pointer, value, mask} : Values{pointer, value});
}

Value Builder::read_image(Value image, Value x, Value y) {
  return state_->pure(instruction::ReadImage{}, "r", {image, x, y}, {DType::f32, 4});
}

Values Builder::loop(const Index& begin, const Index& end, Values initial, const LoopBody& body) {
  const Index trips = end - begin;
  if (trips.high() <= 0) return initial;
  if (trips == 1) return body(begin, initial);

  Values operands{value(begin), value(end)};
  if (type(operands[0]) != type(operands[1])) {
    for (Value& limit : operands) limit = convert(limit, DType::i64);
  }
  operands.insert(operands.end(), initial.begin(), initial.end());
  State& state = *state_;
  state.open(true);
  const Value count = state.define(type(operands[0]), state.depth());
  Values carried;
  for (const Value first : initial) carried.push_back(state.define(type(first), state.depth()));
  Block block = state.close(body(bind(count, begin.low(), end.high() - 1), carried));
  block.arguments = carried;
  block.arguments.insert(block.arguments.begin(), count);

  std::vector<Type> types;
  for (const Value first : initial) types.push_back(type(first));
  Values results = emit(instruction::Loop{}, std::move(operands), types);
  state.scopes.back().block.instructions.back().blocks.push_back(std::move(block));
  return results;
}

void Builder::loop(const Index& begin, const Index& end,
                   const std::function<void(const Index&)>& body) {
  loop(begin, end, {}, [&](const Index& count, const Values&) {
    body(count);
    return Values{};
  });
}

Values Builder::branch(Value condition, const std::function<Values()>& then,
                       const std::function<Values()>& otherwise) {
  if (!condition) return then();
  if (const std::optional<Scalar> known = as_literal(condition)) {
    return known->bits != 0 ? then() : otherwise();
  }
  std::vector<Block> blocks;
  for (const auto* side : {&then, &otherwise}) {
    state_->open(false);
    blocks.push_back(state_->close((*side)()));
  }
  std::vector<Type> types;
  for (const Value yield : blocks[0].yields) types.push_back(type(yield));
  Values results = emit(instruction::Branch{}, {condition}, types);
  state_->scopes.back().block.instructions.back().blocks = std::move(blocks);
  return results;
}

void Builder::when(Value condition, const std::function<void()>& body) {
  const auto then = [&] {
    body();
    return Values{};
  };
  branch(condition, then, [] { return Values{}; });
}

Values Builder::emit(InstructionKind kind, Values operands, const std::vector<Type>& results) {
  for (const Value operand : operands) {
    expect(operand && is_visible(operand), "operands are visible");
  }
  if (std::holds_alternative<instruction::AwaitPredecessors>(kind)) kernel().overlaps = true;
  if (std::holds_alternative<instruction::AmxDot>(kind)) kernel().uses_amx = true;
  Values values;
  for (const Type result : results) values.push_back(state_->define(result, state_->depth()));
  state_->scopes.back().block.instructions.push_back(
      {std::move(kind), std::move(operands), values});
  return values;
}

}  // namespace ingot
