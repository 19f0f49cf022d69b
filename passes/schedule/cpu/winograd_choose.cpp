// Recognises 3 × 3 convolutions of stride 1, and estimates what Winograd's method would cost.
#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/winograd.h"

namespace ingot::cpu {
namespace {

/// Whether the rows depend on a result axis and a reduced one only through their sum.
bool slides(const Contraction& c, int position, int tap) {
  Indices point = axes(c.domain);
  point[position] = point[position] + point[tap];
  point[tap] = 0;
  return c.domain[tap] == 3 && c.rows.access.uses({Variable::Kind::axis, tap}) &&
         c.rows.access.at(point) == c.rows.access;
}

std::optional<Winograd> recognise(const Problem& problem) {
  if (!problem.contraction()) return {};
  Winograd p{Contraction(problem.graph, *problem.contraction())};
  const Contraction& c = p.contraction;
  if (c.accumulator != DType::f32 || !is_static(c.domain) || !c.batch.empty() || c.n.size() != 1 ||
      c.k.size() != 3 || !is_packable(problem.graph, c.columns)) {
    return {};
  }
  int found = 0;
  for (const int k : c.k) {
    const auto position = std::ranges::find_if(c.m, [&](int i) { return slides(c, i, k); });
    if (position == c.m.end() || found == 2) {
      p.channel = k;
    } else {
      p.spatial[found] = *position;
      p.taps[found++] = k;
    }
  }
  if (found < 2 || p.spatial[0] == p.spatial[1]) return {};
  return p;
}

double total_cycles(const Problem& problem, const Winograd& p) {
  const Contraction& c = p.contraction;
  const auto lanes = p.tile.lanes;
  const auto rows = problem.locate(c.rows.node, c.rows.access);
  const double load = rows && step_along(rows->offset, p.channel) == 1 ? 0 : 1.5 * lanes;
  const double store = step_along(problem.offsets({}).back(), c.n[0]) == 1 ? 1 : 1.5 * lanes;
  constexpr double transform_cycles = 4;  // for a point, with its trip through scratch memory
  const double per_patch =
      (static_cast<double>(ceil_div(p.channels(), lanes) * p.points()) *
       (transform_cycles + load)) +
      (static_cast<double>(ceil_div(p.columns(), lanes)) *
       ((p.points() * transform_cycles) + (p.size * p.size * (store + operation_cycles(problem)))));

  constexpr double start_cycles = 24;
  const double per_tile =
      start_cycles + (static_cast<double>(p.channels()) *
                      step_cycles(problem.target, DType::f32, p.tile.rows, p.tile.vectors, 4));
  const double multiplying = per_tile * static_cast<double>(p.tiles() * p.panels() * p.points());
  // The weights come from memory once, and then from the last cache for each further block.
  const auto weight_bytes =
      static_cast<double>(p.panels() * p.points() * p.channels() * p.tile.width() * 4);
  const double streaming =
      weight_bytes * ((1 / memory_bytes_per_cycle) + (static_cast<double>(p.blocks() - 1) / 16));
  return (per_patch * static_cast<double>(element_count(p.squares()))) +
         std::max(multiplying, streaming) + (0.2 * std::min(multiplying, streaming));
}

}  // namespace

void add_winograd(const Problem& problem, Candidates& candidates) {
  std::optional<Winograd> found = recognise(problem);
  if (!found) return;
  Winograd& p = *found;
  for (const int size : {2, 4}) {
    p.size = size;
    for (const TileShape& tile :
         tile_shapes(problem.target, DType::f32, element_count(p.squares()), p.columns())) {
      p.tile = tile;
      constexpr int64_t fewest_patches = 16;  // to share each weight that is fetched
      const int64_t patches = std::max(
          fewest_patches, problem.target.cpu.l2_bytes / 2 / (p.points() * p.channels() * 4));
      p.tiles_per_block = ceil_div(p.tiles(), ceil_div(p.tiles(), ceil_div(patches, tile.rows)));
      candidates.push_back({fmt::format("winograd{}_{}x{}", size, tile.rows, tile.width()),
                            total_cycles(problem, p) * nanoseconds_per_cycle,
                            [p](KernelWriter& writer) { write_winograd(writer, p); }});
    }
  }
}

}  // namespace ingot::cpu
