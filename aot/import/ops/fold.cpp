#include "aot/import/ops/fold.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "aot/import/ops/lengths.h"
#include "aot/import/ops/movement.h"
#include "ir/complexity.h"
#include "ir/evaluate.h"
#include "ir/expressions.h"

namespace ingot::ops {
namespace {

/// Shape arithmetic is done on tensors of a few elements an axis.
constexpr int64_t most_indices = 256;

constexpr int64_t longest_list = 64;
/// Whoever puts a symbol for a leaf makes sure of its range.
constexpr int64_t leaf_reach = 1 << 24;

/// Stands for an element that no index expresses and that is no leaf.
Index unknown() { return Index(Variable{Variable::Kind::value, 0, 0, 1}); }
bool is_known(const Index& element) { return !element.uses(Variable::Kind::value); }

bool is_small(const Node& node) {
  return !node.is<node::Loop>() && !is_storage_only(node.dtype) && is_static(node.shape) &&
         element_count(node.shape) <= most_indices;
}

bool varies_itself(const Node& node) {
  if (node.is<node::Input>() || node.is<node::Loop>() || node.is<node::Define>()) return true;
  return std::ranges::any_of(expressions(node), [](const Index& index) {
    return index.uses(Variable::Kind::symbol) || index.uses(Variable::Kind::counter);
  });
}

/// Whether evaluating the nodes would take far longer than reading the constants behind them, as
/// when a few bytes of a file ask for the sum of a trillion ones.
bool is_too_much_work(const Graph& graph, const NodeIds& ids,
                      const std::map<NodeId, Tensor>& known) {
  constexpr double free_operations = 1 << 24;
  constexpr double operations_an_element = 256;
  double stored = 0;
  double operations = 0;
  for (const NodeId id : ids) {
    const Node& node = graph[id];
    auto work = static_cast<double>(element_count(node.shape));
    if (const auto* reduce = node.as<node::Reduce>())
      work *= static_cast<double>(element_count(reduce->extents));
    if (const auto* contract = node.as<node::Contract>())
      work *= static_cast<double>(element_count(contract->extents));
    if (const auto* constant = node.as<node::Constant>()) {
      stored += static_cast<double>(constant->value.stored_size());
    } else if (known.contains(id)) {
      stored += static_cast<double>(known.at(id).stored_size());
    } else {
      operations += work;
    }
  }
  return operations > free_operations + (stored * operations_an_element);
}

/// A value that is used while compiling leaves no check behind to fail later.
void require_passing(const Node& check, const std::vector<Tensor>& operands) {
  const Dims values = operands[0].to_integers();
  const Dims least = operands[1].to_integers();
  const Dims most = operands[2].to_integers();
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < least[i] || values[i] > most[i])
      fail("in node '{}', {}", check.source, check.as<node::Check>()->failure);
  }
}

std::optional<Index> whole_number(const Scalar& scalar) {
  if (!is_float(scalar.dtype)) return scalar.as_integer();
  const double value = scalar.as_double();
  if (value != std::floor(value) || std::abs(value) > 0x1p62) return std::nullopt;
  return static_cast<int64_t>(value);
}

/// Whether a dtype holds every value exactly, with room to compute.
bool fits(const Index& index, DType dtype) {
  const int digits = dtype == DType::bf16  ? 8
                     : dtype == DType::f16 ? 11
                     : dtype == DType::f32 ? 24
                                           : std::min(bits(dtype) - 1, 40);
  const int64_t limit = int64_t{1} << digits;
  return index.high() < limit && index.low() > (is_float(dtype) || is_signed(dtype) ? -limit : -1);
}

/// 1 where the index is positive and 0 elsewhere.
Index is_positive(const Index& index) { return clamp(index, 0, 1); }
Index is_nonzero(const Index& index) { return max(is_positive(index), is_positive(-index)); }

