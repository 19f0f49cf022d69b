#include "passes/schedule/cpu/matmul.h"

#include <algorithm>
#include <array>

#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

class MatmulWriter {
 public:
  MatmulWriter(KernelWriter& writer, const Matmul& matmul)
      : w_(writer), b_(writer.b), p_(matmul), c_(matmul.contraction), columns_(c_.domain[p_.n]) {}

  void write() {
    if (p_.columns == Matmul::Columns::packed) pack_panels();
    if (p_.is_copied()) {
      const Value scratch = b_.builtin(instruction::Builtin::Kind::scratch);
      copied_block_ = b_.advance(scratch, scratch_header);
      panels_ = b_.advance(scratch, cache_line);
      b_.kernel().scratch_bytes = cache_line + (p_.panels_per_block * p_.panel_bytes());
      b_.when(starts_afresh(w_), [&] { hold_nothing(b_, copied_block_); });
    }
    Shape tasks = extents_of(c_.domain, p_.batch);
    tasks.push_back(ceil_div(columns_, p_.width() * p_.panels_per_block));
    tasks.push_back(ceil_div(p_.length(), p_.tile.rows * p_.tiles_per_task));
    if (p_.rows_first) std::swap(tasks.end()[-2], tasks.back());
    for_each_point(w_, tasks, p_.task_work, [&](Indices task) {
      if (p_.rows_first) std::swap(task.end()[-2], task.back());
      point_ = Indices(c_.domain.size());
      for (size_t i = 0; i < p_.batch.size(); ++i) point_[p_.batch[i]] = task[i];
      first_panel_ = task[p_.batch.size()] * p_.panels_per_block;
      if (p_.is_copied()) {
        const Index block = flatten(std::span(task).first(task.size() - 1),
                                    bounds({tasks.begin(), tasks.end() - 1}));
        unless_held(b_, copied_block_, block,
                    [&] { for_each_panel([&](const Panel& panel) { copy(panel); }); });
      }
      first_tile_ = task.back() * p_.tiles_per_task;
      write_task();
    });
  }

 private:
  /// Up to `width` columns. Those at and beyond a run-time end are `guarded`.
  struct Panel {
    Index number;
    int64_t width;
    bool guarded;
  };

  struct Tile {
    Index number;
    Index offset;               // the rows that other tiles of that number take before it
    std::vector<Indices> rows;  // points, with n and k still to be set
  };

  void pack_panels() {
    const PackedConstant packed = pack_columns(w_.problem, p_);
    panels_ = w_.constant(packed);
    correction_ = offset_correction(w_, p_.instruction, c_, packed, p_.depth());
  }

  /// In bytes.
  Index start_of(const Index& panel) const {
    if (p_.is_copied()) return (panel - first_panel_) * p_.panel_bytes();
    return p_.first_strip(point_, panel) * p_.strip_bytes();
  }

  /// The extents of the tile's loops.
  Shape steps() const { return p_.depth_in_groups(p_.step_depth()); }

  Index step_number(const Indices& k) const { return flatten(k, bounds(steps())); }

  Value address_of(const Panel& panel, const Indices& k, int vector) {
    const int each = p_.steps_at_once;
    const Index element =
        (vector / each * p_.depth() + step_number(k) * p_.step_depth() + vector % each) *
        p_.tile.lanes;
    return b_.advance(panels_, start_of(panel.number) + element * bytes(p_.panel_dtype));
  }

  int panel_alignment() const { return p_.tile.lanes * p_.instruction.k * bytes(p_.panel_dtype); }
  int vectors_in(const Panel& panel) const {
    return static_cast<int>(ceil_div(panel.width, p_.tile.lanes));
  }

  Index column_of(const Panel& panel, int vector, int lanes) const {
    return panel.number * p_.width() + int64_t{vector} * p_.tile.lanes + Builder::lane(lanes);
  }

  Value read_columns(const Panel& panel, const Indices& k, int vector) {
    Indices point = p_.with_k(point_, k);
    point[p_.n] = column_of(panel, vector, p_.tile.lanes);
    Access access = c_.columns.access.at(point);
    if (access.guards.empty()) access.fill = {w_.problem.graph[c_.columns.node].dtype, 0};
    if (panel.guarded || (vector + 1) * int64_t{p_.tile.lanes} > panel.width) {
      add_guard(access.guards, columns_ - 1 - point[p_.n]);
    }
    return w_.convert(w_.read(c_.columns.node, access, p_.tile.lanes), c_.accumulator);
  }

