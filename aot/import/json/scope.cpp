#include "aot/import/json/scope.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>

#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"
#include "aot/import/source/model_limits.h"

namespace ingot::json {
namespace {

constexpr int64_t largest_index = int64_t{1} << 40;
constexpr size_t longest_expression = 1024;

bool is_loaded(const Index& index) { return index.uses(Variable::Kind::loaded); }

/// As in Python: a negative bound counts from the end, and both stop at the ends.
Index settle(const Index& bound, const Index& extent, int64_t step) {
  if (bound.low() < 0 && bound.high() >= 0) fail("a bound of a slice may or may not be negative");
  const int64_t first = step < 0 ? -1 : 0;
  return clamp(bound.low() < 0 ? bound + extent : bound, first, extent + first);
}

}  // namespace

class Scope::Parser {
 public:
  /// Without a part to add them to, tensors cannot be used as positions.
  Parser(const Scope& scope, std::string_view text, Part* part)
      : scope_(scope), text_(text), rest_(text), part_(part) {
    if (text.size() > longest_expression)
      fail("an expression has over {} characters", longest_expression);
  }

  Index whole_expression() {
    Index value = sum();
    if (!at_any("")) complain("an operator");
    return value;
  }

  void subscript(const Shape& whole) {
    size_t axis = 0;
    do {
      if (axis == whole.size())
        fail("\"{}\" has more items than shape {} has axes", text_, to_string(whole));
      item(whole[axis++]);
    } while (accept(','));
    if (!at_any("")) complain("',' or ']'");
    for (; axis < whole.size(); ++axis) add_range(0, whole[axis], 1, whole[axis]);
  }

 private:
  [[noreturn]] void complain(std::string_view wanted) const {
    fail("expected {} {} in \"{}\"", wanted,
         rest_.empty() ? "at the end" : fmt::format("before \"{}\"", rest_), text_);
  }

  /// Whether one of the characters comes next, or nothing does.
  bool at_any(std::string_view characters) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    return rest_.empty() || characters.find(rest_[0]) != std::string_view::npos;
  }

  bool accept(char character) {
    if (!at_any({&character, 1}) || rest_.empty()) return false;
    rest_.remove_prefix(1);
    return true;
  }

  Index position(const std::string& name) {
    if (part_ == nullptr) fail("'{}' is not a dimension; list it under \"dims\"", name);
    const Value value = scope_[name];
    if (!is_integer(value.dtype()) || element_count(value.shape()) != 1) {
      fail("'{}' must be one integer to serve as a position", name);
    }
    Values& positions = part_->positions;
    const auto number = static_cast<int>(std::ranges::find(positions, value) - positions.begin());
    if (number == std::ssize(positions)) positions.push_back(value);
    using Limits = std::numeric_limits<int32_t>;
    return Index(Variable{Variable::Kind::loaded, number, Limits::min(), Limits::max()});
  }

  Index factor() {
    if (accept('-')) return -factor();
    if (accept('(')) {
      Index value = sum();
      if (!accept(')')) complain("')'");
      return value;
    }
    const std::string word(rest_.substr(0, rest_.find_first_of(" +-*/%(),:")));
    if (word.empty()) complain("a number or a name");
    int64_t number = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    const bool is_number = std::isdigit(static_cast<unsigned char>(word[0])) != 0;
    if (is_number && (error != std::errc() || *end != 0 || number > largest_index))
      complain("a whole number below 2^40");
    rest_.remove_prefix(word.size());
    if (is_number) return number;
    return scope_.dims_.contains(word) ? scope_.dims_.at(word) : position(word);
  }

  Index product() {
    const auto size = [](const Index& x) {
      return static_cast<double>(std::max(-x.low(), x.high()));
    };
    Index value = factor();
    while (at_any("*/%") && !rest_.empty()) {
      const char sign = rest_[0];
      rest_.remove_prefix(1);
      const Index other = factor();
      if (sign == '*') {
        if (size(value) * size(other) > 0x1p48) fail("\"{}\" is too large", text_);
        value = ops::product(value, other);
      } else if (other.is_constant() && other.constant() > 0) {
        value = sign == '/' ? value / other.constant() : value % other.constant();
      } else {
        fail("a divisor in \"{}\" is not a positive constant", text_);
      }
    }
    return value;
  }

  Index sum() {
    Index value = product();
    while (at_any("+-") && !rest_.empty()) {
      const int64_t sign = rest_[0] == '+' ? 1 : -1;
      rest_.remove_prefix(1);
      value = value + product() * sign;
    }
    return value;
  }

  std::optional<Index> bound() { return at_any(":,") ? std::nullopt : std::optional(sum()); }

  void add_coordinate(const Index& coordinate, const Index& extent) {
    if (is_loaded(coordinate)) {
      add_guard(part_->access.guards, coordinate);
      add_guard(part_->access.guards, extent - 1 - coordinate);
    }
    part_->access.coordinates.push_back(coordinate);
  }

