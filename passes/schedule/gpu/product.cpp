#include "passes/schedule/gpu/product.h"

#include <algorithm>
#include <bit>

#include "passes/schedule/gpu/dequantize.h"
#include "passes/schedule/gpu/operand.h"

namespace ingot::gpu {
namespace {

using Side = Product::Side;

/// The type that `mma` would take the operands in, if it can serve.
std::optional<DType> mma_operand(const Problem& problem, const Contraction& c) {
  if (problem.target.gpu.mma == GpuTraits::Support::none) return std::nullopt;
  if (c.accumulator == DType::i32) {
    const auto is_byte = [&](NodeId id) {
      return problem.graph[id].dtype == DType::i8 || problem.graph[id].dtype == DType::u8;
    };
    return is_byte(c.rows.node) && is_byte(c.columns.node) ? std::optional(DType::i8)
                                                           : std::nullopt;
  }
  switch (c.precision) {
    case Precision::f16: return DType::f16;
    case Precision::bf16: return DType::bf16;
    case Precision::tf32: return DType::f32;
    default: return std::nullopt;
  }
}

bool can_copy(const GpuTraits& gpu) {
  return gpu.async_copy || gpu.mma == GpuTraits::Support::expanded;
}

Index offset_of(const Problem& problem, const Contraction::Operand& operand) {
  const Placement& placement = problem.placements[operand.node.number];
  return placement ? placement.layout.offset(operand.access.coordinates) : 0;
}

/// Whether every vector is aligned, contiguous, and either all there or all padding. Only integers
/// times weights may be padded with other than zero: beyond k, the weights' zeros cancel that.
bool is_copyable(const Problem& problem, const Product& product, const Side& side) {
  if (!can_copy(problem.target.gpu) || side.stored != product.dtype_of(side)) return false;
  Indices point = axes(product.domain);
  Indices guards;
  const Dimension& along = side.k_major ? product.k : side.outer;
  const Index vector = axis(static_cast<int>(point.size()), ceil_div(along.size(), side.lanes));
  const Index lane = Builder::lane(side.lanes);
  along.place(vector * side.lanes + lane, point, guards);
  const Access access = operand_at(side.operand, point, guards);
  const std::optional<Location> location = problem.locate(side.operand.node, access);
  if (!location ||
      (side.operand.access.has_fill() && !(product.columns.packed && is_integer(side.stored))))
    return false;
  const auto uses_lane = [](const Index& index) { return index.uses(Variable::Kind::lane); };
  const Index first = location->offset - lane;
  return !uses_lane(first) && first.divisor() % side.lanes == 0 &&
         std::ranges::none_of(for_whole_vector(location->guards, side.lanes), uses_lane);
}

}  // namespace

std::optional<Product> Product::of(const Problem& problem) {
  const Node* node = problem.contraction();
  if (node == nullptr) return std::nullopt;
  const Contraction contraction(problem.graph, *node);
  const bool fits = contraction.accumulator == DType::f32 || contraction.accumulator == DType::i32;
  if (!fits || contraction.k.empty() || element_count(contraction.domain) == 0) return std::nullopt;
  const auto format = paired_format(problem.target, problem.graph, contraction);
  Product p = of(problem, contraction, format || is_packable(problem.graph, contraction.columns));
  for (const Element& twin : problem.group.reductions)
    p.matrices.push_back(Contraction(problem.graph, problem.graph[twin.node]).columns.node);
  if (format) {
    p.format = format;
    p.columns.copied = false;
    p.columns.lanes = run_rows;
  }
  return p;
}

Product Product::of(const Problem& problem, const Contraction& c, bool packs_columns) {
  const std::optional<DType> operand = mma_operand(problem, c);
  const Index result = problem.destination.layout.offset(problem.group.place);
  Product p{.batch = Dimension(c.domain, c.batch, result),
            .domain = c.domain,
            .accumulator = c.accumulator,
            .dtype = operand.value_or(c.accumulator),
            .mma = operand.has_value()};
  const auto stored = [&](const Contraction::Operand& side, const std::vector<int>& axes) {
    return p.stored_side(problem, side, Dimension(c.domain, axes, offset_of(problem, side)));
  };
  const bool is_quantized = packs_columns && problem.graph[c.columns.node].is<node::Dequantize>();
  p.set_k(Dimension(c.domain, c.k,
                    is_quantized ? c.columns.access.coordinates[0] : offset_of(problem, c.rows)));
  if (packs_columns) {
    const DType dtype = p.mma && is_float(p.dtype) ? p.dtype : weight_dtype(problem.graph, c);
    p.columns = {.operand = c.columns,
                 .outer = Dimension(c.domain, c.n, result),
                 .packed = true,
                 .copied = can_copy(problem.target.gpu) && (p.mma || dtype == p.dtype),
                 .lanes = chunk_bytes / bytes(p.dtype),
                 .stored = dtype};
  } else {
    p.columns = stored(c.columns, c.n);
  }
  p.rows = stored(c.rows, c.m);
  const bool along_columns = p.columns.outer.is_contiguous(result);
  p.stores_along_rows = !along_columns && p.rows.outer.is_contiguous(result);
  const int widest = std::min(8, chunk_bytes / bytes(problem.destination.layout.dtype));
  if (along_columns) p.store_lanes = p.columns.outer.whole_lanes(widest);
  return p;
}

std::optional<Product> Product::sliding(const Problem& problem) const {
  constexpr int64_t most_taps = 7;
  if (!mma || format || !columns.packed || !rows.copied || !rows.k_major || k.axes().size() < 2 ||
      rows.outer.axes().empty() || rows.lanes * bytes(dtype) != chunk_bytes)
    return std::nullopt;
  const int tap = k.axes().end()[-2];
  const int pixel = rows.outer.axes().back();
  if (!domain[tap].is_constant() || !domain[pixel].is_constant() || domain[tap].high() > most_taps)
    return std::nullopt;
  // The input's column is the result's plus the tap, and nothing else depends on either.
  const Index column = axis(pixel, domain[pixel]) + axis(tap, domain[tap]);
  const auto uses_either = [&](const Index& index) {
    return index.uses(Variable{Variable::Kind::axis, pixel}) ||
           index.uses(Variable{Variable::Kind::axis, tap});
  };
  const Access& access = rows.operand.access;
  const auto slides = [&](const Index& index) {
    return !uses_either(index) || (index - column).is_constant() || (index + column).is_constant();
  };
  if (!std::ranges::all_of(access.coordinates, slides) ||
      !std::ranges::all_of(access.guards, slides))
    return std::nullopt;
  // One image row's padding on the right can be the next one's on the left.
  int64_t left = 0;
  int64_t right = 0;
  for (const Index& guard : access.guards) {
    if ((guard - column).is_constant()) left = std::max(left, -guard.low());
    if ((guard + column).is_constant()) right = std::max(right, -guard.low());
  }

  Product p = *this;
  p.taps = static_cast<int>(domain[tap].constant());
  Shape padded = domain;
  padded[pixel] = domain[pixel] + std::max<int64_t>(p.taps - 1 - std::min(left, right), 0);
  p.pixels = Dimension(padded, rows.outer.axes(), offset_of(problem, rows.operand));
  p.rows.outer.pad(static_cast<int>(padded[pixel].constant()));
  p.k.pad(swizzled_bytes / bytes(dtype));
  return p;
}

Index Product::k_at(const Index& position) const {
  if (taps == 1) return position;
  const int64_t block = swizzled_bytes / bytes(dtype);
  const int64_t blocks = k.run() / block;
  const Index step = position / (taps * block);
  const Index tap = position / block % taps;
  return ((step / blocks * taps + tap) * blocks + step % blocks) * block + position % block;
}

void Product::set_k(Dimension dimension) {
  k = std::move(dimension);
  // The most lanes that lengthen a run by no more than a third.
  k_lanes = chunk_bytes / bytes(dtype);
  while (round_up(k.run(), k_lanes) * 3 > k.run() * 4) k_lanes /= 2;
  k.pad(k_lanes);
}

Side Product::stored_side(const Problem& problem, const Contraction::Operand& operand,
                          Dimension outer) const {
  const Index at = offset_of(problem, operand);
  const Placement& placement = problem.placements[operand.node.number];
  Side side{.operand = operand, .outer = std::move(outer)};
  side.stored = placement ? placement.layout.dtype : problem.graph[operand.node].dtype;
  // `ldmatrix` transposes 16-bit elements only.
  const bool can_transpose = !mma || bytes(dtype) == 2;
  side.k_major = !can_transpose || k.is_contiguous(at) || !side.outer.is_contiguous(at);
  const int most = side.k_major ? k_lanes : side.outer.whole_lanes(chunk_bytes / bytes(dtype));
  for (side.lanes = most; side.lanes * bytes(dtype) >= 4; side.lanes /= 2) {
    side.copied = is_copyable(problem, *this, side);
    if (side.copied) return side;
  }
  side.lanes = most;
  return side;
}

Dims Tiling::blocks(const Product& product) const {
  return {product.batch.size(), ceil_div(product.rows.outer.size(), m()),
          ceil_div(product.columns.outer.size(), result_columns()), splits};
}

bool Tiling::may_split(const Product& product, const GpuTraits& gpu) const {
  return gpu.blocks_cooperate && (splits - 1) * steps(product) * depth < product.k.size() &&
         element_count(blocks(product)) <= int64_t{2} * gpu.compute_units;
}

Ring Tiling::ring(const Product& product, const Side& side, int outer) const {
  return {
      .outer = outer,
      .depth = depth,
      .slots = std::min<int64_t>((side.copied ? ahead + 1 : 2) + (runs_on ? 1 : 0), steps(product)),
      .element_bytes = bytes(product.dtype),
      .k_major = side.k_major,
      .order = by_warpgroups ? Ring::Order::swizzled : Ring::Order::padded};
}

int64_t Tiling::shared_bytes(const Product& product) const {
  return std::max(rows_ring(product).bytes() + columns_ring(product).bytes(), sums_bytes());
}

int Tiling::store_lanes(const Product& product) const {
  if (ends_in_registers) return product.store_lanes;
  const auto each =
      static_cast<int>(std::bit_floor<unsigned>(m() * result_columns() / threads(product)));
  return std::clamp(each, 1, std::min(product.store_lanes, result_columns()));
}

}  // namespace ingot::gpu