  void copy(const Panel& panel) {
    if (p_.columns == Matmul::Columns::transposed) return copy_by_squares(panel);
    loop_nest(b_, extents_of(c_.domain, p_.k), {}, 1, [&](const Indices& k, const Values&) {
      for (int v = 0; v < vectors_in(panel); ++v) {
        b_.store(address_of(panel, k, v), read_columns(panel, k, v), panel_alignment());
      }
      return Values{};
    });
  }

  /// A square that would overhang the depth is moved back, and columns beyond the end repeat the
  /// last.
  void copy_by_squares(const Panel& panel) {
    const int lanes = p_.tile.lanes;
    const Index depth = c_.domain[p_.k.back()];
    Shape squares = extents_of(c_.domain, p_.k);
    squares.back() = ceil_div(depth, lanes);
    squares.push_back(vectors_in(panel));
    loop_nest(b_, squares, {}, 1, [&](Indices k, const Values&) {
      const Index vector = k.back();
      k.pop_back();
      const Index first = min(k.back() * lanes, depth - lanes);
      k.back() = first + Builder::lane(lanes);
      Indices point = p_.with_k(point_, k);
      Values square;
      for (int i = 0; i < lanes; ++i) {
        point[p_.n] = min(panel.number * p_.width() + vector * lanes + i, columns_ - 1);
        const Value line = w_.read(c_.columns.node, c_.columns.access.at(point), lanes);
        square.push_back(w_.convert(line, c_.accumulator));
      }
      square = transpose(b_, square);
      for (int i = 0; i < lanes; ++i) {
        k.back() = first + i;
        const Value strip =
            b_.advance(address_of(panel, k, 0), vector * p_.depth() * panel_alignment());
        b_.store(strip, square[i], panel_alignment());
      }
      return Values{};
    });
  }

  void for_each_panel(const std::function<void(const Panel&)>& body) {
    const Index whole = columns_ / p_.width();
    const Index end = first_panel_ + p_.panels_per_block;
    b_.loop(first_panel_, min(end, whole),
            [&](const Index& number) { body({number, p_.width(), false}); });
    const Index left = columns_ % p_.width();
    b_.when(b_.holds(Indices{left - 1, end - 1 - whole}), [&] {
      body({whole, left.is_constant() ? left.constant() : p_.width(), !left.is_constant()});
    });
  }

  /// A fixed number of rows is shared evenly: some tiles are one row short, and none is tiny. With
  /// im2col only the last is short, since rows are placed most cheaply from a multiple of the
  /// height. What is left of a run-time number is taken in powers of two.
  void for_each_tile(const std::function<void(const Tile&)>& body) {
    const Index length = p_.length();
    const Index end = first_tile_ + p_.tiles_per_task;
    const int rows = p_.tile.rows;
    const bool is_even = length.is_constant() && !p_.uses_im2col();
    const Index tall = is_even ? length - p_.tiles() * (rows - 1) : length / rows;
    b_.loop(first_tile_, min(end, tall), [&](const Index& t) { body(tile_at(t, t * rows, rows)); });
    if (is_even) {
      return b_.loop(max(first_tile_, tall), min(end, p_.tiles()),
                     [&](const Index& t) { body(tile_at(t, t * (rows - 1) + tall, rows - 1)); });
    }
    const Index left = length % rows;
    b_.when(b_.holds(Indices{left - 1, end - 1 - tall}), [&] {
      if (left.is_constant())
        return body(tile_at(tall, tall * rows, static_cast<int>(left.constant())));
      for (int height = 1; height <= left.high(); height *= 2) {
        b_.when(b_.holds(Indices{left / height % 2 - 1}), [&] {
          // An odd row must not part the pairs that an instruction takes at once.
          const Index offset =
              p_.instruction.m > 1 ? left - left % (int64_t{2} * height) : left % height;
          const Index first = bounded(b_, tall * rows + offset, 0, length.high() - height);
          body(tile_at(tall, first, height, offset));
        });
      }
    });
  }

