#include "passes/schedule/gpu/grid.h"

#include <algorithm>
#include <set>

#include "passes/graph/contraction.h"
#include "passes/legalize/fold_rescales.h"
#include "passes/schedule/gpu/launch_dims.h"

namespace ingot::gpu {
namespace {

using Builtin = instruction::Builtin::Kind;

bool is_step(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* map = node.as<node::Map>();
  if (map == nullptr || !is_float(graph[node.operands[0]].dtype)) return false;
  const bool tests_for_nan = map->op == Op::equal && node.operands[0] == node.operands[1];
  constexpr std::array roundings{Op::floor, Op::ceil, Op::round, Op::trunc, Op::remainder};
  return (!is_float(node.dtype) && !tests_for_nan) || std::ranges::count(roundings, map->op) > 0;
}

/// Whether the group works to less than f32's precision anyway, and has no step at which a last
/// bit could decide the result.
bool may_be_loose(const Problem& problem) {
  const Node* product = problem.attention() ? problem.attention() : problem.contraction();
  std::set<NodeId> inexact;
  for (const NodeId member : problem.group.members) {
    if (const NodeId rounding = folded_rounding(problem.graph, member))
      inexact.insert({rounding, member});
  }
  const bool is_rounded =
      !inexact.empty() || problem.destination.layout.dtype != problem.root().dtype ||
      (product != nullptr && Contraction(problem.graph, *product).precision != Precision::exact);
  return is_rounded && std::ranges::none_of(problem.group.members, [&](NodeId member) {
           return is_step(problem.graph, member) && !inexact.contains(member);
         });
}

}  // namespace

int64_t even_share(const GpuTraits& gpu, int64_t rounds) {
  const int64_t each = (gpu.shared_bytes + reserved_shared_bytes) / (2 * rounds);
  return (each - reserved_shared_bytes) / 128 * 128;
}

Grid::Grid(KernelWriter& writer, Dims blocks, int64_t threads)
    : w_(writer),
      blocks_(std::move(blocks)),
      threads_(threads),
      thread_(writer.b.bind(writer.b.builtin(Builtin::thread), 0, threads - 1)) {
  writer.b.kernel().loose = may_be_loose(writer.problem);
}

void Grid::for_each_block(const PointBody& body) {
  const GpuTraits& gpu = w_.problem.target.gpu;
  const int64_t rounds = ceil_div(element_count(blocks_), gpu.compute_units);
  const bool fits = rounds * gpu.compute_units <= grid_limits(gpu.limits, threads_)[0];
  w_.b.kernel().block = {threads_, 1, 1};
  if (gpu.dependent_launch && rounds <= most_even_rounds && fits) {
    spread_evenly(rounds, body);
  } else {
    fold_onto_launch(body);
  }
}

/// Programmatic dependent launch places blocks wherever there is room, so an idle compute unit
/// would get several while others got none. Therefore each small kernel takes exactly half of every
/// unit's shared memory, with idle blocks where it has too few, and the next fits only evenly.
void Grid::spread_evenly(int64_t rounds, const PointBody& body) {
  Builder& b = w_.b;
  const GpuTraits& gpu = w_.problem.target.gpu;
  const int64_t count = element_count(blocks_);
  const Value number = b.builtin(Builtin::block);
  b.kernel().grid = {rounds * gpu.compute_units, 1, 1};
  b.branch(
      b.holds(Indices{count - 1 - b.bind(number, 0, b.kernel().grid[0] - 1)}),
      [&] {
        body(unflatten(b.bind(number, 0, count - 1), blocks_));
        return Values{};
      },
      [&] {
        take_turn();
        return Values{};
      });
  b.kernel().shared_bytes = std::max(b.kernel().shared_bytes, even_share(gpu, rounds));
}

void Grid::fold_onto_launch(const PointBody& body) {
  Builder& b = w_.b;
  const Folding folding = fold(blocks_, grid_limits(w_.problem.target.gpu.limits, threads_));
  b.kernel().grid = folding.sizes;

  b.loop(0, folding.trips, [&](const Index& trip) {
    Indices place;
    for (int i = 0; i < 3; ++i) {
      place.push_back(b.bind(b.builtin(Builtin::block, i), 0, folding.sizes[i] - 1));
    }
    place.push_back(trip);
    const Access block = Access{folding.coordinates, folding.guards}.at(place);
    b.when(b.holds(block.guards), [&] { body(block.coordinates); });
    if (folding.trips > 1 && b.kernel().shared_bytes > 0) barrier();
  });
}

void Grid::take_turn() {
  if (!w_.problem.target.gpu.dependent_launch) return;
  w_.b.emit(instruction::LaunchDependents{});
  w_.b.emit(instruction::AwaitPredecessors{});
}

void Grid::when_ready(const Indices& guards, const std::function<void()>& body,
                      const std::function<void()>& otherwise) {
  Builder& b = w_.b;
  take_turn();
  const Value active = w_.is_active();
  const Value wanted = b.holds(guards);
  const Value either = active ? active : wanted;
  b.branch(
      active && wanted ? b.compute(Op::bit_and, {active, wanted}) : either,
      [&] {
        body();
        return Values{};
      },
      [&] {
        otherwise();
        return Values{};
      });
}

Value Grid::allocate(int64_t bytes) {
  const int64_t offset = round_up(w_.b.kernel().shared_bytes, 128);
  w_.b.kernel().shared_bytes = offset + bytes;
  return w_.b.advance(w_.b.builtin(Builtin::shared), offset);
}

void for_each_point(KernelWriter& writer, const Shape& extents, int64_t /*work*/,
                    const PointBody& body) {
  Builder& b = writer.b;
  const GpuTraits& gpu = writer.problem.target.gpu;
  const Dims dims = bounds(extents);
  // An empty kernel still runs, to keep its place in the order.
  const int64_t total = std::max<int64_t>(element_count(dims), 1);
  // Small blocks spread a small grid over all compute units.
  const int64_t wanted = total >= int64_t{512} * gpu.compute_units ? 256 : 64;
  const int64_t threads = std::min({wanted, total, max_threads(gpu.limits)});

  Grid grid(writer, {ceil_div(total, threads)}, threads);
  grid.for_each_block([&](const Indices& block) {
    grid.when_ready({}, [&] {
      if (element_count(dims) == 0) return;
      const Index position = block[0] * threads + grid.thread();
      b.when(b.holds(Indices{total - 1 - position}), [&] {
        const Indices point = unflatten(b.bind(b.value(position), 0, total - 1), dims);
        Indices guards;
        for (size_t i = 0; i < point.size(); ++i) add_guard(guards, extents[i] - 1 - point[i]);
        b.when(b.holds(guards), [&] { body(point); });
      });
    });
  });
}

}  // namespace ingot::gpu
