#include "passes/schedule/gpu/dimension.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "passes/schedule/writer/writer.h"

namespace ingot::gpu {

Dimension::Dimension(const Shape& domain, std::vector<int> axes, const Index& offset,
                     int first_axis)
    : axes_(std::move(axes)), first_axis_(first_axis) {
  std::erase_if(axes_, [&](int a) { return domain[a] == 1; });
  std::ranges::sort(axes_, {}, [&](int a) {
    const int64_t step = std::abs(step_along(offset, first_axis + a));
    return std::pair(step == 0 ? std::numeric_limits<int64_t>::min() : -step, a);
  });
  extents_ = extents_of(domain, axes_);
  dims_ = bounds(extents_);
}

Index Dimension::used() const {
  if (axes_.empty() || extents_[0].is_constant()) return size();
  return extents_[0] * element_count(std::span(dims_).subspan(1));
}

bool Dimension::is_contiguous(const Index& offset) const {
  return !axes_.empty() && step_along(offset, first_axis_ + axes_.back()) == 1;
}

int Dimension::whole_lanes(int limit) const {
  return axes_.empty() ? 1 : static_cast<int>(std::gcd(limit, extents_.back().divisor()));
}

void Dimension::pad(int lanes) {
  if (!dims_.empty()) dims_.back() = round_up(dims_.back(), lanes);
}

void Dimension::place(const Index& position, Indices& point, Indices& guards) const {
  if (axes_.empty()) add_guard(guards, -position);
  const Dims strides = row_major_strides(dims_);
  for (size_t i = 0; i < axes_.size(); ++i) {
    point[axes_[i]] = i == 0 ? position / strides[i] : position / strides[i] % dims_[i];
    add_guard(guards, extents_[i] - 1 - point[axes_[i]]);
  }
}

Index Dimension::position(const Indices& point) const {
  Index sum;
  for (size_t i = 0; i < axes_.size(); ++i) sum = sum * dims_[i] + point[axes_[i]];
  return sum;
}

void Dimension::guard_tile(const Index& tile, int64_t count, Indices& guards) const {
  const Dims strides = row_major_strides(dims_);
  for (size_t i = 0; i < axes_.size(); ++i) {
    const bool only_rises = i == 0 || strides[i - 1] % count == 0;
    if (extents_[i].is_constant() || !only_rises) continue;
    add_guard(guards, extents_[i] - 1 - tile * count / strides[i] % dims_[i]);
  }
}

std::vector<int> all_axes(size_t count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Indices for_whole_vector(Indices guards, int lanes) {
  for (Index& guard : guards) {
    // A number and its quotient, rounded down, are negative together.
    if (!(guard / lanes).uses(Variable::Kind::lane)) guard = at_lane({guard}, 0)[0];
  }
  return guards;
}

}  // namespace ingot::gpu
