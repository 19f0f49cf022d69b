// Pools, resampling, and trading space for channels or batch, all over [N, H, W, C].
#include <algorithm>
#include <array>
#include <cmath>

#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"
#include "aot/import/tflite/call.h"
#include "aot/import/tflite/quantized.h"
#include "aot/import/tflite/window.h"

namespace ingot::tflite {
namespace {

using schema::Pool2DOptions;

Windows pool_windows(const Call& call) {
  const auto& options = call.options<Pool2DOptions>();
  return {call[0].shape(),
          options.padding(),
          {options.height(), options.width()},
          {options.stride_h(), options.stride_w()}};
}

Value pool(const Call& call, Op op, Value x) {
  const Windows windows = pool_windows(call);
  Shape shape = windows.positions();
  shape.push_back(x.extent(3));
  return ops::reduce(x, shape,
                     {op, windows.access(axis(3, shape[3]), 4, identity(op, x.dtype())),
                      to_shape(windows.geometry().kernel)});
}

/// Padding does not count, and integers round ties away from zero.
Value average(const Call& call, Value x) {
  const Value sums = pool(call, Op::add, x);
  Value counts =
      ops::window_counts(move_axis(x, 3, 1), pool_windows(call).geometry(), x.dtype(), false);
  if (counts.rank() == 4) counts = move_axis(counts, 1, 3);
  if (is_float(x.dtype())) return sums / counts;
  return (sums + select(less(sums, 0), -(counts / 2), counts / 2)) / counts;
}

/// A pool leaves the scale as it is.
Value finish_pool(const Call& call, Value pooled) {
  const Activation activation = call.options<Pool2DOptions>().activation();
  if (!is_integer(pooled.dtype()) || activation == Activation::NONE) {
    return convert(activate(pooled, activation), call[0].dtype());
  }
  return clamp_to(convert(pooled, DType::i32), call.out(), activation);
}

Value average_pool(Call& call) {
  const Value x = call[0];
  return finish_pool(call, average(call, is_float(x.dtype()) ? widen(x) : convert(x, DType::i32)));
}

Value local_response_normalize(Call& call) {
  const auto& options = call.options<schema::LocalResponseNormalizationOptions>();
  return move_axis(
      ops::local_response_normalize(move_axis(call[0], -1, 1), options.radius(), options.radius(),
                                    options.bias(), options.alpha(), options.beta()),
      1, -1);
}

/// One axis of a resampling.
struct Grid {
  int axis;
  int64_t from;
  int64_t to;
  bool align_corners;
  bool half_pixel;

  /// The input and output steps that cover the same distance.
  std::pair<int64_t, int64_t> ratio() const {
    return align_corners && to > 1 ? std::pair(from - 1, to - 1) : std::pair(from, to);
  }
  float scale() const {
    return static_cast<float>(ratio().first) / static_cast<float>(ratio().second);
  }
};

template <class Options>
std::array<Grid, 2> grids_of(const Call& call) {
  constexpr int64_t longest_side = 1 << 20;
  const auto& options = call.options<Options>();
  require_rank(call[0], 4, "the input");
  const Dims size = call.integers(1);
  if (size.size() != 2 || std::ranges::min(size) < 1 || std::ranges::max(size) > longest_side ||
      call[0].is_empty()) {
    fail("input {} cannot be resized to {}", to_string(call[0].shape()), to_string(to_shape(size)));
  }
  const auto grid = [&](int axis) {
    return Grid{axis, call[0].size(axis), size[axis - 1], options.align_corners(),
                options.half_pixel_centers()};
  };
  return {grid(1), grid(2)};
}

/// A view where the positions are evenly spread, which spares a table.
Value take_positions(Value x, const Grid& grid, const Dims& positions) {
  for (int64_t i = 0; i < grid.to; ++i) {
    if (positions[i] == i * grid.from / grid.to) continue;
    const Tensor table = Tensor::of_integers(DType::i32, {grid.to}, positions);
    return take_unwrapped(x, ops::constant(x.graph(), table), grid.axis);
  }
  Shape shape = x.shape();
  shape[grid.axis] = grid.to;
  Indices coordinates = axes(shape);
  coordinates[grid.axis] = coordinates[grid.axis] * grid.from / grid.to;
  return view(x, shape, coordinates);
}

Value resize_nearest(Call& call) {
  Value x = call[0];
  for (const Grid& grid : grids_of<schema::ResizeNearestNeighborOptions>(call)) {
    Dims positions;
    for (int64_t i = 0; i < grid.to; ++i) {
      const float at = (static_cast<float>(i) + (grid.half_pixel ? 0.5F : 0)) * grid.scale();
      const auto nearest = static_cast<int64_t>(grid.align_corners ? std::round(at) : at);
      positions.push_back(std::min(nearest, grid.from - 1));
    }
    x = take_positions(x, grid, positions);
  }
  return x;
}

/// The two neighbours of each output position, and the weight of the second.
struct Neighbours {
  std::array<Dims, 2> positions;
  std::vector<double> fractions;

