#include "passes/schedule/cpu/winograd.h"

#include <algorithm>

#include "passes/schedule/cpu/loops.h"

namespace ingot::cpu {
namespace {

constexpr int64_t element_bytes = 4;
constexpr int64_t cache_line = 64;

/// A task is one panel of columns for one block of patches. Scratch memory holds the number of the
/// block that was transformed last, its patches as [point][patch][channel], and the panel's
/// products as [point][patch][column].
class WinogradWriter {
 public:
  WinogradWriter(KernelWriter& writer, const Winograd& winograd)
      : w_(writer),
        b_(writer.b),
        p_(winograd),
        c_(winograd.contraction),
        tile_(winograd.tile),
        side_(winograd.size + 2),
        patches_(element_count(winograd.squares())),
        block_patches_(winograd.tiles_per_block * tile_.rows),
        scratch_(b_.builtin(instruction::Builtin::Kind::scratch)) {}

  void write() {
    pack_weights();
    b_.kernel().scratch_bytes = product_offset(p_.points(), 0, 0).constant();
    const auto number = [&](const Index& block) { return b_.convert(b_.value(block), DType::i32); };
    b_.store(scratch_, number(-1));
    const int64_t work = p_.points() * block_patches_ * p_.channels() * tile_.vectors / 2;
    for_each_point(w_, {p_.blocks(), p_.panels()}, work, [&](const Indices& task) {
      first_patch_ = task[0] * block_patches_;
      const Index tiles = min(p_.tiles_per_block, p_.tiles() - task[0] * p_.tiles_per_block);
      const Value is_ready =
          b_.compute(Op::equal, {b_.load({DType::i32}, scratch_), number(task[0])});
      b_.when(b_.compute(Op::bit_not, {is_ready}), [&] {
        b_.loop(0, tiles * tile_.rows, [&](const Index& patch) { prepare(patch); });
        b_.store(scratch_, number(task[0]));
      });
      b_.loop(0, p_.points(), [&](const Index& point) {
        b_.loop(0, tiles, [&](const Index& tile) { multiply(task[1], point, tile); });
      });
      b_.loop(0, min(block_patches_, patches_ - first_patch_),
              [&](const Index& patch) { finish(task[1], patch); });
    });
  }

 private:
  /// As [panel][point][channel][column].
  void pack_weights() {
    const Dims shape{3, 3, p_.panels(), p_.channels(), tile_.width()};
    const Indices at = axes(to_shape(shape));
    Indices point(c_.domain.size());
    point[p_.taps[0]] = at[0];
    point[p_.taps[1]] = at[1];
    point[p_.channel] = at[3];
    point[c_.n[0]] = at[2] * tile_.width() + at[4];
    PackedConstant packed = pack(w_.problem.graph, c_.columns, shape, point,
                                 {p_.columns() - 1 - point[c_.n[0]]}, DType::f32);
    packed.transform = {
        element_count(shape) / 9 * p_.points(),
        [size = p_.size](const Tensor& taps) { return transform_weights(taps, size); }};
    weights_ = w_.constant(std::move(packed));
  }

  /// Points lie an odd number of cache lines apart, since a transform touches all of them at once.
  int64_t point_bytes(int64_t length) const {
    return (ceil_div(block_patches_ * length * element_bytes, cache_line) | 1) * cache_line;
  }

  Index input_offset(const Index& point, const Index& patch, const Index& channel) const {
    return cache_line + point * point_bytes(p_.channels()) +
           (patch * p_.channels() + channel) * element_bytes;
  }

  Index product_offset(const Index& point, const Index& patch, const Index& column) const {
    return input_offset(p_.points(), 0, 0) + point * point_bytes(tile_.width()) +
           (patch * tile_.width() + column) * element_bytes;
  }

  /// The domain's point for the first result of a patch.
  Indices corner_of(const Index& patch) const {
    const Indices square = unflatten(patch, p_.squares());
    Indices point(c_.domain.size());
    for (size_t i = 0; i < square.size(); ++i) point[c_.m[i]] = square[i];
    for (const int i : p_.spatial) point[i] = point[i] * p_.size;
    return point;
  }

  /// Applies a transform along both axes of a square whose elements are `at`, and hands on each
  /// column of the result as soon as it is known.
  void transform(Values (*along)(KernelWriter&, const Values&),
                 const std::function<Value(int, int)>& at,
                 const std::function<void(int x, const Values&)>& take) {
    std::vector<Values> rows;
    for (int y = 0; y < side_; ++y) {
      Values line;
      for (int x = 0; x < side_; ++x) line.push_back(at(y, x));
      rows.push_back(along(w_, line));
    }
    for (int x = 0; x < std::ssize(rows[0]); ++x) {
      Values line;
      for (const Values& row : rows) line.push_back(row[x]);
      take(x, along(w_, line));
    }
  }

