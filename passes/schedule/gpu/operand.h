// How GPU kernels read what a group needs.
#pragma once

#include <functional>

#include "passes/graph/contraction.h"
#include "passes/schedule/writer/writer.h"

namespace ingot::gpu {

/// The type that packed weights are kept in: as narrow as the precision allows.
DType weight_dtype(Precision precision, DType given);
DType weight_dtype(const Graph& graph, const Contraction& contraction);

/// The format of a contraction's columns, if they are quantized weights that it can multiply as
/// f16 on tensor cores.
std::optional<WeightFormat> paired_format(const Target& target, const Graph& graph,
                                          const Contraction& contraction);

/// Whether a result needs more than one sum: see passes/fuse/epilogues.h.
bool has_wide_epilogue(const Problem& problem);

/// An operand's access at a point of its contraction's domain, with further guards.
Access operand_at(const Contraction::Operand& operand, const Indices& point, const Indices& guards);

/// The operand there, in some type that holds it exactly; or zero, whatever the operand's own fill,
/// where one of those guards fails.
Value read_or_zero(KernelWriter& writer, const Contraction::Operand& operand, const Indices& point,
                   const Indices& guards, int lanes);

/// Reads the stored tensors that the group needs at a point outside its reductions, so that their
/// latency passes during other work. The writer then reuses the values.
void read_ahead(KernelWriter& writer, const Indices& point, int lanes, const Indices& guards,
                bool constants_only);

/// The same for the tensors that `is_wanted` picks within a contraction over one axis, at a point
/// of that contraction's domain.
void read_within_ahead(KernelWriter& writer, const Indices& point, int lanes, const Indices& guards,
                       const std::function<bool(NodeId)>& is_wanted);

}  // namespace ingot::gpu
