#include "aot/import/ops/sizes.h"

#include <algorithm>
#include <cmath>

#include "aot/import/ops/checks.h"
#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"
#include "ir/complexity.h"
#include "ir/expressions.h"

namespace ingot::ops {
namespace {

/// A bound this far out comes from a dtype rather than from the model, and no memory would hold it.
constexpr double no_bound = 1 << 24;
constexpr int64_t stand_in_limit = 1024;

Value within_limit(Value scalar, int64_t low, int64_t high) {
  const auto number = [&](int64_t value) {
    return full(scalar.graph(), Scalar::of_integer(DType::i64, value));
  };
  return checked(
      convert(scalar, DType::i64), number(low), number(high),
      fmt::format("a size that the data decides is outside its limits, {} to {}", low, high));
}

}  // namespace

Index Sizes::define(Value scalar, int64_t low, int64_t high) {
  if (high > INT32_MAX) fail("a size that the data decides may be {}, above {}", high, INT32_MAX);
  // A constant would leave nothing to depend on the checks behind the value.
  const Variable symbol{Variable::Kind::symbol, ledger_.next_symbol++,
                        low < high ? low : std::max<int64_t>(high - 1, std::min<int64_t>(low, 0)),
                        high};
  graph_.add({node::Define{symbol}, {reshape(scalar, {}).id()}, DType::i32, {}});
  return Index(symbol);
}

Index Sizes::count(Value scalar, int64_t capacity) {
  if (const std::optional<Indices> known = folder_.indices(scalar.id()))
    return clamp(known->at(0), 0, capacity);
  ledger_.nodes.insert(graph_.source);
  const auto named = ledger_.limits.by_node.find(graph_.source);
  if (named == ledger_.limits.by_node.end() || named->second >= capacity)
    return define(scalar, 0, capacity);
  return define(within_limit(scalar, 0, named->second), 0, named->second);
}

Index Sizes::saturated(Value scalar, int64_t low, int64_t high) {
  scalar = convert(scalar, DType::i64);
  Index formula = folder_.formulas(scalar.id())
                      .at(0)
                      .substitute([&](const Variable& v) -> std::optional<Index> {
                        if (!Folder::is_leaf(v) || !lengths_.contains(v.id)) return std::nullopt;
                        return lengths_.at(v.id);
                      });
  if (std::ranges::none_of(formula.variables(), Folder::is_leaf)) return formula;
  const auto [entry, is_new] = by_formula_.try_emplace({to_string(formula), low, high});
  if (is_new) entry->second = define(scalar, range_of(scalar).low >= 0 ? 0 : low, high);
  return entry->second;
}

Indices Sizes::lengths(Value list) {
  Indices elements = folder_.formulas(convert(list, DType::i64).id());
  for (Index& element : elements) {
    element = element.substitute([&](const Variable& v) -> std::optional<Index> {
      if (!Folder::is_leaf(v)) return std::nullopt;
      if (!lengths_.contains(v.id))
        lengths_[v.id] = define_length(v, element.stride(v).value_or(1) < 0);
      return lengths_.at(v.id);
    });
  }
  return elements;
}

Index Sizes::define_length(const Variable& leaf, bool is_subtracted) {
  const auto [node, position] = folder_.origin_of(leaf);
  const Value whole(graph_, node);
  const Range range = range_of(whole);
  const int64_t reach = limit(is_subtracted ? -range.low : range.high, whole);
  // The other end matters less, so it may do without a bound.
  const double other = is_subtracted ? range.high : -range.low;
  const int64_t back =
      std::max<int64_t>(other < no_bound ? std::llround(other) : std::abs(reach), -reach);
  const int64_t low = is_subtracted ? -reach : -back;
  const int64_t high = is_subtracted ? back : reach;
  const Value scalar = pick(reshape(whole, {element_count(whole.shape())}), 0, position);
  return define(within_limit(scalar, low, high), low, high);
}

Index Sizes::abbreviated(const Index& length) {
  const auto [entry, is_new] =
      by_formula_.try_emplace({to_string(length), length.low(), length.high()});
  if (is_new)
    entry->second = define(iota(graph_, DType::i64, {}, length), length.low(), length.high());
  return entry->second;
}

Value Sizes::with_short_lengths(Value x) {
  Shape shape = x.shape();
  for (Index& length : shape) {
    if (is_unwieldy_length(length)) length = abbreviated(length);
  }
  return shape == x.shape() ? x : view(x, shape, axes(shape));
}

Value Sizes::concat(const Values& parts, int64_t axis) {
  const Value whole = ops::concat(parts, axis);
  const Node node = graph_[whole.id()];
  if (!node.is<node::Concat>() ||
      defined_symbols(Indices{whole.extent(axis)}).size() <= few_symbols)
    return whole;
  const int along = whole.axis(axis);
  Indices starts{0};
  for (const NodeId part : node.operands) {
    const Index end = starts.back() + graph_[part].shape[along];
    starts.push_back(defined_symbols(Indices{end}).size() < 2 ? end : abbreviated(end));
  }
  Shape shape = node.shape;
  shape[along] = starts.back();
  Value result = full(graph_, Scalar{node.dtype}, shape);
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Value part(graph_, node.operands[i]);
    Indices place = axes(part.shape());
    place[along] = place[along] + starts[i];
    result = scatter(result, part, {}, {{place}});
  }
  return result;
}