  /// What overhangs the input is read from its edge instead. It reaches only results that overhang.
  void prepare(const Index& patch) {
    const Indices corner = corner_of(min(first_patch_ + patch, patches_ - 1));
    const auto body = [&](const Index& channel, int lanes, const Indices&, const Values&) {
      const auto read = [&](int y, int x) {
        Indices point = corner;
        point[p_.channel] = channel;
        for (const auto& [i, offset] : {std::pair(p_.spatial[0], y), std::pair(p_.spatial[1], x)}) {
          point[i] = min(corner[i] + offset, c_.domain[i] + 1);
        }
        return w_.convert(w_.read(c_.rows.node, c_.rows.access.at(point), lanes), DType::f32);
      };
      transform(transform_inputs, read, [&](int x, const Values& line) {
        for (int y = 0; y < side_; ++y) {
          b_.store(
              b_.advance(scratch_, input_offset((y * side_) + x, patch, at_lane({channel}, 0)[0])),
              line[y]);
        }
      });
      return Values{};
    };
    for_whole_vectors(b_, 0, p_.channels() / tile_.lanes, tile_.lanes, {}, body);
    for_last_vector(b_, p_.channels(), tile_.lanes, {}, body);
  }

  void multiply(const Index& panel, const Index& point, const Index& tile) {
    const int64_t step_bytes = tile_.width() * element_bytes;
    const int64_t matrix_bytes = p_.channels() * step_bytes;
    const Index matrix = (panel * p_.points() + point) * matrix_bytes;
    constexpr int64_t lookahead_bytes = 8192;
    const Lookahead ahead{b_.advance(weights_, matrix + round_up(lookahead_bytes, matrix_bytes)),
                          tile, p_.tiles_per_block, p_.channels(), step_bytes};
    const Type vector{DType::f32, tile_.lanes};
    const int alignment = tile_.lanes * element_bytes;
    const TileOperands operands{
        [&](int row, const Indices& k) {
          return b_.load({DType::f32},
                         b_.advance(scratch_, input_offset(point, tile * tile_.rows + row, k[0])));
        },
        [&](int v, const Indices& k) {
          return b_.load(vector,
                         b_.advance(weights_, matrix + k[0] * step_bytes + int64_t{v} * alignment),
                         alignment);
        },
        [&](const Indices& k, int64_t steps) { ahead.fetch(b_, k[0], steps); }};
    const Values sums = multiply_tile(w_, tile_, DType::f32, {p_.channels()}, operands);
    for (int i = 0; i < std::ssize(sums); ++i) {
      const Index offset = product_offset(point, tile * tile_.rows + i / tile_.vectors,
                                          int64_t{i % tile_.vectors} * tile_.lanes);
      b_.store(b_.advance(scratch_, offset), sums[i], alignment);
    }
  }

  void finish(const Index& panel, const Index& patch) {
    const Indices corner = corner_of(first_patch_ + patch);
    const Index first = panel * tile_.vectors;
    const auto body = [&](const Index& column, int lanes, const Indices&, const Values&) {
      const Index within = at_lane({column}, 0)[0] - panel * tile_.width();
      const auto read = [&](int y, int x) {
        return b_.load({DType::f32, lanes},
                       b_.advance(scratch_, product_offset((y * side_) + x, patch, within)));
      };
      transform(transform_products, read, [&](int x, const Values& line) {
        for (int y = 0; y < p_.size; ++y) {
          Indices point = corner;
          point[p_.spatial[0]] = corner[p_.spatial[0]] + y;
          point[p_.spatial[1]] = corner[p_.spatial[1]] + x;
          point[c_.n[0]] = column;
          b_.when(b_.holds(inside(point, c_.domain, {p_.spatial[0], p_.spatial[1]})), [&] {
            w_.define(w_.problem.group.reductions[0].node, line[y]);
            w_.store(point, lanes);
          });
        }
      });
      return Values{};
    };
    for_whole_vectors(b_, first, min(first + tile_.vectors, p_.columns() / tile_.lanes),
                      tile_.lanes, {}, body);
    b_.when(b_.holds(Indices{panel + 1 - p_.panels()}),
            [&] { for_last_vector(b_, p_.columns(), tile_.lanes, {}, body); });
  }

  KernelWriter& w_;
  Builder& b_;
  const Winograd& p_;
  const Contraction& c_;
  const TileShape& tile_;
  int side_;
  int64_t patches_;
  int64_t block_patches_;
  Value scratch_;
  Value weights_;
  Index first_patch_;  // of the current task
};

}  // namespace

Dims Winograd::squares() const {
  Dims dims;
  for (const int i : contraction.m) {
    const int64_t extent = contraction.domain[i].constant();
    dims.push_back(i == spatial[0] || i == spatial[1] ? ceil_div(extent, size) : extent);
  }
  return dims;
}

void write_winograd(KernelWriter& writer, const Winograd& winograd) {
  WinogradWriter(writer, winograd).write();
}

}  // namespace ingot::cpu
