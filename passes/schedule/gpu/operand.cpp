#include "passes/schedule/gpu/operand.h"

#include <algorithm>

#include "passes/graph/domain.h"
#include "passes/schedule/gpu/dimension.h"
#include "passes/schedule/writer/weights.h"

namespace ingot::gpu {
namespace {

bool is_gathered(const Element& read) {
  return std::ranges::any_of(read.coordinates,
                             [](const Index& index) { return index.uses(Variable::Kind::loaded); });
}

void read_stored(KernelWriter& writer, const Element& element, int lanes, const Indices& guards) {
  const Node& node = writer.problem.graph[element.node];
  Access access = Access::padded(element.coordinates, node.shape, {node.dtype, 0});
  for (const Index& guard : guards) add_guard(access.guards, guard);
  writer.read(element.node, access, lanes);
}

}  // namespace

DType weight_dtype(Precision precision, DType given) {
  if (precision == Precision::f16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : given;
}

DType weight_dtype(const Graph& graph, const Contraction& contraction) {
  return weight_dtype(contraction.precision, graph[contraction.columns.node].dtype);
}

std::optional<WeightFormat> paired_format(const Target& target, const Graph& graph,
                                          const Contraction& c) {
  const Node& matrix = graph[c.columns.node];
  if (!matrix.is<node::Dequantize>() || c.precision != Precision::f16 || !c.batch.empty() ||
      c.n.size() != 1 || c.k.empty() || !is_static(extents_of(c.domain, c.k)))
    return std::nullopt;
  // Several axes of k must number the matrix's rows, and need no padding between them.
  const Dimension k(c.domain, c.k, c.columns.access.coordinates[0]);
  const Indices point = axes(c.domain);
  const bool reads_it_all = c.columns.access == Access{{k.position(point), point[c.n[0]]}} &&
                            Shape{k.size(), c.domain[c.n[0]]} == matrix.shape &&
                            (c.k.size() == 1 || k.run() % 8 == 0);
  const WeightFormat format = common_format(target, graph, matrix);
  return format.paired && reads_it_all ? std::optional(format) : std::nullopt;
}

bool has_wide_epilogue(const Problem& problem) {
  return problem.contraction() && (problem.group.reductions.size() > 1 || problem.group.window > 1);
}

Access operand_at(const Contraction::Operand& operand, const Indices& point,
                  const Indices& guards) {
  Access access = operand.access.at(point);
  for (const Index& guard : guards) add_guard(access.guards, guard);
  return access;
}

Value read_or_zero(KernelWriter& writer, const Contraction::Operand& operand, const Indices& point,
                   const Indices& guards, int lanes) {
  Access access = operand_at(operand, point, guards);
  if (operand.access.guards.empty()) access.fill = {writer.problem.graph[operand.node].dtype, 0};
  if (access.fill.bits == 0) return writer.read_as_stored(operand.node, access, lanes);
  const Value value = writer.read(operand.node, access, lanes);
  const Value inside = writer.holds(guards, lanes);
  return inside ? writer.b.compute(Op::select, {inside, value, writer.b.like(value, 0)}) : value;
}

void read_ahead(KernelWriter& writer, const Indices& point, int lanes, const Indices& guards,
                bool constants_only) {
  for (const Element& read : writer.problem.group.reads) {
    if (constants_only && !writer.problem.graph[read.node].is<node::Constant>()) continue;
    if (read.within || is_gathered(read)) continue;
    read_stored(writer, {read.node, Access{read.coordinates}.at(point).coordinates}, lanes, guards);
  }
}

void read_within_ahead(KernelWriter& writer, const Indices& point, int lanes, const Indices& guards,
                       const std::function<bool(NodeId)>& is_wanted) {
  const Group& group = writer.problem.group;
  const auto place = [&](const Variable& v) -> std::optional<Index> {
    if (v.kind != Variable::Kind::axis) return {};
    return point[v.id == first_reduced_axis ? group.domain.size() : v.id];
  };
  for (const Element& read : group.reads) {
    if (read.within != group.reductions[0].node || !is_wanted(read.node) || is_gathered(read))
      continue;
    read_stored(writer, {read.node, Access{read.coordinates}.substitute(place).coordinates}, lanes,
                guards);
  }
}

}  // namespace ingot::gpu
