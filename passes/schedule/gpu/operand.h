// How GPU kernels read what a group needs.
#pragma once

#include "passes/schedule/contraction.h"
#include "passes/schedule/writer.h"

namespace ingot::gpu {

/// The type that packed weights are kept in: as narrow as the precision allows.
DType weight_dtype(const Graph& graph, const Contraction& contraction);

/// An operand's access at a point of its contraction's domain, with further guards.
Access operand_at(const Contraction::Operand& operand, const Indices& point, const Indices& guards);

/// The operand there, in some type that holds it exactly; or zero, whatever the operand's own fill,
/// where one of those guards fails.
Value read_or_zero(KernelWriter& writer, const Contraction::Operand& operand, const Indices& point,
                   const Indices& guards, int lanes);

/// Whether a read's place depends on loaded values, so that it is not known ahead.
bool is_gathered(const Element& read);

/// Reads an element that may lie outside its tensor, for the writer to reuse.
void read_stored(KernelWriter& writer, const Element& element, int lanes, const Indices& guards);

/// Reads the stored tensors that the group needs at a point outside its reductions, so that their
/// latency passes during other work. The writer then reuses the values.
void read_ahead(KernelWriter& writer, const Indices& point, int lanes, const Indices& guards,
                bool constants_only);

}  // namespace ingot::gpu
