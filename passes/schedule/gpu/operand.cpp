#include "passes/schedule/gpu/operand.h"

#include <algorithm>

namespace ingot::gpu {

DType weight_dtype(const Graph& graph, const Contraction& contraction) {
  if (contraction.precision == Precision::f16) return DType::f16;
  if (contraction.precision == Precision::bf16) return DType::bf16;
  return graph[contraction.columns.node].dtype;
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
  const auto is_gathered = [](const Index& index) { return index.uses(Variable::Kind::loaded); };
  for (const Element& element : writer.problem.group.reads) {
    const Node& node = writer.problem.graph[element.node];
    if (constants_only && !node.is<node::Constant>()) continue;
    if (element.within || std::ranges::any_of(element.coordinates, is_gathered)) continue;
    const Access padded = Access::padded(element.coordinates, node.shape, {node.dtype, 0});
    writer.read(element.node, operand_at({element.node, padded}, point, guards), lanes);
  }
}

}  // namespace ingot::gpu
