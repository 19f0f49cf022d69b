#include "aot/import/ops/linear.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <string>

#include "aot/import/ops/conform.h"
#include "aot/import/ops/indexing.h"
#include "aot/import/ops/lengths.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"

namespace ingot::ops {
namespace {

/// A tensor with one label an axis. The axes of an ellipsis are labelled 1, 2, ... from the right.
struct Labelled {
  Value value;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

std::string expand_ellipsis(std::string_view term, int64_t ellipsis_rank) {
  std::string labels;
  const size_t dots = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t k = ellipsis_rank; k > 0; --k) labels += static_cast<char>(k);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i]))) {
      labels += term[i];
    } else {
      fail("the equation has a stray '{}'", term[i]);
    }
  }
  return labels;
}

/// The coordinates of a sum over labelled tensors: the result's axes, then the summed ones.
class Summation {
 public:
  Summation(const std::vector<Labelled>& operands, const std::string& result) : order_(result) {
    std::map<char, Index> extents;
    for (const auto& [value, labels] : operands) {
      for (int i = 0; i < value.rank(); ++i) {
        Index& extent = extents.try_emplace(labels[i], 1).first->second;
        if (value.extent(i) != 1) extent = value.extent(i);
        if (!has(order_, labels[i])) order_ += labels[i];
      }
    }
    for (size_t i = 0; i < order_.size(); ++i) {
      if (!extents.contains(order_[i]) || order_.find(order_[i]) != i) {
        fail("the equation's result must name '{}' once, and an operand must have it", order_[i]);
      }
      (i < result.size() ? shape : summed).push_back(extents[order_[i]]);
    }
  }

  Access access(const Labelled& operand) const {
    Access access;
    for (int i = 0; i < operand.value.rank(); ++i) {
      access.coordinates.push_back(
          axis(static_cast<int>(order_.find(operand.labels[i])), operand.value.extent(i)));
    }
    return access;
  }

  Shape shape;
  Shape summed;

 private:
  std::string order_;
};

/// The labels that occur once, in order, after those of the ellipsis.
std::string implicit_result(const std::string& all_labels, int64_t ellipsis_rank) {
  std::string once;
  for (const char label : all_labels) {
    if (label > ellipsis_rank && std::ranges::count(all_labels, label) == 1) once += label;
  }
  std::ranges::sort(once);
  return expand_ellipsis("..." + once, ellipsis_rank);
}

/// Gives all axes of one label the same extent, or 1.
void conform_labels(std::vector<Labelled>& operands) {
  std::map<char, Index> extents;
  for (const auto& [value, labels] : operands) {
    for (int i = 0; i < value.rank(); ++i) {
      Index& extent = extents.try_emplace(labels[i], 1).first->second;
      extent = common_shape({extent}, {value.extent(i)})[0];
    }
  }
  for (auto& [value, labels] : operands) {
    Shape shape;
    for (const char label : labels) shape.push_back(extents[label]);
    value = conform_for_broadcast(value, shape);
  }
}

Value contract_in_turn(const std::vector<Labelled>& operands, const std::string& result) {
  Labelled partial = operands[0];
  if (operands.size() == 1) {
    const Summation how({partial}, result);
    const Value x = convert(partial.value, accumulator_for(partial.value.dtype()));
    return how.summed.empty() ? view(x, how.shape, how.access(partial))
                              : reduce(x, how.shape, {Op::add, how.access(partial), how.summed});
  }
  for (size_t next = 1; next < operands.size(); ++next) {
    Labelled other = operands[next];
    other.value = next == 1 ? other.value : convert(other.value, partial.value.dtype());
    std::string needed = result;
    for (size_t later = next + 1; later < operands.size(); ++later)
      needed += operands[later].labels;
    std::string kept;
    for (const char label : partial.labels + other.labels) {
      if (has(needed, label) && !has(kept, label)) kept += label;
    }
    if (next + 1 == operands.size()) kept = result;
    const Summation how({partial, other}, kept);
    partial = {contract(partial.value, other.value, how.shape,
                        {how.access(partial), how.access(other), how.summed}),
               kept};
  }
  return partial.value;
}

}  // namespace

DType accumulator_for(DType operand) {
  return is_integer(operand) && bits(operand) < 32 ? DType::i32 : widened(operand);
}