/// The quotient or remainder of a dividend that is not negative.
Index divide_plainly(Op op, const Index& a, const Index& b) {
  if (b.is_constant()) return op == Op::divide ? a / b : a % b;
  const auto greatest = [](const Variable& variable) { return variable.high; };
  const int64_t ratio = a.evaluate(greatest) / std::max<int64_t>(b.evaluate(greatest), 1);
  if (const Index rest = a - product(b, ratio); never_negative(min(rest, b - 1 - rest)))
    return op == Op::divide ? ratio : rest;
  return op == Op::divide ? max(a / b, 0) : clamp(a % b, 0, std::min(a.high(), b.high() - 1));
}

/// Rounds toward zero, as the operations do. A quotient of floats must be whole.
std::optional<Index> divide_indices(Op op, DType dtype, const Index& a, const Index& b) {
  if (!never_negative(b - 1) && (b.low() < 0 || b == 0 || a % b != 0)) return std::nullopt;
  if (op == Op::divide && is_float(dtype)) {
    const std::optional<Index> rest = divide_indices(Op::remainder, dtype, a, b);
    if (!rest || !always_equal(*rest, 0)) return std::nullopt;
  }
  if (never_negative(a)) return divide_plainly(op, a, b);
  return divide_plainly(op, max(a, 0), b) - divide_plainly(op, max(-a, 0), b);
}

std::optional<Index> apply_to_indices(Op op, DType dtype, const Indices& operands) {
  const Index& a = operands[0];
  const Index& b = operands.back();
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::negate: return -a;
    case Op::abs: return max(a, -a);
    case Op::multiply:
      if (a.is_constant() || b.is_constant()) return product(a, b);
      if (a.low() >= 0 && a.high() <= 1) return choose(a, b, 0);
      if (b.low() >= 0 && b.high() <= 1) return choose(b, a, 0);
      return product(a, b);
    case Op::divide:
    case Op::remainder: return divide_indices(op, dtype, a, b);
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc: return a;
    case Op::convert: return dtype == DType::boolean ? is_nonzero(a) : a;
    case Op::equal: return 1 - is_nonzero(a - b);
    case Op::less: return is_positive(b - a);
    case Op::less_equal: return is_positive(b - a + 1);
    default: break;
  }
  if (dtype != DType::boolean) return std::nullopt;
  if (op == Op::bit_and) return min(a, b);
  if (op == Op::bit_or) return max(a, b);
  if (op == Op::bit_not) return 1 - a;
  return std::nullopt;
}

/// For operands with leaves. A result with several is a leaf itself, so that a sum needs one limit.
std::optional<Index> map_leaves(Op op, DType to, const Indices& operands) {
  const auto is_formula = [](const Index& x) { return x != unknown() && fits(x, DType::i64); };
  const bool is_linear = op == Op::add || op == Op::subtract || op == Op::negate ||
                         op == Op::convert ||
                         (op == Op::multiply && (is_known(operands[0]) || is_known(operands[1])));
  if (!is_linear || !is_integer(to) || bits(to) < 32 || !std::ranges::all_of(operands, is_formula))
    return std::nullopt;
  const std::optional<Index> result = apply_to_indices(op, to, operands);
  return result && fits(*result, to) &&
                 std::ranges::count_if(result->variables(), Folder::is_leaf) <= 1
             ? result
             : std::nullopt;
}

std::optional<Index> map_indices(Op op, DType from, DType to, const Indices& operands) {
  if (!std::ranges::all_of(operands, is_known)) return map_leaves(op, to, operands);
  if (op == Op::select) {
    if (operands[1] == operands[2]) return operands[1];
    if (operands[0].is_constant()) return operands[operands[0] == 0 ? 2 : 1];
    if (!fits(operands[1], DType::i64) || !fits(operands[2], DType::i64)) return std::nullopt;
    return choose(operands[0], operands[1], operands[2]);
  }
  if (op == Op::min) return min(operands[0], operands[1]);
  if (op == Op::max) return max(operands[0], operands[1]);
  if (std::ranges::all_of(operands, &Index::is_constant)) {
    std::vector<Scalar> scalars;
    for (const Index& operand : operands)
      scalars.push_back(Scalar::of_integer(from, operand.constant()));
    return whole_number(evaluate(op, to, scalars));
  }
  if (!std::ranges::all_of(operands, [](const Index& index) { return fits(index, DType::i64); })) {
    return std::nullopt;
  }
  const std::optional<Index> result = apply_to_indices(op, to, operands);
  return result && fits(*result, to) ? result : std::nullopt;
}

