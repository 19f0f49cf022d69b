#include "passes/memory/pixels.h"

#include <algorithm>

#include "ir/attention.h"
#include "ir/builder.h"
#include "passes/graph/domain.h"

namespace ingot {
namespace {

constexpr int lanes = Layout::Pixels::lanes;
/// With fewer, half of each pixel or more would be padding.
constexpr int64_t fewest_channels = 3;

bool fills_pixels(const Group& group, const Layout& image, int a) {
  const Index& extent = group.domain[a];
  const int inner = image.order.back();
  if (!extent.is_constant()) return false;
  // Only the array's last pixel has padding, so no other may be left partly written.
  const bool ends_array = group.place[inner] == axis(a, extent) &&
                          image.origin[inner] + extent == image.image->channels;
  if (extent.constant() % lanes != 0 && !ends_array) return false;

  Indices point = axes(group.domain);
  point[a] = axis(a, ceil_div(extent, lanes)) * lanes + Builder::lane(lanes);
  Indices first = Access{group.place}.at(point).coordinates;
  first[inner] = first[inner] + image.origin[inner] - Builder::lane(lanes);
  return first[inner].divisor() % lanes == 0 &&
         std::ranges::none_of(first, [](const Index& i) { return i.uses(Variable::Kind::lane); });
}

}  // namespace

std::optional<Layout> as_image(Layout layout, int row_axes, const GpuTraits& gpu) {
  const bool is_float = layout.dtype == DType::f16 || layout.dtype == DType::f32;
  if (!is_float || layout.order.empty() || element_count(layout.extents) == 0) return std::nullopt;
  Index& innermost = layout.extents[layout.order.back()];
  const int64_t channels = innermost.high();
  if (channels < fewest_channels) return std::nullopt;
  innermost = round_up(channels, lanes);

  const int64_t pixels = element_count(layout.extents) / lanes;
  const auto fits = [&](int64_t height, std::optional<int> rows) {
    layout.image = {pixels / height, height, channels, rows};
    return std::max(height, pixels / height) <= gpu.image_side;
  };
  const auto fits_split = [&](int rows) {
    const std::vector<int> outer(layout.order.begin(), layout.order.begin() + rows);
    return fits(element_count(extents_of(layout.extents, outer)), rows);
  };
  if (fits_split(row_axes)) return layout;
  for (int rows = 0; rows < std::ssize(layout.order); ++rows) {
    if (fits_split(rows)) return layout;
  }
  for (int64_t height = 1; height <= gpu.image_side; ++height) {
    if (pixels % height == 0 && fits(height, std::nullopt)) return layout;
  }
  return std::nullopt;
}

std::optional<int> pixel_axis(const Graph& graph, const Group& group, const Layout& image) {
  const Node& root = graph[group.root];
  const bool is_ordered =
      root.is<node::Scatter>() || root.is<node::Scan>() || root.is<node::Sort>();
  if ((is_ordered && group.computes(group.root)) || !group.column_axes.empty()) return std::nullopt;
  const Node& first = group.reductions.empty() ? root : graph[group.reductions[0].node];
  const bool attends = !group.reductions.empty() && first.is<node::Attention>();
  for (int a = 0; a < std::ssize(group.domain); ++a) {
    if (attends && has_own_logits(first, a)) continue;  // a pixel's channels share one softmax
    if (fills_pixels(group, image, a)) return a;
  }
  return std::nullopt;
}

}  // namespace ingot
