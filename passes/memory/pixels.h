// What can lie in an image, and what can write one.
#pragma once

#include <optional>

#include "ir/layout.h"
#include "ir/target.h"
#include "passes/fuse/group.h"

namespace ingot {

/// The same array in an image, if the target has images and one can hold it. It is best if the
/// first `row_axes` of its order number the rows; but it is split elsewhere, or folded, to fit.
std::optional<Layout> as_image(Layout layout, int row_axes, const GpuTraits& gpu);

/// The axis of a group's domain along which four results make a whole pixel of `image`. There is
/// none if the group cannot write that image.
std::optional<int> pixel_axis(const Graph& graph, const Group& group, const Layout& image);

}  // namespace ingot
