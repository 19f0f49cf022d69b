#include "passes/memory/halos.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"

namespace ingot::cpu {
namespace {

/// Fills a box of the destination's array. Its corner is in the tensor's coordinates.
void fill_box(KernelWriter& w, const Indices& corner, const Shape& extents) {
  if (element_count(extents) == 0) return;
  const Layout& layout = w.problem.destination.layout;
  // A core without vectors stores these as whole words.
  const int lanes = std::max(lanes_of(w.problem.target, layout.dtype), 16 / bytes(layout.dtype));
  const Sweep sweep = best_sweep(extents, layout.order, {layout.offset(axes(extents))}, lanes);
  const auto fill = [&](Indices point, int count, const Indices& guards) {
    for (size_t i = 0; i < point.size(); ++i) point[i] = corner[i] + point[i];
    w.write(point, w.b.literal(*layout.halo), count, guards);
  };
  for_each_vector(w.b, extents, Indices(extents.size()), sweep, lanes, fill);
}

}  // namespace

// Peels the halo off one axis at a time, as a slab before the tensor and a slab after it.
void write_halo(KernelWriter& writer) {
  const Layout& layout = writer.problem.destination.layout;
  const Shape& shape = writer.problem.root().shape;
  Shape whole = with_margins(shape, layout);
  for (size_t i = 0; i < shape.size(); ++i)
    whole[i] = shape[i].is_constant() ? layout.extents[i] : layout.origin[i] + whole[i];
  for_each_point(writer, {}, 1, [&](const Indices&) {
    Indices corner;
    for (const Index& origin : layout.origin) corner.push_back(-origin);
    Shape extents = whole;
    for (const int i : layout.order) {
      extents[i] = layout.origin[i];
      fill_box(writer, corner, extents);
      corner[i] = shape[i];
      extents[i] = whole[i] - layout.origin[i] - shape[i];
      fill_box(writer, corner, extents);
      corner[i] = 0;
      extents[i] = shape[i];
    }
  });
}

}  // namespace ingot::cpu
