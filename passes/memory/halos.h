// Halos: the padding that windows read, stored around a tensor so that inner loops need no guards.
//
// Along a variable axis the halo follows the run-time end, for as far as the array reaches beyond
// the bound. Intervals cannot show that a coordinate stays within that, so `Layout::needed_guards`
// keeps such a guard. It takes the reader's own extents, as here.
#pragma once

#include "ir/graph.h"
#include "ir/layout.h"

namespace ingot {

/// Grows the halo of a tensor of `shape` to hold what a reduction or a contraction reads through
/// `access`, unless it has another fill, or would dwarf the tensor.
void widen_halo(const Node& reader, const Access& access, const Shape& shape, Layout& layout);

/// That access without the guards at run-time ends that the halo makes needless. It holds only at
/// points of the reader's domain.
Access within_halo(const Node& reader, Access access, const Shape& shape, const Layout& layout);

/// The shape with the halo at each run-time end.
Shape with_margins(const Shape& shape, const Layout& layout);

}  // namespace ingot