  /// The weight of a neighbour, where the two add up to `one`.
  Value weight(Graph& graph, const Grid& grid, int side, DType dtype, double one) const {
    const Value second =
        align(ops::constant(graph, Tensor::of(dtype, {grid.to}, fractions)), grid.axis, 4);
    return side == 0 ? one - second : second;
  }
};

/// Positions are worked out as floats, or else in 1024ths.
Neighbours neighbours_of(const Grid& grid, bool as_floats) {
  const auto [from, to] = grid.ratio();
  const int64_t step = ((from << 10) + (to / 2)) / to;
  Neighbours result;
  for (int64_t i = 0; i < grid.to; ++i) {
    const float shift = grid.half_pixel ? 0.5F : 0;
    const int64_t fixed_point = (i * step) + (grid.half_pixel ? (step / 2) - 512 : 0);
    const double at = as_floats ? ((static_cast<float>(i) + shift) * grid.scale()) - shift
                                : static_cast<double>(fixed_point) / 1024;
    const int64_t first = std::clamp<int64_t>(static_cast<int64_t>(at), 0, grid.from - 1);
    result.positions[0].push_back(first);
    result.positions[1].push_back(std::min(static_cast<int64_t>(std::ceil(at)), grid.from - 1));
    result.fractions.push_back((at - static_cast<double>(first)) * (as_floats ? 1 : 1024));
  }
  return result;
}

Value resize_bilinear(Call& call) {
  const auto [down, across] = grids_of<schema::ResizeBilinearOptions>(call);
  const Value x = call[0];
  const bool as_floats = !is_signed(x.dtype());
  const Neighbours rows = neighbours_of(down, as_floats);
  const Neighbours columns = neighbours_of(across, as_floats);
  const DType dtype = as_floats ? DType::f32 : (x.dtype() == DType::i8 ? DType::i32 : DType::i64);
  const double one = as_floats ? 1 : 1024;
  Value sum;
  for (int column = 0; column < 2; ++column) {
    for (int row = 0; row < 2; ++row) {
      const Value corner = take_positions(take_positions(x, down, rows.positions.at(row)), across,
                                          columns.positions.at(column));
      const Value term = convert(corner, dtype) * rows.weight(call.graph, down, row, dtype, one) *
                         columns.weight(call.graph, across, column, dtype, one);
      sum = sum ? sum + term : term;
    }
  }
  if (as_floats) return convert(is_float(x.dtype()) ? sum : sum + 0.5, x.dtype());
  return convert((sum + ((1 << 19) - convert(less(sum, 0), dtype))) >> 20, x.dtype());
}

/// The block sizes of input 1, and the amounts of input 2 before and after each spatial axis.
struct Blocks {
  explicit Blocks(const Call& call) : sizes(call.integers(1)), amounts(call.integers(2)) {
    if (sizes.empty() || std::ssize(sizes) >= call[0].rank() ||
        amounts.size() != 2 * sizes.size() || std::ranges::min(sizes) < 1 ||
        std::ranges::min(amounts) < 0) {
      fail("blocks {} do not fit input {}", to_string(to_shape(sizes)), to_string(call[0].shape()));
    }
  }
  Dims sizes;
  Dims amounts;
};

Value space_to_batch(Call& call) {
  const Blocks blocks(call);
  const Value x = call[0];
  Shape shape = x.shape();
  shape[0] = Index(x.size(0)) * element_count(blocks.sizes);
  for (size_t i = 0; i < blocks.sizes.size(); ++i) {
    const Index padded = shape[1 + i] + blocks.amounts[2 * i] + blocks.amounts[(2 * i) + 1];
    if (padded % blocks.sizes[i] != 0) fail("the blocks do not divide the padded input");
    shape[1 + i] = padded / blocks.sizes[i];
  }
  Indices at = axes(shape);
  const int64_t batch = std::max<int64_t>(x.size(0), 1);
  const Indices phases = unflatten(at[0] / batch, blocks.sizes);
  at[0] = at[0] % batch;
  for (size_t i = 0; i < phases.size(); ++i) {
    at[1 + i] = at[1 + i] * blocks.sizes[i] + phases[i] - blocks.amounts[2 * i];
  }
  const Scalar fill = Scalar::of_integer(x.dtype(), call.is_quantized() ? call.out().zero() : 0);
  return view(x, shape, Access::padded(at, x.shape(), fill));
}

Value batch_to_space(Call& call) {
  const Blocks blocks(call);
  const Value x = call[0];
  if (x.size(0) % element_count(blocks.sizes) != 0) fail("the blocks do not divide the batch");
  const int64_t batch = x.size(0) / element_count(blocks.sizes);
  Shape shape = x.shape();
  shape[0] = batch;
  for (size_t i = 0; i < blocks.sizes.size(); ++i) {
    shape[1 + i] =
        shape[1 + i] * blocks.sizes[i] - blocks.amounts[2 * i] - blocks.amounts[(2 * i) + 1];
  }
  Indices at = axes(shape);
  Indices phases;
  for (size_t i = 0; i < blocks.sizes.size(); ++i) {
    const Index uncropped = at[1 + i] + blocks.amounts[2 * i];
    phases.push_back(uncropped % blocks.sizes[i]);
    at[1 + i] = uncropped / blocks.sizes[i];
  }
  at[0] = flatten(phases, blocks.sizes) * batch + at[0];
  return view(x, shape, at);
}

Value depth_to_space(Call& call) {
  const int block = call.options<schema::DepthToSpaceOptions>().block_size();
  return move_axis(ops::depth_to_space(move_axis(call[0], -1, 1), block, true), 1, -1);
}

Value space_to_depth(Call& call) {
  const int block = call.options<schema::SpaceToDepthOptions>().block_size();
  return move_axis(ops::space_to_depth(move_axis(call[0], -1, 1), block, true), 1, -1);
}

}  // namespace

Operators image_operators() {
  return {
      {"AVERAGE_POOL_2D", average_pool},
      {"BATCH_TO_SPACE_ND", batch_to_space},
      {"DEPTH_TO_SPACE", depth_to_space},
      {"L2_POOL_2D", [](Call& c) { return finish_pool(c, sqrt(average(c, c[0] * c[0]))); }},
      {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalize},
      {"MAX_POOL_2D", [](Call& c) { return finish_pool(c, pool(c, Op::max, c[0])); }},
      {"RESIZE_BILINEAR", resize_bilinear},
      {"RESIZE_NEAREST_NEIGHBOR", resize_nearest},
      {"SPACE_TO_BATCH_ND", space_to_batch},
      {"SPACE_TO_DEPTH", space_to_depth},
  };
}

}  // namespace ingot::tflite
