// Elementwise work whose operands are contiguous along another axis than its result. A square is
// computed in vectors along theirs, turned by shuffles, and stored in vectors along its own.
#include <algorithm>
#include <bit>

#include "ir/error.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"

namespace ingot::cpu {
namespace {

struct Squares {
  int read;  // the axes that fill the vectors
  int written;
  std::vector<int> outer;
  int side;
  double band_cycles;  // for `side` positions of `read`, and all of `written`
};

void write_square(KernelWriter& w, const Squares& p, const Indices& corner) {
  const auto vector_at = [&](int along, int across, int i) {
    Indices point = corner;
    point[along] = corner[along] + Builder::lane(p.side);
    point[across] = corner[across] + i;
    return point;
  };
  Values square;
  for (int i = 0; i < p.side; ++i)
    square.push_back(w.read(w.problem.group.root, {vector_at(p.read, p.written, i)}, p.side));
  square = transpose(w.b, square);
  for (int i = 0; i < p.side; ++i) w.write(vector_at(p.written, p.read, i), square[i], p.side);
}

/// What no whole square covers is gathered a vector at a time.
void write_band(KernelWriter& w, const Squares& p, Indices point) {
  Builder& b = w.b;
  const Shape& domain = w.problem.group.domain;
  const Index first = point[p.read];
  const Index& length = domain[p.written];
  const Index squares = length / p.side * min(domain[p.read] / p.side - first / p.side, 1);
  b.loop(0, squares, [&](const Index& square) {
    point[p.read] = bounded(b, first, 0, domain[p.read].high() - p.side);
    point[p.written] = square * p.side;
    write_square(w, p, point);
  });
  b.loop(first, min(first + p.side, domain[p.read]), [&](const Index& line) {
    const auto store = [&](const Index& position, int lanes, const Indices& guards, const Values&) {
      point[p.read] = line;
      point[p.written] = position;
      w.store(point, lanes, guards);
      return Values{};
    };
    for_whole_vectors(b, max(squares, 0), length / p.side, p.side, {}, store);
    for_last_vector(b, length, p.side, {}, store);
  });
}

void write(KernelWriter& w, const Squares& p) {
  const Shape& domain = w.problem.group.domain;
  Shape tasks = extents_of(domain, p.outer);
  tasks.push_back(ceil_div(domain[p.read], p.side));
  for_each_point(w, tasks, static_cast<int64_t>(p.band_cycles), [&](const Indices& task) {
    Indices point(domain.size());
    for (size_t i = 0; i < p.outer.size(); ++i) point[p.outer[i]] = task[i];
    point[p.read] = task.back() * p.side;
    write_band(w, p, point);
  });
}

/// A square holds a copy of the group's code for each of its vectors.
bool is_light(const Problem& problem) {
  constexpr size_t most_members = 12;
  const Group& group = problem.group;
  const auto branches = [&](NodeId id) {
    return problem.graph[id].is<node::Concat>() || problem.graph[id].is<node::Gather>();
  };
  return group.reductions.empty() && !group.update && group.members.size() <= most_members &&
         std::ranges::none_of(group.members, branches);
}

}  // namespace

void add_transpose(const Problem& problem, Candidates& candidates) {
  const Shape& domain = problem.group.domain;
  const int side = lanes_of(problem.target, DType::f32);
  if (problem.target.cpu.microcontroller || side < 4 || domain.size() < 2 || !is_light(problem) ||
      bytes(problem.root().dtype) != bytes(DType::f32))
    return;
  std::vector<int> order = problem.destination.layout.order;
  std::erase_if(order, [&](int i) { return domain[i] == 1; });
  if (order.empty() || domain[order.back()].high() < side) return;
  const int written = order.back();
  order.pop_back();

  const Indices offsets = problem.offsets({});
  const Indices reads(offsets.begin(), offsets.end() - 1);
  const auto share_in_squares = [&](int i) {
    return 1 -
           (static_cast<double>(domain[i].high() % side) / static_cast<double>(domain[i].high()));
  };
  const double gathered = access_cycles(domain, {{}, {written}}, offsets, side, 0, true);
  for (const int read : order) {
    if (domain[read].high() < side) continue;
    const double turned =
        access_cycles(domain, {{}, {read}}, reads, side, 0, false) + std::bit_width<unsigned>(side);
    if (turned >= gathered) continue;
    const double share = share_in_squares(read) * share_in_squares(written);
    const double vector = (share * turned) + ((1 - share) * gathered) + operation_cycles(problem);
    const double line = vector * static_cast<double>(ceil_div(domain[written].high(), side));
    Squares p{read, written, order, side, line * side};
    std::erase(p.outer, read);
    const auto lines = static_cast<double>(element_count(extents_of(domain, order)));
    candidates.push_back({fmt::format("transpose{}_{}x{}", read, side, side),
                          line * lines * nanoseconds_per_cycle,
                          [p](KernelWriter& writer) { write(writer, p); }});
  }
}

}  // namespace ingot::cpu