  Tile tile_at(const Index& number, const Index& first, int rows, const Index& offset = 0) {
    const bool is_regular = has_fixed_lines(extents_of(c_.domain, p_.m));
    Tile tile{number, offset};
    Indices point = point_;
    for (int r = 0; r < rows; ++r) {
      if (r == 0 || is_regular) {
        set_position(b_, point, c_.domain, p_.m, first + r);
      } else {
        advance_position(b_, point, c_.domain, p_.m);
      }
      tile.rows.push_back(point);
    }
    return tile;
  }

  void write_task() {
    if (p_.chunk > 0) return for_each_panel([&](const Panel& panel) { write_in_chunks(panel); });
    if (!p_.uses_im2col()) {
      return for_each_tile([&](const Tile& tile) {
        for_each_panel([&](const Panel& panel) { store(tile, panel, multiply(tile, panel)); });
      });
    }
    const Index first = first_tile_ * p_.tile.rows;
    const Index count = min(p_.length() - first, p_.tiles_per_task * p_.tile.rows);
    b_.kernel().scratch_bytes = im2col_bytes(w_, p_);
    im2col_ =
        write_im2col(w_, p_, point_, first, count, b_.builtin(instruction::Builtin::Kind::scratch));
    for_each_panel([&](const Panel& panel) {
      for_each_run(panel, point_, [&](const Indices& point, int, int lanes) {
        load_invariants(w_, point, lanes, p_.m);
      });
      for_each_tile([&](const Tile& tile) { store(tile, panel, multiply(tile, panel)); });
    });
  }

  /// Between chunks, scratch memory holds each row's compensated sums.
  void write_in_chunks(const Panel& panel) {
    const int size = p_.tile.lanes * bytes(c_.accumulator);
    const int64_t row_bytes = int64_t{2} * p_.tile.vectors * size;
    b_.kernel().scratch_bytes = p_.tiles_per_task * p_.tile.rows * row_bytes;
    const Value scratch = b_.builtin(instruction::Builtin::Kind::scratch);
    const auto places = [&](const Tile& tile, int part) {
      const Index slot = place_in_task(tile);
      Values all;
      for (int64_t r = 0; r < std::ssize(tile.rows); ++r) {
        for (int64_t v = 0; v < vectors_in(panel); ++v)
          all.push_back(b_.advance(scratch, (slot + r) * row_bytes + ((2 * v + part) * size)));
      }
      return all;
    };
    const auto load = [&](Value place) {
      return b_.load({c_.accumulator, p_.tile.lanes}, place, size);
    };
    b_.loop(0, b_.kernel().scratch_bytes / size, [&](const Index& i) {
      b_.store(b_.advance(scratch, i * size), b_.literal({c_.accumulator, 0}, p_.tile.lanes), size);
    });
    b_.loop(0, ceil_div(steps()[0], p_.chunk), [&](const Index& chunk) {
      for_each_tile([&](const Tile& tile) {
        const Values sums = multiply(tile, panel, chunk * p_.chunk);
        const Values partials = places(tile, 0);
        const Values totals = places(tile, 1);
        for (size_t i = 0; i < sums.size(); ++i) {
          const Value partial = w_.apply(Op::add, {sums[i], load(partials[i])});
          const CompensatedSums next = CompensatedSums{{partial}, {load(totals[i])}}.carried(w_);
          b_.store(partials[i], next.partials[0], size);
          b_.store(totals[i], next.totals[0], size);
        }
      });
    });
    for_each_tile([&](const Tile& tile) {
      Values sums = places(tile, 1);
      std::ranges::transform(sums, sums.begin(), load);
      store(tile, panel, sums);
    });
  }

  /// Of its first row.
  Index place_in_task(const Tile& tile) const {
    return (tile.number - first_tile_) * p_.tile.rows + tile.offset;
  }

  Value read_words(const Tile& tile, int row, const Index& step) {
    const int step_bytes = p_.instruction.m * p_.instruction.k * bytes(p_.instruction.a);
    const Value rows = b_.advance(im2col_.rows, place_in_task(tile) * p_.row_bytes());
    return b_.load({DType::i32, p_.instruction.steps_per_load * step_bytes / 4},
                   b_.advance(rows, step * step_bytes + row * p_.row_bytes()), 1);
  }