Value contract(Value left, Value right, const Shape& shape, node::Contract how) {
  Graph& graph = left.graph();
  const DType accumulator = accumulator_for(left.dtype());
  if (accumulator != accumulator_for(right.dtype())) {
    fail("{} cannot be multiplied by {}", to_string(left.dtype()), to_string(right.dtype()));
  }
  if (left.is_empty() || right.is_empty() || element_count(shape) == 0 ||
      element_count(how.extents) == 0) {
    return full(graph, accumulator, 0, shape);
  }
  return {graph, graph.contract(left.id(), right.id(), accumulator, shape, std::move(how))};
}

Value matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) fail("a matrix product cannot take a scalar");
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {b.rank() == 1 ? -1 : -2});
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
  const Index depth = b.extent(-2).is_constant() ? b.extent(-2) : a.extent(-1);
  if (!may_be_equal(a.extent(-1), b.extent(-2))) {
    fail("shapes {} and {} do not fit a matrix product", to_string(a.shape()),
         to_string(b.shape()));
  }
  Shape left_batch = a.shape();
  Shape right_batch = b.shape();
  left_batch.resize(a.rank() - 2);
  right_batch.resize(b.rank() - 2);
  Shape shape = common_shape(left_batch, right_batch);
  a = conform(conform_for_broadcast(a, shape, 2), -1, depth);
  b = conform(conform_for_broadcast(b, shape, 2), -2, depth);
  const auto rank = static_cast<int>(shape.size());
  Indices left = broadcast_coordinates(left_batch, axes(shape));
  Indices right = broadcast_coordinates(right_batch, axes(shape));
  shape.insert(shape.end(), {a.extent(-2), b.extent(-1)});
  left.insert(left.end(), {axis(rank, shape[rank]), axis(rank + 2, depth)});
  right.insert(right.end(), {axis(rank + 2, depth), axis(rank + 1, shape[rank + 1])});
  return contract(a, b, shape, {{left}, {right}, {depth}});
}

Value matmul_transposed(Value a, Value b) { return matmul(a, move_axis(b, -1, -2)); }

Value einsum(std::string_view equation, const Values& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string terms = text.substr(0, arrow) + ',';
  if (std::ranges::count(terms, ',') != std::ssize(operands)) {
    fail("equation '{}' does not fit {} operands", equation, operands.size());
  }
  std::vector<Labelled> labelled;
  std::string all_labels;
  int64_t widest = 0;
  size_t start = 0;
  for (const Value operand : operands) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const int64_t ellipsis_rank = operand.rank() - std::ssize(expand_ellipsis(term, 0));
    labelled.push_back({operand, expand_ellipsis(term, ellipsis_rank)});
    if (std::ssize(labelled.back().labels) != operand.rank()) {
      fail("term '{}' does not fit shape {}", term, to_string(operand.shape()));
    }
    widest = std::max(widest, ellipsis_rank);
    all_labels += labelled.back().labels;
  }
  conform_labels(labelled);
  return contract_in_turn(labelled, arrow == std::string::npos
                                        ? implicit_result(all_labels, widest)
                                        : expand_ellipsis(text.substr(arrow + 2), widest));
}

Value determinant(Value x) {
  constexpr int64_t largest = 256;  // each row costs a few kernels
  const int64_t size = x.size(-1);
  if (x.size(-2) != size) fail("shape {} is not that of square matrices", to_string(x.shape()));
  if (size > largest) fail("determinants are limited to {} rows", largest);
  Graph& graph = x.graph();
  Value rest = widen(x);
  Shape batch = x.shape();
  std::fill(batch.end() - 2, batch.end(), 1);
  Value result = full(graph, rest.dtype(), 1, batch);
  for (int64_t left = size; left > 0; --left) {
    const Value best = arg_reduce(Op::max, abs(slice(rest, -1, 0, 1)), -2, true);
    const Value row = unsqueeze(arange(graph, DType::i64, left), {1});
    const Value swapped = select(equal(row, 0), best, select(equal(row, best), 0, row));
    rest = take_along(rest, broadcast(swapped, rest.shape()), -2);
    const Values rows = split(rest, -2, {1, left - 1});
    const Values top = split(rows[0], -1, {1, left - 1});
    const Values below = split(rows[1], -1, {1, left - 1});
    result = result * select(equal(best, 0), top[0], -top[0]);
    rest = below[1] - below[0] / select(equal(top[0], 0), 1, top[0]) * top[1];
  }
  return squeeze(result, {-2, -1});
}

}  // namespace ingot::ops
