#include "passes/schedule/cpu/dot_matmul.h"

#include <algorithm>
#include <bit>

#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/tile.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

/// Results that are narrowed to bytes together fill a short vector.
constexpr int epilogue_lanes = 16;

class DotMatmulWriter {
 public:
  DotMatmulWriter(KernelWriter& writer, const DotMatmul& matmul)
      : w_(writer),
        b_(writer.b),
        p_(matmul),
        c_(matmul.contraction),
        form_(matmul.form),
        length_(Sweep{{}, p_.m}.length(c_.domain)),
        source_(writer.problem.locate(c_.rows.node, c_.rows.access)),
        weights_(pack_weights()) {
    if (source_ && (!source_->guards.empty() || !w_.pad(*source_->placement))) source_.reset();
  }

  void write(double task_cycles) {
    const int64_t chunk_rows = p_.tiles_per_chunk * p_.rows;
    Shape tasks = extents_of(c_.domain, p_.batch);
    tasks.push_back(ceil_div(p_.panels(), p_.panels_per_block));
    tasks.push_back(ceil_div(length_, chunk_rows));
    for_each_point(w_, tasks, static_cast<int64_t>(task_cycles), [&](const Indices& task) {
      point_ = Indices(c_.domain.size());
      for (size_t i = 0; i < p_.batch.size(); ++i) point_[p_.batch[i]] = task[i];
      chunk_ = task.back();
      rows_ = prepare_rows(chunk_ * chunk_rows, chunk_rows);

      const Index first = task[p_.batch.size()] * p_.panels_per_block;
      const Index end = first + p_.panels_per_block;
      const int width = p_.vectors * form_.lanes;
      const int64_t whole = p_.columns() / width;
      b_.loop(first, min(end, whole), [&](const Index& panel) { write_panel(panel, width); });
      if (p_.columns() % width == 0) return;
      b_.when(b_.holds(Indices{end - 1 - whole}),
              [&] { write_panel(whole, static_cast<int>(p_.columns() % width)); });
    });
  }

 private:
  /// Zeros fill the last step, so whatever lies beyond the end of a row does not count.
  DotWeights pack_weights() const {
    Dims shape;
    Indices point(c_.domain.size());
    const auto next_axis = [&](int64_t extent) {
      shape.push_back(extent);
      return axis(static_cast<int>(shape.size()) - 1, extent);
    };
    for (const int i : column_batch()) point[i] = next_axis(c_.domain[i].high());
    const Index strip = next_axis(p_.strips());
    const Index step = next_axis(p_.steps());
    point[p_.n] = strip * form_.lanes + next_axis(form_.lanes);
    const Index k = step * form_.depth() + next_axis(form_.depth());
    set_position(point, c_.domain, p_.k, k);
    const Indices guards{p_.columns() - 1 - point[p_.n], c_.size(p_.k) - 1 - k};
    return {w_, form_, c_.columns, shape, point, guards};
  }

  std::vector<int> column_batch() const {
    std::vector<int> used = p_.batch;
    std::erase_if(used, [&](int i) { return !c_.columns.access.uses({Variable::Kind::axis, i}); });
    return used;
  }

  Indices point_of(const Index& row) const {
    Indices point = point_;
    set_position(point, c_.domain, p_.m, row);
    return point;
  }

  /// How many of the last of `axes` lie in memory as one run.
  int contiguous_count(const std::vector<int>& axes) const {
    int64_t run = 1;
    int count = 0;
    for (auto i = axes.rbegin(); source_ && i != axes.rend(); ++i, ++count) {
      if (source_->offset.stride({Variable::Kind::axis, *i}) != run) break;
      run *= c_.domain[*i].high();
    }
    return count;
  }

  Value source_at(const Indices& point) {
    const Index offset = source_->offset.substitute(Variable::Kind::axis, point);
    return b_.advance(w_.pointer(source_->placement->buffer), offset * bytes(source_dtype()));
  }
  DType source_dtype() const { return source_->placement->layout.dtype; }