/// An element that floats compute from constants and one length, such as ceil(n / 7.0).
class FloatFormula {
 public:
  FloatFormula(const Graph& graph, const std::map<NodeId, Tensor>& tensors,
               const std::map<NodeId, std::optional<Indices>>& indices)
      : graph_(graph), tensors_(tensors), indices_(indices) {}

  /// For a node that rounds floats.
  std::optional<Index> fit(NodeId id, int64_t position) {
    const auto* map = graph_[id].as<node::Map>();
    if (!map || !is_float(graph_[graph_[id].operands[0]].dtype)) return std::nullopt;
    const bool rounds = map->op == Op::floor || map->op == Op::ceil || map->op == Op::round ||
                        map->op == Op::trunc ||
                        (map->op == Op::convert && is_integer(graph_[id].dtype));
    const Function function = rounds ? computed(graph_[id], position) : nullptr;
    if (!function || !length_) return std::nullopt;
    return fit_rounded_line(*length_, [&](int64_t n) {
      const std::optional<Index> whole = whole_number(function(n));
      return whole ? std::optional(whole->constant()) : std::nullopt;
    });
  }

 private:
  using Function = std::function<Scalar(int64_t)>;

  Function operand(NodeId id, int64_t position) {
    if (const auto known = tensors_.find(id); known != tensors_.end())
      return [value = known->second.at(position)](int64_t) { return value; };
    const auto found = indices_.find(id);
    if (found == indices_.end() || !found->second) return nullptr;
    const Index& element = found->second->at(position);
    const DType dtype = graph_[id].dtype;
    if (element.is_constant())
      return [value = Scalar::of_integer(dtype, element.constant())](int64_t) { return value; };
    if (!is_known(element)) return computed(graph_[id], position);
    if (length_ && *length_ != element) return nullptr;
    length_ = element;
    return [dtype](int64_t n) { return Scalar::of_integer(dtype, n); };
  }

  Function computed(const Node& node, int64_t position) {
    if (--nodes_left_ < 0) return nullptr;
    if (const auto* view = node.as<node::View>()) {
      const Access access = view->access.at(unflatten(position, bounds(node.shape)));
      if (!access.guards.empty() || !is_static(access.coordinates)) return nullptr;
      const NodeId source = node.operands[0];
      return operand(source, flatten(access.coordinates, bounds(graph_[source].shape)).constant());
    }
    const auto* map = node.as<node::Map>();
    if (!map) return nullptr;
    std::vector<Function> operands;
    for (const NodeId id : node.operands) {
      if (!operands.emplace_back(operand(id, position))) return nullptr;
    }
    return [op = map->op, dtype = node.dtype, operands,
            values = std::vector<Scalar>(operands.size())](int64_t n) mutable {
      for (size_t i = 0; i < operands.size(); ++i) values[i] = operands[i](n);
      return evaluate(op, dtype, values);
    };
  }

  const Graph& graph_;
  const std::map<NodeId, Tensor>& tensors_;
  const std::map<NodeId, std::optional<Indices>>& indices_;
  std::optional<Index> length_;
  int nodes_left_ = 16;
};

}  // namespace

Value from_indices(Graph& graph, DType dtype, const Shape& shape, const Indices& elements) {
  if (is_static(elements)) {
    return constant(graph, Tensor::of_integers(dtype, bounds(shape), bounds(elements)));
  }
  Values parts;
  for (const Index& element : elements) parts.push_back(iota(graph, DType::i64, {1}, element));
  return convert(reshape(concat(parts, 0), shape), dtype);
}

