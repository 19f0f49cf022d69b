#include "aot/import/tflite/window.h"

#include <algorithm>
#include <utility>

namespace ingot::tflite {

Windows::Windows(const Shape& input, schema::Padding padding, Dims kernel, Dims strides,
                 Dims dilations)
    : channels_first_(input), geometry_(std::move(kernel)) {
  geometry_.strides = std::move(strides);
  if (!dilations.empty()) geometry_.dilations = std::move(dilations);
  geometry_.check(input);
  std::rotate(channels_first_.begin() + 1, channels_first_.end() - 1, channels_first_.end());
  if (padding == schema::Padding::SAME) geometry_.pad_same(channels_first_);
}

Shape Windows::positions() const {
  Shape shape = geometry_.output(channels_first_);
  shape.insert(shape.begin(), channels_first_[0]);
  return shape;
}

Access Windows::access(const Index& channel, int first_tap, Scalar fill) const {
  Access access{axes(positions()), {}, fill};
  for (int i = 0; i < geometry_.rank(); ++i) {
    Index& at = access.coordinates[1 + i];
    at = at * geometry_.strides[i] +
         axis(first_tap + i, geometry_.kernel[i]) * geometry_.dilations[i] - geometry_.before[i];
    if (geometry_.before[i].high() > 0) add_guard(access.guards, at);
    if (geometry_.after[i].high() > 0) add_guard(access.guards, channels_first_[2 + i] - 1 - at);
  }
  access.coordinates.push_back(channel);
  return access;
}

}  // namespace ingot::tflite
