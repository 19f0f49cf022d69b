#include "passes/graph/domain.h"

namespace ingot {

int64_t step_along(const Index& offset, int axis) {
  const auto at = [&](int64_t position) {
    return offset.evaluate([&](const Variable& v) {
      return v.kind == Variable::Kind::axis && v.id == axis ? position : v.low;
    });
  };
  return at(1) - at(0);
}

Shape extents_of(const Shape& domain, const std::vector<int>& axes) {
  Shape extents;
  for (const int i : axes) extents.push_back(domain[i]);
  return extents;
}

void set_position(Indices& point, const Shape& domain, const std::vector<int>& axes,
                  const Index& position) {
  const Indices coordinates = unflatten(position, bounds(extents_of(domain, axes)));
  for (size_t i = 0; i < axes.size(); ++i) point[axes[i]] = coordinates[i];
}

Indices inside(const Indices& point, const Shape& domain, const std::vector<int>& axes) {
  Indices guards;
  for (const int i : axes) add_guard(guards, domain[i] - 1 - point[i]);
  return guards;
}

}  // namespace ingot