bool Folder::is_constant(NodeId id) {
  while (std::ssize(constant_) <= id.number) {
    const Node& node = graph_[{static_cast<int>(constant_.size())}];
    constant_.push_back(
        std::ranges::all_of(node.operands,
                            [&](NodeId operand) { return constant_[operand.number]; }) &&
        !varies_itself(node));
  }
  return constant_[id.number];
}

NodeIds Folder::needed_for(NodeId id, const std::function<bool(NodeId)>& is_given) const {
  std::set<NodeId> found{id};
  for (NodeIds pending{id}; !pending.empty();) {
    const NodeId next = pending.back();
    pending.pop_back();
    if (is_given(next)) continue;
    for (const NodeId operand : graph_[next].operands) {
      if (found.insert(operand).second) pending.push_back(operand);
    }
  }
  return {found.begin(), found.end()};
}

std::optional<Tensor> Folder::tensor(NodeId id) {
  if (!is_constant(id)) {
    const std::optional<Indices> elements = indices(id);
    if (!elements || !is_static(*elements)) return std::nullopt;
    return Tensor::of_integers(graph_[id].dtype, bounds(graph_[id].shape), bounds(*elements));
  }
  const NodeIds needed = needed_for(id, [&](NodeId other) { return tensors_.contains(other); });
  if (is_too_much_work(graph_, needed, tensors_)) return std::nullopt;
  for (const NodeId next : needed) {
    if (tensors_.contains(next)) continue;
    std::vector<Tensor> operands;
    for (const NodeId operand : graph_[next].operands) operands.push_back(tensors_.at(operand));
    if (graph_[next].is<node::Check>()) require_passing(graph_[next], operands);
    tensors_.emplace(next, evaluate(graph_[next], operands));
  }
  return tensors_.at(id);
}

std::optional<Indices> Folder::indices(NodeId id) {
  const auto is_given = [&](NodeId other) {
    return indices_.contains(other) || !is_small(graph_[other]) || is_constant(other);
  };
  for (const NodeId next : needed_for(id, is_given)) {
    if (!indices_.contains(next)) indices_.emplace(next, compute_indices(next));
  }
  const std::optional<Indices>& elements = indices_.at(id);
  return elements && std::ranges::all_of(*elements, is_known) ? elements : std::nullopt;
}

Indices Folder::formulas(NodeId id) {
  const Shape shape = graph_[id].shape;
  if (!is_static(shape) || element_count(shape) > longest_list)
    fail("shape {} is no short list of fixed length", to_string(shape));
  indices(id);
  if (!indices_.at(id)) fail("a size takes too long to compute");
  return *indices_.at(id);
}

Index Folder::unexpressed(NodeId id, int64_t position) {
  if (!is_integer(graph_[id].dtype) || element_count(graph_[id].shape) > longest_list)
    return unknown();
  leaves_.emplace_back(id, position);
  return Index(
      Variable{Variable::Kind::value, static_cast<int>(leaves_.size()), -leaf_reach, leaf_reach});
}

std::optional<Indices> Folder::compute_indices(NodeId id) {
  const Node& node = graph_[id];
  if (!is_small(node)) return std::nullopt;
  const std::optional<Tensor> known = is_constant(id) ? tensor(id) : std::nullopt;
  if (!known && is_constant(id)) return std::nullopt;
  const bool has_operands = known || std::ranges::all_of(node.operands, [&](NodeId operand) {
                              return indices_.at(operand).has_value();
                            });
  Indices elements;
  for (int64_t position = 0; position < element_count(node.shape); ++position) {
    std::optional<Index> next;
    if (has_operands) next = known ? whole_number(known->at(position)) : element(node, position);
    if (!next && !known && has_operands)
      next = FloatFormula(graph_, tensors_, indices_).fit(id, position);
    const bool is_usable = next && !next->uses(*unknown().as_variable()) &&
                           !is_intractable_length(*next) &&
                           defined_symbols(Indices{*next}).size() <= few_symbols;
    elements.push_back(is_usable ? simplest(*next) : unexpressed(id, position));
  }
  return elements;
}

