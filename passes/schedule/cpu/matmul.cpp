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
    tasks.push_back(ceil_div(p_.length(p_.m), p_.tile.rows * p_.tiles_per_task));
    if (p_.rows_first) std::swap(tasks.end()[-2], tasks.back());
    const int64_t work =
        p_.tiles_per_task * p_.panels_per_block * p_.depth() * p_.tile.rows * p_.tile.vectors / 2;
    for_each_point(w_, tasks, work, [&](Indices task) {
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
      write_tiles(task.back() * p_.tiles_per_task);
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
    std::vector<Indices> rows;  // points, with n and k still to be set
    Indices guards;             // one for each row, if some may not exist
  };

  /// As [batch..., strip, k..., lane, step within a vector].
  void pack_panels() {
    Dims shape;
    Indices point(c_.domain.size());
    const auto next_axis = [&](int64_t extent) {
      shape.push_back(extent);
      return axis(static_cast<int>(shape.size()) - 1, extent);
    };
    for (const int i : p_.column_batch()) point[i] = next_axis(c_.domain[i].high());
    const Index strip = next_axis(p_.strips());
    for (size_t i = 0; i < p_.k.size(); ++i) point[p_.k[i]] = next_axis(steps()[i].high());
    point[p_.n] = strip * p_.tile.lanes + next_axis(p_.tile.lanes);
    if (const int steps = p_.steps_at_once; steps > 1)
      point[p_.k.back()] = point[p_.k.back()] * steps + next_axis(steps);
    const Indices guards{columns_.high() - 1 - point[p_.n]};
    panels_ = w_.constant(pack(w_.problem.graph, c_.columns, shape, point, guards, p_.panel_dtype));
  }

  /// In bytes.
  Index start_of(const Index& panel) const {
    if (p_.is_copied()) return (panel - first_panel_) * p_.panel_bytes();
    Index batch;
    for (const int i : p_.column_batch()) batch = batch * c_.domain[i].high() + point_[i];
    return (batch * p_.strips() + panel * p_.panel_strips()) *
           (p_.panel_bytes() / p_.panel_strips());
  }

  /// The extents of the tile's loops.
  Shape steps() const {
    Shape extents = extents_of(c_.domain, p_.k);
    if (!extents.empty()) extents.back() = extents.back() / p_.steps_at_once;
    return extents;
  }

  Index step_number(const Indices& k) const { return flatten(k, bounds(steps())); }

  Value address_of(const Panel& panel, const Indices& k, int vector) {
    const int each = p_.steps_at_once;
    const Index element =
        (vector / each * p_.depth() + step_number(k) * each + vector % each) * p_.tile.lanes;
    return b_.advance(panels_, start_of(panel.number) + element * bytes(p_.panel_dtype));
  }

  int panel_alignment() const { return p_.tile.lanes * bytes(p_.panel_dtype); }
  int vectors_in(const Panel& panel) const {
    return static_cast<int>(ceil_div(panel.width, p_.tile.lanes));
  }

  Index column_of(const Panel& panel, int vector, int lanes) const {
    return panel.number * p_.width() + int64_t{vector} * p_.tile.lanes + Builder::lane(lanes);
  }

  Value read_columns(const Panel& panel, const Indices& k, int vector) {
    Indices point = with_k(point_, k);
    point[p_.n] = column_of(panel, vector, p_.tile.lanes);
    Access access = c_.columns.access.at(point);
    if (access.guards.empty()) access.fill = {w_.problem.graph[c_.columns.node].dtype, 0};
    if (panel.guarded || (vector + 1) * int64_t{p_.tile.lanes} > panel.width) {
      add_guard(access.guards, columns_ - 1 - point[p_.n]);
    }
    return w_.convert(w_.read(c_.columns.node, access, p_.tile.lanes), c_.accumulator);
  }

  Indices with_k(Indices point, const Indices& k) const {
    for (size_t i = 0; i < k.size(); ++i) point[p_.k[i]] = k[i];
    return point;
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
      Indices point = with_k(point_, k);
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

  /// A fixed number of rows is shared evenly: some tiles are one row short, and none is tiny.
  void write_tiles(const Index& first) {
    const Index length = p_.length(p_.m);
    const Index end = first + p_.tiles_per_task;
    const Index tall =
        length.is_constant() ? length - p_.tiles() * (p_.tile.rows - 1) : length / p_.tile.rows;
    b_.loop(first, min(end, tall),
            [&](const Index& t) { write_tile(t, t * p_.tile.rows, p_.tile.rows, false); });
    if (length.is_constant()) {
      b_.loop(max(first, tall), min(end, p_.tiles()), [&](const Index& t) {
        write_tile(t, t * (p_.tile.rows - 1) + tall, p_.tile.rows - 1, false);
      });
    } else {
      b_.when(b_.holds(Indices{length % p_.tile.rows - 1, end - 1 - tall}),
              [&] { write_tile(tall, tall * p_.tile.rows, p_.tile.rows - 1, true); });
    }
  }

  void write_tile(const Index& number, const Index& first_row, int rows, bool guarded) {
    const Index length = p_.length(p_.m);
    Tile tile{number};
    for (int r = 0; r < rows; ++r) {
      const Index row = first_row + r;
      tile.rows.push_back(point_);
      set_position(tile.rows.back(), c_.domain, p_.m, guarded ? min(row, length - 1) : row);
      if (guarded) tile.guards.push_back(length - 1 - row);
    }
    for_each_panel([&](const Panel& panel) { store(tile, panel, multiply(tile, panel)); });
  }

  Value read_row(const Indices& row, Indices k) {
    const int steps = p_.steps_at_once;
    if (steps == 1) return w_.read(c_.rows.node, c_.rows.access.at(with_k(row, k)));
    k.back() = k.back() * steps + Builder::lane(steps);
    std::vector<int> repeated(p_.tile.lanes);
    for (int lane = 0; lane < p_.tile.lanes; ++lane) repeated[lane] = lane % steps;
    return b_.swizzle({w_.read(c_.rows.node, c_.rows.access.at(with_k(row, k)), steps)}, repeated);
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

  Values multiply(const Tile& tile, const Panel& panel) {
    TileOperands operands{[&](int row, const Indices& k) { return read_row(tile.rows[row], k); },
                          [&](int vector, const Indices& k) {
                            if (p_.columns == Matmul::Columns::in_place)
                              return read_columns(panel, k, vector);
                            return b_.load({p_.panel_dtype, p_.tile.lanes},
                                           address_of(panel, k, vector), panel_alignment());
                          }};
    // Between them, a block's tiles fetch the next block, unless the last trip has left it near.
    const auto repeats = [](const Index& i) { return i.uses(Variable::Kind::counter); };
    if (!p_.rows_first && std::ranges::none_of(w_.problem.destination.layout.origin, repeats) &&
        p_.columns == Matmul::Columns::packed && p_.panels() > p_.panels_per_block &&
        p_.tiles() > 1) {
      // How many tiles a run-time length makes is not known, so then the first few do it all.
      const int64_t shares =
          p_.length(p_.m).is_constant() ? p_.tiles() : std::min<int64_t>(p_.tiles(), 4);
      const Lookahead ahead{b_.advance(panels_, start_of(panel.number + p_.panels_per_block)),
                            min(tile.number, shares - 1), shares, element_count(steps()),
                            p_.steps_at_once * p_.width() * bytes(p_.panel_dtype)};
      operands.prefetch = [this, ahead](const Indices& k, int64_t steps) {
        ahead.fetch(b_, step_number(k), steps);
      };
    }
    const auto vectors = static_cast<int>(ceil_div(panel.width * p_.steps_at_once, p_.tile.lanes));
    const TileShape shape{static_cast<int>(tile.rows.size()), vectors, p_.tile.lanes};
    Values sums = multiply_tile(w_, shape, c_.accumulator, steps(), operands);
    for (int left = p_.steps_at_once; left > 1; left /= 2)
      sums = join_pairs(sums, static_cast<int>(sums.size() / tile.rows.size()));
    return sums;
  }

  void store(const Tile& tile, const Panel& panel, const Values& sums) {
    const NodeId result = w_.problem.group.reductions[0].node;
    const int vectors = vectors_in(panel);
    for (size_t r = 0; r < tile.rows.size(); ++r) {
      b_.when(tile.guards.empty() ? Value{} : b_.holds(Indices{tile.guards[r]}), [&] {
        for (int v = 0; v < vectors; ++v) {
          const int lanes = static_cast<int>(
              std::min<int64_t>(p_.tile.lanes, panel.width - (int64_t{v} * p_.tile.lanes)));
          Indices point = tile.rows[r];
          point[p_.n] = column_of(panel, v, lanes);
          w_.define(result, b_.extract(sums[(r * vectors) + v], 0, lanes));
          w_.store(point, lanes, panel.guarded ? Indices{columns_ - 1 - point[p_.n]} : Indices{});
        }
      });
    }
  }

  KernelWriter& w_;
  Builder& b_;
  const Matmul& p_;
  const Contraction& c_;
  Index columns_;
  Value panels_;
  Value copied_block_;  // where scratch memory says which block it holds
  Indices point_;       // of the current task: its batch coordinates
  Index first_panel_;
};

}  // namespace

void write_matmul(KernelWriter& writer, const Matmul& matmul) {
  MatmulWriter(writer, matmul).write();
}

}  // namespace ingot::cpu