  Value read_row(const Indices& row, Indices k) {
    const int steps = p_.steps_at_once;
    if (steps == 1) return w_.read(c_.rows.node, c_.rows.access.at(p_.with_k(row, k)));
    k.back() = k.back() * steps + Builder::lane(steps);
    std::vector<int> repeated(p_.tile.lanes);
    for (int lane = 0; lane < p_.tile.lanes; ++lane) repeated[lane] = lane % steps;
    return b_.swizzle({w_.read(c_.rows.node, c_.rows.access.at(p_.with_k(row, k)), steps)},
                      repeated);
  }

  /// Adds neighbouring lanes, which turns two vectors into one with half the steps.
  Values join_pairs(const Values& sums, int vectors) {
    std::array<std::vector<int>, 2> picks;
    for (int i = 0; i < 2 * p_.tile.lanes; ++i) picks[i % 2].push_back(i);
    Values joined;
    for (auto row = sums.begin(); row != sums.end(); row += vectors) {
      for (int v = 0; v < vectors; v += 2) {
        const Values both{row[v], row[std::min(v + 1, vectors - 1)]};
        joined.push_back(
            w_.apply(Op::add, {b_.swizzle(both, picks[0]), b_.swizzle(both, picks[1])}));
      }
    }
    return joined;
  }

  /// Between them, a block's tiles fetch the next block, or a task's tiles the next chunk.
  std::vector<Lookahead> lookaheads(const Tile& tile, const Panel& panel, const Index& first) {
    const int64_t step_bytes = int64_t{p_.step_depth()} * p_.tile.lanes * bytes(p_.panel_dtype);
    // How many tiles a run-time length makes is not known, so then the first few do it all.
    const int64_t most = p_.chunk > 0 ? p_.tiles_per_task : p_.tiles();
    const int64_t shares = p_.length().is_constant() ? most : std::min<int64_t>(most, 4);
    const int64_t count = element_count(steps());
    if (p_.chunk == 0) {
      return {{b_.advance(panels_, start_of(panel.number + p_.panels_per_block)),
               min(tile.number, shares - 1), shares, count, step_bytes * p_.panel_strips()}};
    }
    Indices next(p_.k.size());
    next[0] = first + p_.chunk;
    std::vector<Lookahead> all;
    for (int v = 0; v < vectors_in(panel); ++v) {
      all.push_back({address_of(panel, next, v), min(tile.number - first_tile_, shares - 1), shares,
                     count / steps()[0].constant() * p_.chunk, step_bytes});
    }
    return all;
  }

  /// Over the whole depth, or over the chunk from `first` on.
  Values multiply(const Tile& tile, const Panel& panel, const Index& first = 0) {
    const auto vectors = static_cast<int>(ceil_div(panel.width * p_.steps_at_once, p_.tile.lanes));
    Shape extents = steps();
    if (p_.chunk > 0)
      extents[0] = extents[0] % p_.chunk == 0 ? p_.chunk : min(extents[0] - first, p_.chunk);
    const auto moved = [&](Indices k) {
      if (p_.chunk > 0) k[0] = first + k[0];
      return k;
    };
    TileOperands operands{[&](int row, const Indices& k) {
                            return p_.uses_im2col() ? read_words(tile, row, k[0])
                                                    : read_row(tile.rows[row], moved(k));
                          },
                          [&](int vector, const Indices& k) {
                            if (p_.columns == Matmul::Columns::in_place)
                              return read_columns(panel, k, vector);
                            return b_.load({p_.panel_dtype, p_.tile.lanes * p_.instruction.k},
                                           address_of(panel, moved(k), vector), panel_alignment());
                          }};
    operands.whole_depth = p_.depth();
    if (p_.uses_im2col())
      operands.unroll = operands.unroll_whole = std::max(p_.instruction.steps_per_load, 2);
    for (int v = 0; correction_ && v < vectors; ++v) {
      const int size = p_.tile.lanes * bytes(DType::i32);
      const Value place =
          b_.advance(correction_, (p_.first_strip(point_, panel.number) + v) * size);
      operands.initial.push_back(b_.load({DType::i32, p_.tile.lanes}, place, size));
    }
    // A row on its own is bound by its loads, and prefetches would only add to them.
    if (p_.prefetches && (p_.length().is_constant() || tile.rows.size() > 1)) {
      operands.prefetch = [this, all = lookaheads(tile, panel, first)](const Indices& k,
                                                                       int64_t steps) {
        for (const Lookahead& ahead : all) ahead.fetch(b_, step_number(k), steps);
      };
    }
    const TileShape shape{static_cast<int>(tile.rows.size()), vectors, p_.tile.lanes};
    Values sums = multiply_tile(w_, shape, p_.instruction, extents, operands);
    for (int left = p_.steps_at_once; left > 1; left /= 2)
      sums = join_pairs(sums, static_cast<int>(sums.size() / tile.rows.size()));
    return sums;
  }