std::optional<Index> Folder::element(const Node& node, int64_t position) const {
  Indices at = unflatten(position, bounds(node.shape));
  const auto elements_from = [&](size_t first) {
    Indices elements;
    for (size_t i = first; i < node.operands.size(); ++i) {
      elements.push_back((*indices_.at(node.operands[i]))[position]);
    }
    return elements;
  };
  if (const auto* iota = node.as<node::Iota>()) {
    const Index value = iota->value.substitute(Variable::Kind::axis, at);
    return fits(value, node.dtype) ? std::optional(value) : std::nullopt;
  }
  if (const auto* view = node.as<node::View>()) return read(node.operands[0], view->access.at(at));
  if (const auto* map = node.as<node::Map>()) {
    return map_indices(map->op, graph_[node.operands.back()].dtype, node.dtype, elements_from(0));
  }
  if (node.is<node::Check>()) {
    const Indices given = elements_from(0);
    const bool passes = std::ranges::all_of(given, is_known) && (given[0] - given[1]).low() >= 0 &&
                        (given[2] - given[0]).low() >= 0;
    return passes ? std::optional(given[0]) : std::nullopt;
  }
  if (const auto* gather = node.as<node::Gather>()) {
    const Indices chosen = elements_from(1);
    return read(node.operands[0], gather->access.at(at).substitute([&](const Variable& variable) {
      return variable.kind == Variable::Kind::loaded
                 ? std::optional(clamp(chosen[variable.id], variable.low, variable.high))
                 : std::nullopt;
    }));
  }
  if (const auto* concat = node.as<node::Concat>()) {
    for (const NodeId operand : node.operands) {
      const int64_t extent = graph_[operand].shape[concat->axis].constant();
      if (at[concat->axis].constant() < extent) return read(operand, {at});
      at[concat->axis] = at[concat->axis] - extent;
    }
  }
  const auto* reduce = node.as<node::Reduce>();
  if (!reduce || reduce->result != node::Reduce::Result::value || !is_static(reduce->extents) ||
      element_count(reduce->extents) > most_indices) {
    return std::nullopt;
  }
  std::optional<Index> total;
  for (int64_t step = 0; step < element_count(reduce->extents); ++step) {
    Indices all = unflatten(step, bounds(reduce->extents));
    all.insert(all.begin(), at.begin(), at.end());
    const std::optional<Index> next = read(node.operands[0], reduce->access.at(all));
    total = total && next ? map_indices(reduce->op, node.dtype, node.dtype, {*total, *next}) : next;
    if (!total) break;
  }
  return total;
}

std::optional<Index> Folder::read(NodeId operand, const Access& access) const {
  if (!is_static(access.guards) || !is_static(access.coordinates)) return std::nullopt;
  if (std::ranges::any_of(access.guards, [](const Index& guard) { return guard.constant() < 0; })) {
    return whole_number(access.fill);
  }
  return indices_.at(operand)->at(
      flatten(access.coordinates, bounds(graph_[operand].shape)).constant());
}

std::vector<int> Folder::inputs_behind(NodeId id) const {
  const std::vector<NodeIds> dependencies = dependencies_of(graph_);
  std::set<NodeId> needed{id};
  std::vector<int> ports;
  for (auto next = needed.rbegin(); next != needed.rend(); ++next) {
    const NodeId each = *next;
    if (const auto* input = graph_[each].as<node::Input>())
      ports.insert(ports.begin(), input->port);
    needed.insert(dependencies[each.number].begin(), dependencies[each.number].end());
  }
  return ports;
}

std::vector<int> Folder::settings_behind(NodeId id) const {
  const std::vector<int> ports = inputs_behind(id);
  const bool are_settings = std::ranges::all_of(ports, [&](int port) {
    const auto& [name, input] = graph_.inputs[port];
    const Shape& shape = graph_[input].shape;
    return shape.size() <= 1 && is_static(shape) && element_count(shape) <= longest_list &&
           !name.starts_with("ingot.");
  });
  return are_settings ? ports : std::vector<int>();
}

}  // namespace ingot::ops
