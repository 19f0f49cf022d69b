#include "passes/schedule/gpu/product.h"

#include <algorithm>

#include "passes/schedule/gpu/operand.h"

namespace ingot::gpu {
namespace {

using Side = Product::Side;

/// The type that `mma` would take the operands in, if it can serve.
std::optional<DType> mma_operand(const Problem& problem, const Contraction& c) {
  if (problem.target.gpu.mma == GpuTraits::Support::none) return std::nullopt;
  if (c.accumulator == DType::i32) {
    const bool are_bytes = problem.graph[c.rows.node].dtype == DType::i8 &&
                           problem.graph[c.columns.node].dtype == DType::i8;
    return are_bytes ? std::optional(DType::i8) : std::nullopt;
  }
  switch (c.precision) {
    case Precision::f16: return DType::f16;
    case Precision::bf16: return DType::bf16;
    case Precision::tf32: return DType::f32;
    default: return std::nullopt;
  }
}

/// The most lanes that lengthen a run by no more than a third.
int padded_lanes(int64_t run, int lanes) {
  while (round_up(run, lanes) * 3 > run * 4) lanes /= 2;
  return lanes;
}

class Analysis {
 public:
  Analysis(const Problem& problem, const Contraction& contraction)
      : problem_(problem), c_(contraction) {
    const GpuTraits& gpu = problem.target.gpu;
    const std::optional<DType> operand = mma_operand(problem, c_);
    p_.rank = c_.domain.size();
    p_.accumulator = c_.accumulator;
    p_.mma = operand.has_value();
    p_.dtype = operand.value_or(c_.accumulator);
    chunk_ = chunk_bytes / bytes(p_.dtype);
    can_copy_ = gpu.async_copy || gpu.mma == GpuTraits::Support::expanded;
  }

  Product run() {
    const Index result = problem_.destination.layout.offset(problem_.group.place);
    const Index rows = offset(c_.rows);
    p_.batch = Dimension(c_.domain, c_.batch, result);
    p_.k = Dimension(c_.domain, c_.k, rows);
    k_lanes_ = padded_lanes(p_.k.run(), chunk_);
    p_.k.pad(k_lanes_);
    p_.rows = stored_side(c_.rows, c_.m);
    p_.columns = is_packable(problem_.graph, c_.columns) ? packed_side(result)
                                                         : stored_side(c_.columns, c_.n);
    const bool along_columns = p_.columns.outer.is_contiguous(result);
    p_.stores_along_rows = !along_columns && p_.rows.outer.is_contiguous(result);
    const int widest = std::min(8, chunk_bytes / bytes(problem_.destination.layout.dtype));
    if (along_columns) p_.store_lanes = p_.columns.outer.whole_lanes(widest);
    return p_;
  }

 private:
  const Placement& placement(const Contraction::Operand& operand) const {
    return problem_.placements[operand.node.number];
  }

  Index offset(const Contraction::Operand& operand) const {
    return placement(operand) ? placement(operand).layout.offset(operand.access.coordinates) : 0;
  }

  Side packed_side(const Index& result) const {
    const DType stored = p_.mma ? p_.dtype : weight_dtype(problem_.graph, c_);
    return {.operand = c_.columns,
            .outer = Dimension(c_.domain, c_.n, result),
            .packed = true,
            .copied = can_copy_ && stored == p_.dtype,
            .lanes = chunk_,
            .stored = stored};
  }

  Side stored_side(const Contraction::Operand& operand, const std::vector<int>& axes) const {
    const Index at = offset(operand);
    Side side{.operand = operand, .outer = Dimension(c_.domain, axes, at)};
    side.stored =
        placement(operand) ? placement(operand).layout.dtype : problem_.graph[operand.node].dtype;
    // `ldmatrix` transposes halves only.
    const bool can_transpose = !p_.mma || bytes(p_.dtype) == 2;
    side.k_major = !can_transpose || p_.k.is_contiguous(at) || !side.outer.is_contiguous(at);
    const int most = side.k_major ? k_lanes_ : side.outer.whole_lanes(chunk_);
    for (side.lanes = most; side.lanes * bytes(p_.dtype) >= 4; side.lanes /= 2) {
      side.copied = is_copyable(side);
      if (side.copied) return side;
    }
    side.lanes = most;
    return side;
  }

  /// Whether every vector is aligned, contiguous, and either all there or all zero.
  bool is_copyable(const Side& side) const {
    if (!can_copy_ || side.stored != p_.dtype) return false;
    Indices point = axes(c_.domain);
    Indices guards;
    const Dimension& along = side.k_major ? p_.k : side.outer;
    const Index vector = axis(static_cast<int>(p_.rank), ceil_div(along.size(), side.lanes));
    const Index lane = Builder::lane(side.lanes);
    along.place(vector * side.lanes + lane, point, guards);
    const Access access = operand_at(side.operand, point, guards);
    const std::optional<Location> location = problem_.locate(side.operand.node, access);
    if (!location || (!side.operand.access.guards.empty() && access.fill.bits != 0)) return false;
    const auto uses_lane = [](const Index& index) { return index.uses(Variable::Kind::lane); };
    const Index first = location->offset - lane;
    return !uses_lane(first) && first.divisor() % side.lanes == 0 &&
           std::ranges::none_of(for_whole_vector(location->guards, side.lanes), uses_lane);
  }

  const Problem& problem_;
  const Contraction& c_;
  Product p_;
  int chunk_;
  int k_lanes_ = 1;
  bool can_copy_;
};

}  // namespace

std::optional<Product> Product::of(const Problem& problem) {
  const Node* node = problem.contraction();
  if (node == nullptr) return std::nullopt;
  const Contraction contraction(problem.graph, *node);
  const bool fits = contraction.accumulator == DType::f32 || contraction.accumulator == DType::i32;
  if (!fits || contraction.k.empty() || element_count(contraction.domain) == 0) return std::nullopt;
  return Analysis(problem, contraction).run();
}

int64_t Tiling::pitch(const Product& product, const Side& side, int outer) const {
  return (int64_t{side.k_major ? depth : outer} * bytes(product.dtype)) + chunk_bytes;
}

int64_t Tiling::slot_bytes(const Product& product, const Side& side, int outer) const {
  return pitch(product, side, outer) * (side.k_major ? outer : depth);
}

int64_t Tiling::slots(const Product& product, const Side& side) const {
  return std::min<int64_t>(side.copied ? ahead + 1 : 2, steps(product));
}

int64_t Tiling::shared_bytes(const Product& product) const {
  const auto ring = [&](const Side& side, int outer) {
    return slots(product, side) * slot_bytes(product, side, outer);
  };
  return std::max(ring(product.rows, m()) + ring(product.columns, n()),
                  sums_pitch() * m() * units_k);
}

int Tiling::store_lanes(const Product& product) const {
  return std::clamp(m() * n() / threads(product), 1, std::min(product.store_lanes, n()));
}

}  // namespace ingot::gpu