  /// Gives the place of the first row. Rows that lie as they are wanted are left where they are.
  Value prepare_rows(const Index& first, int64_t most) {
    std::vector<int> all = p_.m;
    all.insert(all.end(), p_.k.begin(), p_.k.end());
    const int64_t depth = c_.size(p_.k);
    const bool is_dense = length_.is_constant() && contiguous_count(all) == std::ssize(all) &&
                          (depth % form_.depth() == 0 || (p_.m.empty() && !is_float(form_.data)));
    // Loads reach beyond the last row, which may be here or in a row pipeline's ring just before.
    b_.kernel().scratch_bytes = int64_t{2} * w_.problem.target.cpu.vector_bytes;
    if (is_dense && source_dtype() == form_.data) return source_at(point_of(first));

    const Value scratch = b_.builtin(instruction::Builtin::Kind::scratch);
    b_.kernel().scratch_bytes += most * p_.row_bytes();
    const Index count = min(length_ - first, most);
    if (is_dense) {
      const Value from = source_at(point_of(first));
      const int lanes = lanes_of(w_.problem.target, form_.data);
      b_.loop(0, ceil_div(count * depth, lanes),
              [&](const Index& i) { copy(from, scratch, i * lanes, lanes); });
    } else {
      b_.loop(0, count, [&](const Index& row) {
        gather(point_of(first + row), b_.advance(scratch, row * p_.row_bytes()));
      });
    }
    return scratch;
  }

  void copy(Value from, Value to, const Index& position, int lanes) {
    const Value elements =
        b_.load({source_dtype(), lanes}, b_.advance(from, position * bytes(source_dtype())));
    b_.store(b_.advance(to, position * bytes(form_.data)), form_.to_data(w_, elements));
  }

  /// A run at a time. Its last piece may reach beyond its end, and the next run overwrites that.
  void gather(Indices point, Value row) {
    const int contiguous = contiguous_count(p_.k);
    const std::vector<int> inner(p_.k.end() - std::max(contiguous, 1), p_.k.end());
    const std::vector<int> outer(p_.k.begin(), p_.k.end() - std::ssize(inner));
    const Shape extents = extents_of(c_.domain, outer);
    const int64_t run = c_.size(inner);
    const int lanes = lanes_of(w_.problem.target, form_.data);
    constexpr int64_t most_pieces = 24;
    const int64_t unroll = contiguous > 0 ? most_pieces : 1;
    loop_nest(b_, extents, {}, unroll / ceil_div(run, lanes), [&](const Indices& k, const Values&) {
      for (size_t i = 0; i < outer.size(); ++i) point[outer[i]] = k[i];
      const Value to = b_.advance(row, flatten(k, bounds(extents)) * run * bytes(form_.data));
      const auto piece = [&](const Index& first, int count) {
        if (contiguous > 0)
          return copy(source_at(point), to, first,
                      static_cast<int>(std::bit_ceil<unsigned>(count)));
        Indices at = point;
        set_position(at, c_.domain, inner, first + Builder::lane(count));
        b_.store(b_.advance(to, first * bytes(form_.data)),
                 form_.to_data(w_, w_.read(c_.rows.node, c_.rows.access.at(at), count)));
      };
      loop_nest(b_, {run / lanes}, {}, unroll, [&](const Indices& i, const Values&) {
        piece(i[0] * lanes, lanes);
        return Values{};
      });
      if (run % lanes != 0) piece(run / lanes * lanes, static_cast<int>(run % lanes));
      return Values{};
    });
    // A weight of zero does not cancel a NaN.
    if (is_float(form_.data) && c_.size(p_.k) % form_.depth() != 0)
      b_.store(b_.advance(row, c_.size(p_.k) * bytes(form_.data)), b_.literal({form_.data, 0}));
  }

  Indices with_columns(Indices point, const Index& panel, int first, int lanes) const {
    point[p_.n] = panel * (int64_t{p_.vectors} * form_.lanes) + first + Builder::lane(lanes);
    return point;
  }

  void write_panel(const Index& panel, int width) {
    for (int first = 0; first < width; first += epilogue_lanes) {
      const int lanes = std::min(epilogue_lanes, width - first);
      load_invariants(w_, with_columns(point_, panel, first, lanes), lanes, p_.m);
    }
    const Index first = chunk_ * p_.tiles_per_chunk;
    const Index end = first + p_.tiles_per_chunk;
    const Index whole = length_.is_constant() ? length_ / p_.rows : ceil_div(length_, p_.rows);
    b_.loop(first, min(end, whole),
            [&](const Index& tile) { write_tile(tile, p_.rows, panel, width); });
    if (!length_.is_constant() || length_ % p_.rows == 0) return;
    b_.when(b_.holds(Indices{end - 1 - whole}), [&] {
      write_tile(whole, static_cast<int>(length_.constant() % p_.rows), panel, width);
    });
  }

