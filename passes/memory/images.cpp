#include "passes/memory/images.h"

#include <algorithm>
#include <set>
#include <utility>

#include "passes/memory/pixels.h"

namespace ingot {
namespace {

/// A window slides along the two axes next to the channels. Each becomes the outermost of one of
/// the image's sides, so that what lies beyond it is beyond the image: [H, N | W, C].
std::optional<Layout> image_for(Layout layout, const GpuTraits& gpu) {
  std::vector<int>& order = layout.order;
  std::vector<int> long_axes = order;
  const auto is_long = [&](int a) { return layout.extents[a] != 1; };
  std::erase_if(long_axes, std::not_fn(is_long));
  std::erase_if(order, is_long);
  order.insert(order.end(), long_axes.begin(), long_axes.end());
  const int rank = static_cast<int>(order.size());
  if (long_axes.size() < 3) return as_image(std::move(layout), rank - 1, gpu);
  std::rotate(order.end() - std::ssize(long_axes), order.end() - 3, order.end() - 2);
  return as_image(std::move(layout), rank - 2, gpu);
}

/// A placement within the same array, which may be one slice of it.
Layout within(Layout image, const Layout& slice) {
  image.origin = slice.origin;
  return image;
}

bool can_write(const Graph& graph, const Assignment& assignment, const Task& task,
               const Layout& image) {
  const auto is_destination = [&](const Element& read) {
    return assignment.placements[read.node.number].buffer == task.destination.buffer;
  };
  return std::ranges::none_of(task.group.reads, is_destination) &&
         pixel_axis(graph, task.group, within(image, task.destination.layout));
}

bool meet(const Allocation& a, const Allocation& b) {
  return a.first <= b.last && b.first <= a.last;
}

bool can_hold(const Image& image, const Buffer& buffer) {
  const Image& needed = *buffer.image;
  if (image.constant || image.dtype != needed.dtype) return false;
  return buffer.keeps_size ? image.width == needed.width && image.height == needed.height
                           : image.width >= needed.width && image.height >= needed.height;
}

}  // namespace

void move_to_images(const Graph& graph, Assignment& assignment, std::vector<Buffer>& buffers,
                    int first, const GpuTraits& gpu) {
  std::map<int, Layout> images;  // by buffer
  std::set<int> refused;
  for (const Task& task : assignment.tasks) {
    for (const Placement& carried : task.carried) refused.insert(carried.buffer);
    const int buffer = task.destination.buffer;
    if (buffer < first || buffers[buffer].symbol) continue;
    const std::optional<Layout> image = image_for(task.destination.layout, gpu);
    if (image && can_write(graph, assignment, task, *image)) {
      images.emplace(buffer, *image);
    } else {
      refused.insert(buffer);
    }
  }
  for (const int buffer : refused) images.erase(buffer);

  for (const auto& [buffer, layout] : images) {
    buffers[buffer].region = {Space::image, 0, 0, layout.byte_size()};
    buffers[buffer].image = {layout.image->width, layout.image->height, layout.dtype};
  }
  const auto move = [&](Placement& placement) {
    const auto image = images.find(placement.buffer);
    if (image != images.end()) placement.layout = within(image->second, placement.layout);
  };
  std::ranges::for_each(assignment.placements, move);
  std::ranges::for_each(assignment.tasks, move, &Task::destination);
}

void pool_images(const std::map<int, Allocation>& lifetimes, std::vector<Buffer>& buffers,
                 Variant& variant) {
  std::vector<int> order;
  for (const auto& [id, lifetime] : lifetimes) order.push_back(id);
  // Those that need an image of their own size come first, and the others fill the gaps.
  std::ranges::sort(order, std::greater(), [&](int id) {
    return std::tuple(buffers[id].keeps_size, buffers[id].region.bytes, -id);
  });
  std::vector<Image>& images = variant.images;
  std::map<int, std::vector<Allocation>> tenants;  // by image
  for (const int id : order) {
    Buffer& buffer = buffers[id];
    const auto is_in_the_way = [&](const Allocation& a) { return meet(a, lifetimes.at(id)); };
    const int count = static_cast<int>(images.size());
    int best = count;
    for (int i = 0; i < count && !buffer.constant; ++i) {
      if (!can_hold(images[i], buffer) || std::ranges::any_of(tenants[i], is_in_the_way)) continue;
      if (best == count || images[i].byte_size() < images[best].byte_size()) best = i;
    }
    if (best == count) images.push_back(*buffer.image);
    if (buffer.constant) {
      images.back().constant = static_cast<int>(variant.constants.size());
      variant.constants.push_back(*std::exchange(buffer.constant, std::nullopt));
    }
    tenants[best].push_back(lifetimes.at(id));
    buffer.region.index = best;
  }
}

}  // namespace ingot