int64_t Sizes::limit(double bound, Value cause) {
  ledger_.nodes.insert(graph_.source);
  const auto named = ledger_.limits.by_node.find(graph_.source);
  const std::optional<int64_t> given =
      named == ledger_.limits.by_node.end() ? ledger_.limits.common : named->second;
  bound = std::max(bound, -no_bound);
  if (given) return std::llround(std::min(bound, static_cast<double>(*given)));
  if (bound < no_bound) return std::llround(bound);
  ledger_.unlimited[graph_.source] =
      cause && !loop_ ? folder_.settings_behind(cause.id()) : std::vector<int>();
  return stand_in_limit;
}

Range Sizes::range_of(Value x) {
  std::map<NodeId, NodeId> origins;  // in the outer graph
  if (outer_) {
    for (const auto& [outer, inner] : loop_->captured()) origins[inner.id()] = outer;
  }
  extend_estimates(graph_, ranges_, [&](NodeId id) -> std::optional<Range> {
    // One size of a shape has a narrower range than all of them together.
    const Node& node = graph_[id];
    if (node.is<node::View>() && is_static(node.shape) && element_count(node.shape) == 1) {
      if (const std::optional<Indices> known = folder_.indices(id))
        return Range{static_cast<double>(known->at(0).low()),
                     static_cast<double>(known->at(0).high())};
    }
    if (!origins.contains(id)) return std::nullopt;
    return outer_->range_of({outer_->graph_, origins.at(id)});
  });
  return ranges_[x.id().number];
}

bool uses_symbols_from(const Index& index, int first) {
  const std::set<int> symbols = defined_symbols(Indices{index});
  return !symbols.empty() && *symbols.rbegin() >= first;
}

Dims counted_axes(const Shape& shape) {
  Dims counted;
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (!defined_symbols(Indices{shape[i]}).empty()) counted.push_back(i);
  }
  return counted;
}

std::map<std::string, Dims> pad_outputs(Graph& graph) {
  std::map<std::string, Dims> counted;
  for (size_t port = 0, end = graph.outputs.size(); port < end; ++port) {
    const auto [name, id] = graph.outputs[port];
    Value x(graph, id);
    Values counts;
    graph.source = graph[id].source;
    for (const int64_t i : counted_axes(x.shape())) {
      counted[name].push_back(i);
      Shape used = x.shape();
      used[i] = max(used[i], 0);
      counts.push_back(iota(graph, DType::i64, {}, used[i]));
      Shape unused = used;
      unused[i] = used[i].high() - used[i];
      x = concat({view(x, used, axes(used)), full(graph, Scalar{x.dtype()}, unused)}, i);
    }
    if (counts.empty()) continue;
    graph.outputs[port].node = x.id();
    graph.output(name + ".count", (counts.size() == 1 ? counts[0] : stack(counts, 0)).id());
  }
  return counted;
}

}  // namespace ingot::ops
