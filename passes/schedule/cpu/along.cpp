// One row at a time: each reduction runs along its vectors and ends across their lanes, and then
// the row's columns are stored.
#include <algorithm>
#include <numeric>

#include "ir/error.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/reduction.h"

namespace ingot::cpu {
namespace {

struct Configuration {
  int lanes;
  int registers;  // of partial results, which hide the operation's latency
  std::vector<Sweep> reductions;
  Sweep columns;
  double row_cycles;
};

Value across_lanes(KernelWriter& w, Op op, Value value) {
  for (int half = w.b.type(value).lanes / 2; half > 0; half /= 2) {
    value = w.apply(op, {w.b.extract(value, 0, half), w.b.extract(value, half, half)});
  }
  return value;
}

Value reduce(KernelWriter& w, const Reduction& reduction, const Indices& point, const Sweep& sweep,
             int lanes, int registers) {
  Builder& b = w.b;
  const Shape& extents = reduction.extents();
  const Index length = sweep.length(extents);
  const int64_t block = int64_t{lanes} * registers;
  Indices reduced(extents.size());
  const auto step = [&](const Index& position, int, const Indices& guards, const Values& partial) {
    set_position(reduced, extents, sweep.inner, position);
    return reduction.step(partial, point, reduced, lanes, guards);
  };
  const Values nothing(registers, reduction.initial(lanes)[0]);
  const Values partials = loop_nest(
      b, extents_of(extents, sweep.outer), nothing, 1, [&](const Indices& outer, Values sums) {
        for (size_t i = 0; i < outer.size(); ++i) reduced[sweep.outer[i]] = outer[i];
        sums = b.loop(0, length / block, sums, [&](const Index& i, Values next) {
          for (int r = 0; r < registers; ++r) {
            next[r] =
                step((i * registers + r) * lanes + Builder::lane(lanes), lanes, {}, {next[r]})[0];
          }
          return next;
        });
        const Values rest = for_whole_vectors(b, length / block * registers, length / lanes, lanes,
                                              {sums[0]}, step);
        sums[0] = for_last_vector(b, length, lanes, rest, step)[0];
        return sums;
      });
  return across_lanes(w, reduction.op(), b.join(partials));
}

void write(KernelWriter& w, const Configuration& config) {
  const Group& group = w.problem.group;
  const std::vector<int> rows = w.problem.row_axes();
  for_each_point(w, extents_of(group.domain, rows), static_cast<int64_t>(config.row_cycles),
                 [&](const Indices& row) {
                   Indices point(group.domain.size());
                   for (size_t i = 0; i < rows.size(); ++i) point[rows[i]] = row[i];
                   for (size_t i = 0; i < group.reductions.size(); ++i) {
                     const Reduction reduction(w, group.reductions[i]);
                     w.define(group.reductions[i].node,
                              reduce(w, reduction, point, config.reductions[i], config.lanes,
                                     config.registers));
                   }
                   for_each_vector(w.b, group.domain, point, config.columns, config.lanes,
                                   [&](const Indices& column, int lanes, const Indices& guards) {
                                     w.store(column, lanes, guards);
                                   });
                 });
}

bool wants_position(const Node& node) {
  const auto* reduce = node.as<node::Reduce>();
  return reduce && reduce->result != node::Reduce::Result::value;
}

}  // namespace

void add_along(const Problem& problem, Candidates& candidates) {
  const Group& group = problem.group;
  if (group.reductions.empty()) return;
  Configuration config{natural_lanes(problem)};
  for (const Element& reduction : group.reductions) {
    if (wants_position(problem.graph[reduction.node])) return;
    const Shape& extents = reduced_extents(problem.graph[reduction.node]);
    std::vector<int> all(extents.size());
    std::iota(all.begin(), all.end(), 0);
    config.reductions.push_back(best_sweep(extents, all, problem.offsets(reduction.node),
                                           config.lanes, first_reduced_axis));
    if (config.reductions.back().inner.empty()) return;
  }
  config.columns = best_sweep(group.domain, group.column_axes, problem.offsets({}), config.lanes);

  for (const int registers : {1, 2, 4}) {
    constexpr double finishing_cycles = 12;
    config.registers = registers;
    config.row_cycles = (config.columns.cycles + operation_cycles(problem)) *
                        static_cast<double>(config.columns.vectors(group.domain, config.lanes));
    for (size_t i = 0; i < group.reductions.size(); ++i) {
      const Shape& extents = reduced_extents(problem.graph[group.reductions[i].node]);
      const Sweep& sweep = config.reductions[i];
      const bool fills_all = sweep.length(extents).high() >= int64_t{registers} * config.lanes;
      const double step = std::max(sweep.cycles, operation_latency / (fills_all ? registers : 1));
      config.row_cycles += finishing_cycles + registers +
                           (step * static_cast<double>(sweep.vectors(extents, config.lanes)));
    }
    const auto rows =
        static_cast<double>(element_count(extents_of(group.domain, problem.row_axes())));
    candidates.push_back({fmt::format("along_{}x{}", registers, config.lanes),
                          rows * config.row_cycles * nanoseconds_per_cycle,
                          [config](KernelWriter& writer) { write(writer, config); }});
  }
}

}  // namespace ingot::cpu
