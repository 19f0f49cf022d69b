#include "passes/schedule/cpu/row_pipeline.h"

#include <algorithm>

#include "ir/splice.h"
#include "passes/schedule/cpu/loops.h"

namespace ingot::cpu {
namespace {

using Kind = instruction::Builtin::Kind;

/// Each stage asks the one before it for the rows that it lacks. Scratch memory holds, after its
/// header, the row that each ring would get next, then the rings, then the stages' own scratch.
class PipelineWriter {
 public:
  PipelineWriter(KernelWriter& writer, const RowPipeline& stages, std::vector<Buffer>& buffers)
      : w_(writer),
        b_(writer.b),
        stages_(stages),
        buffers_(buffers),
        scratch_(b_.builtin(Kind::scratch)),
        starts_{round_up(scratch_header + (4 * std::ssize(stages)), cache_line)} {
    for (size_t i = 0; i + 1 < stages.size(); ++i)
      starts_.push_back(starts_[i] + round_up(ring(i).placement.layout.byte_size(), cache_line));
  }

  void write() {
    double nanoseconds = 0;
    for (const Stage& stage : stages_) nanoseconds += stage.generator.cost;
    // The plain generator has no estimate.
    const auto work = static_cast<int64_t>(std::min(nanoseconds / nanoseconds_per_cycle, 1e9));
    for_this_range(w_, stages_.back().slice->rows, work, [&](const Index& begin, const Index& end) {
      b_.when(starts_afresh(w_), [&] {
        for (size_t i = 0; i + 1 < stages_.size(); ++i) {
          set_next(i, ring(i).first - 1);
          fill(i, 0, ring(i).rows);
        }
      });
      b_.loop(begin, end, [&](const Index& row) { compute(stages_.size() - 1, row); });
    });
  }

 private:
  /// The one that a stage writes.
  const Ring& ring(size_t stage) const { return *stages_[stage + 1].slice->input; }

  Value as_i32(const Index& index) { return b_.convert(b_.value(index), DType::i32); }
  Value next_of(size_t stage) {
    return b_.advance(scratch_, scratch_header + (4 * static_cast<int64_t>(stage)));
  }
  void set_next(size_t stage, const Index& row) { b_.store(next_of(stage), as_i32(row)); }

  void fill(size_t stage, const Index& first_slot, int64_t slots) {
    const Layout& layout = ring(stage).placement.layout;
    if (!layout.halo) return;
    const int size = bytes(layout.dtype);
    const int lanes = lanes_of(w_.problem.target, layout.dtype);
    const int64_t length = slots * ring(stage).slot_bytes() / size;
    const Index start = starts_[stage] + first_slot * ring(stage).slot_bytes();
    const auto body = [&](const Index& position, int count, const Indices&, const Values&) {
      b_.store(b_.advance(scratch_, start + at_lane({position}, 0)[0] * size),
               b_.convert(b_.literal(*layout.halo, count), layout.dtype));
      return Values{};
    };
    for_whole_vectors(b_, 0, length / lanes, lanes, {}, body);
    for_last_vector(b_, length, lanes, {}, body);
  }

  /// Makes the ring of a stage hold the rows from `first` on.
  void supply(size_t stage, const Index& first) {
    const Index end = first + ring(stage).rows;
    const Value next = b_.load({DType::i32}, next_of(stage));
    const Value continues = b_.compute(Op::less_equal, {next, as_i32(end)});
    const Value begin = b_.compute(
        Op::max, {b_.compute(Op::select, {continues, next, as_i32(first)}), as_i32(first)});
    b_.loop(b_.bind(begin, first.low(), end.high()), end, [&](const Index& row) {
      const Index& rows = stages_[stage].slice->rows;
      Indices inside;
      for (const Index& guard : {row, rows - 1 - row}) add_guard(inside, guard);
      const auto within = [&] {
        compute(stage, b_.bind(as_i32(row), 0, rows.high() - 1));
        return Values{};
      };
      b_.branch(b_.holds(inside), within, [&] {
        fill(stage, ring(stage).slot_of(row), 1);
        return Values{};
      });
    });
    set_next(stage, end);
  }

  void compute(size_t stage, const Index& row) {
    if (stage > 0) supply(stage - 1, row * ring(stage - 1).stride + ring(stage - 1).first);
    const Problem problem = stages_[stage].slice->problem(w_.problem.target);
    KernelWriter inner(problem, buffers_);
    stages_[stage].generator.write(inner);
    const Kernel kernel = inner.b.finish();
    b_.kernel().scratch_bytes =
        std::max(b_.kernel().scratch_bytes, starts_.back() + kernel.scratch_bytes);
    splice(b_, kernel, [&](const instruction::Builtin& builtin) {
      switch (builtin.kind) {
        case Kind::argument: return pointer(inner.arguments()[builtin.number]);
        case Kind::counter: return as_i32(row);
        case Kind::tile_begin: return as_i32(0);
        case Kind::tile_end: return as_i32(kernel.tiles);
        default: return b_.advance(scratch_, starts_.back());
      }
    });
  }

  Value pointer(int buffer) {
    for (size_t i = 0; i + 1 < stages_.size(); ++i) {
      if (ring(i).placement.buffer == buffer) return b_.advance(scratch_, starts_[i]);
    }
    return w_.pointer(buffer);
  }

  KernelWriter& w_;
  Builder& b_;
  const RowPipeline& stages_;
  std::vector<Buffer>& buffers_;
  Value scratch_;
  Dims starts_;  // of each ring, and of what follows them
};

}  // namespace

void write_row_pipeline(KernelWriter& writer, const RowPipeline& pipeline,
                        std::vector<Buffer>& buffers) {
  PipelineWriter(writer, pipeline, buffers).write();
}

}  // namespace ingot::cpu