  void add_range(const Index& start, const Index& count, int64_t step, const Index& extent) {
    add_coordinate(start + axis(static_cast<int>(part_->shape.size()), count) * step, extent);
    part_->shape.push_back(count);
  }

  void add_single(Index at, const Index& extent) {
    if (!is_loaded(at)) {
      if (at.high() < 0) at = at + extent;
      if (at.low() < 0 || (extent - 1 - at).low() < 0)
        fail("\"{}\" reaches outside an axis of {}", text_, to_string(extent));
    }
    add_coordinate(at, extent);
  }

  void item(const Index& extent) {
    const std::optional<Index> first = bound();
    if (!accept(':')) {
      if (!first) complain("a position or a slice");
      add_single(*first, extent);
      return;
    }
    const std::optional<Index> last = bound();
    const int64_t step = accept(':') ? ops::fixed(bound().value_or(1)) : 1;
    if (step == 0) fail("a step in \"{}\" is zero", text_);
    Index start = first.value_or(step > 0 ? 0 : extent - 1);
    Index stop = last.value_or(step > 0 ? extent : -1);
    if (!is_loaded(start) && !is_loaded(stop)) {
      if (first) start = settle(start, extent, step);
      if (last) stop = settle(stop, extent, step);
    }
    const Index count = max(ceil_div(step > 0 ? stop - start : start - stop, std::abs(step)), 0);
    if (is_loaded(count))
      fail("the length of a slice in \"{}\" depends on a tensor's value", text_);
    add_range(start, count, step, extent);
  }

  const Scope& scope_;
  std::string_view text_;
  std::string_view rest_;
  Part* part_;
};

void Scope::define(const std::string& name, Value value, bool assignable) {
  if (name.empty()) fail("a name cannot be empty");
  if (dims_.contains(name) || !names_.try_emplace(name, Named{value, assignable}).second) {
    fail("the name '{}' is taken", name);
  }
}

Value Scope::operator[](const std::string& name) const {
  const auto found = names_.find(name);
  if (found == names_.end()) fail("nothing before this has the name '{}'", name);
  return found->second.value;
}

Index Scope::index(const Element& element) const {
  if (!element.is(Element::Kind::text)) return element.integer();
  Index value;
  element.blame([&] { value = Parser(*this, element.text(), nullptr).whole_expression(); });
  return value;
}

Indices Scope::indices(const Element& array) const {
  if (std::ssize(array.items()) > limits::rank)
    array.reject(fmt::format("a tensor has at most {} axes", limits::rank));
  Indices values;
  for (const Element& item : array.items()) values.push_back(index(item));
  return values;
}

Shape Scope::shape(const Element& array) const {
  Shape extents = indices(array);
  for (size_t k = 0; k < extents.size(); ++k) {
    if (extents[k].low() < 0) array.items()[k].reject("an extent cannot be negative");
  }
  return extents;
}

Part Scope::part(const std::string& text) const {
  const size_t bracket =
      names_.contains(text) || !text.ends_with(']') ? text.size() : text.rfind('[');
  Part part{text.substr(0, bracket)};
  const Value whole = (*this)[part.name];
  part.access.fill = Scalar{whole.dtype()};
  const std::string_view subscript = std::string_view(text).substr(part.name.size());
  if (subscript.empty()) return {part.name, whole.shape(), {axes(whole.shape())}, {}};
  Parser(*this, subscript.substr(1, subscript.size() - 2), &part).subscript(whole.shape());
  for (Value& position : part.positions) position = reshape(position, {});
  return part;
}

Value Scope::read(const std::string& text) const {
  if (names_.contains(text)) return (*this)[text];
  if (dims_.contains(text)) return ops::iota(graph, DType::i32, {}, dims_.at(text));
  const Part chosen = part(text);
  const Value whole = (*this)[chosen.name];
  if (chosen.positions.empty() || element_count(chosen.shape) == 0)
    return view(whole, chosen.shape, chosen.access);
  NodeIds positions;
  for (const Value position : chosen.positions)
    positions.push_back(broadcast(position, chosen.shape).id());
  return {graph, graph.gather(whole.id(), positions, chosen.shape, chosen.access)};
}

void Scope::assign(const std::string& text, Value value) {
  const Part chosen = part(text);
  Named& named = names_.at(chosen.name);
  if (!named.assignable)
    fail("'{}' is an input or a constant, and cannot be assigned to", chosen.name);
  if (value.dtype() != named.value.dtype()) {
    fail("dtype mismatch: {} cannot be assigned to '{}', which is {}; convert it first",
         to_string(value.dtype()), chosen.name, to_string(named.value.dtype()));
  }
  value = broadcast(value, chosen.shape);
  const Shape whole = named.value.shape();
  named.value = chosen.shape == whole && chosen.access.is_identity(chosen.shape, whole)
                    ? value
                    : ops::scatter(named.value, value, chosen.positions, {chosen.access});
}

}  // namespace ingot::json
