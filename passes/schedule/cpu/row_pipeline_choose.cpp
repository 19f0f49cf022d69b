// Grows a pipeline backwards from its last stage, and keeps the length that saves the most.
#include <algorithm>
#include <set>

#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/row_pipeline.h"

namespace ingot::cpu {
namespace {

/// What it costs to write a byte to the last cache and read it back, beyond what arithmetic hides.
constexpr double spill_nanoseconds_per_byte = 0.06 * nanoseconds_per_cycle;
/// A worker's first row needs whole windows. This bounds that work, as a share of all there is.
constexpr double most_restart_share = 0.03;
/// Fewer rows than this leave workers idle, which only tensors far beyond the cache make up for.
constexpr int64_t enough_rows = 24;
/// A run-time number of rows may be 1, as a batch's often is. Only a wide range makes that rare.
constexpr int64_t enough_usual_rows = 16;
constexpr size_t most_arguments = 48;

int64_t stored_bytes(const Problem& problem) { return problem.destination.layout.byte_size(); }

/// Whether a result would push itself, or its reader's, out of a worker's own cache.
bool spills(const Problem& problem) {
  return stored_bytes(problem) > problem.target.cpu.l2_bytes * 3 / 4;
}

/// Of the tensors that every row reads whole.
int64_t resident_bytes(const RowSlice& slice) {
  std::set<NodeId> tensors;
  for (const Element& read : slice.group.reads) {
    const auto moves = [](const Index& i) { return i.uses(Variable::Kind::counter); };
    const int buffer = slice.placements[read.node.number].buffer;
    const bool is_ring = slice.input && slice.input->placement.buffer == buffer;
    if (!is_ring && std::ranges::none_of(read.coordinates, moves)) tensors.insert(read.node);
  }
  int64_t total = 0;
  for (const NodeId id : tensors) total += slice.placements[id.number].layout.byte_size();
  return total;
}

bool has_too_many_arguments(const RowPipeline& pipeline) {
  size_t count = 0;
  for (const Stage& stage : pipeline) count += stage.slice->group.reads.size() + 1;
  return count > most_arguments;
}

/// In nanoseconds, against the same problems as kernels of their own, which take `apart`.
double saving(const RowPipeline& pipeline, std::span<const Problem> problems, double apart) {
  const int64_t cache = problems[0].target.cpu.l2_bytes;
  double together = 0;
  double restart = 0;
  double spilled = 0;
  int64_t resident = 0;
  int64_t ring_bytes = 0;
  int64_t largest = 0;
  int64_t repeated_rows = 0;
  for (size_t i = pipeline.size(); i-- > 0;) {
    const RowSlice& slice = *pipeline[i].slice;
    together += pipeline[i].generator.cost * static_cast<double>(slice.rows.high());
    restart += pipeline[i].generator.cost * static_cast<double>(repeated_rows);
    resident += resident_bytes(slice);
    if (!slice.input) continue;
    const Ring& ring = *slice.input;
    repeated_rows = std::max<int64_t>((repeated_rows * ring.stride) + ring.rows - ring.stride, 0);
    ring_bytes += ring.placement.layout.byte_size();
    const int64_t size = stored_bytes(problems[i - 1]);
    largest = std::max(largest, size);
    if (spills(problems[i - 1])) spilled += static_cast<double>(size);
  }
  const Index& length = pipeline.back().slice->rows;
  if (!length.is_constant() && usual(length) < enough_usual_rows) return 0;
  const int64_t rows = length.high();
  if (restart > most_restart_share * together || (rows < enough_rows && largest < 2 * cache))
    return 0;
  if (ring_bytes + resident > cache * 3 / 4)
    spilled = (spilled / 2) - static_cast<double>(resident * rows);
  return apart + (spilled * spill_nanoseconds_per_byte) - together - restart;
}

struct Best {
  RowPipeline pipeline;
  double saving = 0;
};

void try_axis(std::span<const Problem> chain, int axis, const Chooser& choose, bool is_forced,
              Best& best) {
  RowPipeline later;
  std::optional<Ring> into;
  double apart = 0;
  for (size_t i = chain.size(); i-- > 0;) {
    const Problem& problem = chain[i];
    const auto with_stage = [&](NodeId streamed) {
      const auto slice = slice_rows(problem, axis, into, streamed);
      if (!slice) return RowPipeline{};
      RowPipeline pipeline{{slice, choose(slice->problem(problem.target), problem)}};
      pipeline.insert(pipeline.end(), later.begin(), later.end());
      return pipeline;
    };
    apart += choose(problem, problem).cost;
    if (const RowPipeline whole = into ? with_stage({}) : RowPipeline{}; !whole.empty()) {
      if (has_too_many_arguments(whole)) return;
      const double saved =
          is_forced ? static_cast<double>(whole.size()) : saving(whole, chain.subspan(i), apart);
      if (saved > best.saving) best = {whole, saved};
    }
    if (i == 0) return;
    later = with_stage(chain[i - 1].group.root);
    if (later.empty()) return;
    into = later[0].slice->input;
    axis = into->axis;
    // Nothing weighs the time on a microcontroller, and a channel at a time is many times slower.
    if (problem.target.cpu.microcontroller && axis == chain[i - 1].destination.layout.order.back())
      return;
  }
}

}  // namespace

RowPipeline plan_row_pipeline(std::span<const Problem> chain, const Chooser& choose,
                              bool is_forced) {
  size_t length = 1;
  while (length < chain.size() && (is_forced || spills(chain[chain.size() - 1 - length]))) {
    ++length;
  }
  Best best;
  for (int axis = 0; length > 1 && axis < chain.back().root().rank(); ++axis)
    try_axis(chain.last(length), axis, choose, is_forced, best);
  return best.pipeline;
}

}  // namespace ingot::cpu