  void write_tile(const Index& tile, int rows, const Index& panel, int width) {
    const int vectors = static_cast<int>(ceil_div(width, form_.lanes));
    const Values sums = multiply(tile, rows, panel, vectors);
    for (int r = 0; r < rows; ++r) {
      const Index row = tile * p_.rows + r;
      const Indices guards = length_.is_constant() ? Indices{} : Indices{length_ - 1 - row};
      b_.when(b_.holds(guards), [&] {
        for (int first = 0; first < width; first += epilogue_lanes) {
          const int lanes = std::min(epilogue_lanes, width - first);
          const auto from = sums.begin() + (int64_t{r} * vectors) + (first / form_.lanes);
          const Value joined = b_.join({from, from + ceil_div(lanes, form_.lanes)});
          w_.define(w_.problem.group.reductions[0].node, b_.extract(joined, 0, lanes));
          w_.store(with_columns(point_of(row), panel, first, lanes), lanes);
        }
      });
    }
  }

  Values multiply(const Index& tile, int rows, const Index& panel, int vectors) {
    Index strip;
    for (const int i : column_batch()) strip = strip * c_.domain[i].high() + point_[i];
    strip = strip * p_.strips() + panel * p_.vectors;
    const Value first_row =
        b_.advance(rows_, (tile - chunk_ * p_.tiles_per_chunk) * (p_.rows * p_.row_bytes()));

    const auto take_steps = [&](const Index& first, int64_t count, Values sums) {
      Values words(rows);
      for (int step = 0; step < count; ++step) {
        Values columns;
        for (int v = 0; v < vectors; ++v)
          columns.push_back(weights_.words(strip + v, first + step));
        for (int r = 0; r < rows; ++r) {
          const Index place = (first + step) * DotForm::word_bytes + r * p_.row_bytes();
          if (step % p_.steps_a_load == 0)
            words[r] = b_.load({DType::i32, p_.steps_a_load}, b_.advance(first_row, place), 1);
          const Value word =
              b_.swizzle({words[r]}, std::vector(form_.lanes, step % p_.steps_a_load));
          for (int v = 0; v < vectors; ++v) {
            Value& sum = sums[(r * vectors) + v];
            sum = form_.multiply_add(b_, sum, columns[v], word);
          }
        }
        b_.emit(instruction::Barrier{});  // there are no registers for the next step's loads
      }
      return sums;
    };

    Values sums;
    for (int v = 0; v < vectors; ++v) sums.push_back(weights_.initial(strip + v));
    for (int i = vectors; i < rows * vectors; ++i) sums.push_back(sums[i - vectors]);
    const int unroll = std::max(p_.steps_a_load, 2);
    const auto trip = [&](const Index& i, const Values& carried) {
      prefetch(strip + p_.panels_per_block * p_.vectors, tile, i * unroll, unroll);
      return take_steps(i * unroll, unroll, carried);
    };
    const Summation summation = Summation::of_tile(c_.accumulator, p_.steps() * form_.depth());
    sums = summation.loop(w_, p_.steps() / unroll, int64_t{unroll} * form_.depth(), sums, trip);
    return take_steps(p_.steps() / unroll * unroll, p_.steps() % unroll, sums);
  }

  /// Between them, a block's tiles fetch the next block, if the weights are likely to be far away.
  void prefetch(const Index& strip, const Index& tile, const Index& step, int steps) {
    if (p_.strips() * p_.steps() * weights_.step_bytes() <= w_.problem.target.cpu.l2_bytes / 8)
      return;
    // How many tiles a run-time length makes is not known, so then the first few do it all.
    const int64_t shares = length_.is_constant() ? p_.tiles() : std::min<int64_t>(p_.tiles(), 4);
    const Lookahead ahead{weights_.address(strip, 0), min(tile, shares - 1), shares, p_.steps(),
                          int64_t{p_.vectors} * weights_.step_bytes()};
    ahead.fetch(b_, step, steps);
  }

  KernelWriter& w_;
  Builder& b_;
  const DotMatmul& p_;
  const Contraction& c_;
  const DotForm& form_;
  Index length_;
  std::optional<Location> source_;  // if the rows can be read freely, and a little beyond
  DotWeights weights_;
  Indices point_;  // of the current task: its batch coordinates
  Index chunk_;
  Value rows_;
};

}  // namespace

void write_dot_matmul(KernelWriter& writer, const DotMatmul& matmul, double task_cycles) {
  DotMatmulWriter(writer, matmul).write(task_cycles);
}

}  // namespace ingot::cpu