  /// Visits the runs of a panel's columns that the epilogue takes at once, with their first vector.
  void for_each_run(const Panel& panel, Indices point,
                    const std::function<void(const Indices&, int vector, int lanes)>& body) const {
    // Results that are narrowed to bytes together fill a short vector.
    const int most = p_.uses_im2col() ? std::max(16, p_.tile.lanes) : p_.tile.lanes;
    for (int first = 0; first < panel.width; first += most) {
      const auto lanes = static_cast<int>(std::min<int64_t>(most, panel.width - first));
      point[p_.n] = column_of(panel, first / p_.tile.lanes, lanes);
      body(point, first / p_.tile.lanes, lanes);
    }
  }

  void store(const Tile& tile, const Panel& panel, const Values& sums) {
    for (int64_t r = 0; r < std::ssize(tile.rows); ++r) {
      const auto store_run = [&](const Indices& point, int vector, int lanes) {
        const auto first = sums.begin() + (r * vectors_in(panel)) + vector;
        Value run = b_.join({first, first + ceil_div(lanes, p_.tile.lanes)});
        if (im2col_.factors) {
          const Value place = b_.advance(im2col_.factors, (place_in_task(tile) + r) * 4);
          run = b_.compute(Op::multiply, {run, b_.load({DType::f32}, place)});
        }
        w_.define(w_.problem.group.reductions[0].node, b_.extract(run, 0, lanes));
        w_.store(point, lanes, panel.guarded ? Indices{columns_ - 1 - point[p_.n]} : Indices{});
      };
      for_each_run(panel, tile.rows[r], store_run);
    }
  }

  KernelWriter& w_;
  Builder& b_;
  const Matmul& p_;
  const Contraction& c_;
  Index columns_;
  Value panels_;
  Value correction_;    // see `offset_correction`
  Value copied_block_;  // where scratch memory says which block it holds
  Indices point_;       // of the current task: its batch coordinates
  Index first_panel_;
  Index first_tile_;
  Im2col im2col_;
};

}  // namespace

PackedConstant pack_columns(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  Dims shape;
  Indices point(c.domain.size());
  const auto next_axis = [&](int64_t extent) {
    shape.push_back(extent);
    return axis(static_cast<int>(shape.size()) - 1, extent);
  };
  for (const int i : p.column_batch()) point[i] = next_axis(c.domain[i].high());
  const Index strip = next_axis(p.strips());
  const int packing = p.steps_at_once * p.instruction.packing;
  Indices k;
  for (const int64_t extent : bounds(p.depth_in_groups(packing))) k.push_back(next_axis(extent));
  point[p.n] = strip * p.tile.lanes + next_axis(p.tile.lanes);
  if (packing > 1) k.back() = k.back() * packing + next_axis(packing);
  Indices guards{c.domain[p.n].high() - 1 - point[p.n]};
  if (p.uses_im2col()) guards.push_back(c.size(p.k) - 1 - k[0]);
  return pack(problem.graph, c.columns, shape, p.with_k(point, k), guards, p.panel_dtype);
}

void write_matmul(KernelWriter& writer, const Matmul& matmul) {
  MatmulWriter(writer, matmul).write();
}

}  // namespace ingot::cpu
