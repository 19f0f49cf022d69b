#include "passes/schedule/cpu/tile.h"

#include <algorithm>

#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

constexpr int most_vectors = 8;

bool has_fma(const Target& target, DType dtype) { return target.cpu.fma && is_float(dtype); }

}  // namespace

std::vector<TileShape> tile_shapes(const Target& target, DType accumulator, int64_t m, int64_t n,
                                   int most_rows) {
  const int lanes = lanes_of(target, accumulator);
  const int spare = has_fma(target, accumulator) ? 1 : 2;  // for the broadcast, and the product
  std::vector<TileShape> shapes;
  for (int vectors = 1; vectors <= std::min<int64_t>(most_vectors, ceil_div(n, lanes)); ++vectors) {
    // A single row takes its vectors straight from memory.
    const int registers = std::max(target.cpu.vector_registers, 8) - spare - (m > 1 ? vectors : 0);
    const int64_t rows = std::min<int64_t>({registers / vectors, most_rows, m});
    if (rows < 1) break;
    shapes.push_back({static_cast<int>(ceil_div(m, ceil_div(m, rows))), vectors, lanes});
  }
  return shapes;
}

// A step is bound by its multiplications, their latency, its loads, or the second-level cache.
double step_cycles(const Target& target, DType accumulator, double rows, int64_t vectors,
                   int column_bytes) {
  constexpr double cache_bytes_per_cycle = 24;
  const auto columns = static_cast<double>(vectors);
  const double operations = rows * columns * (has_fma(target, accumulator) ? 1 : 2);
  const double loads = rows + columns;
  const double streaming =
      columns * lanes_of(target, accumulator) * column_bytes / cache_bytes_per_cycle;
  return std::max({operations * cycles_per_operation, operation_latency,
                   loads * cycles_per_operation, streaming}) +
         (0.05 * loads);
}

Values multiply_tile(KernelWriter& writer, const TileShape& shape, DType accumulator,
                     const Shape& extents, const TileOperands& operands) {
  Builder& b = writer.b;
  const auto step = [&](const Indices& k, Values sums) {
    Values columns;
    for (int v = 0; v < shape.vectors; ++v)
      columns.push_back(writer.convert(operands.columns(v, k), accumulator));
    auto sum = sums.begin();
    for (int r = 0; r < shape.rows; ++r) {
      const Value spread =
          b.broadcast(writer.convert(operands.row(r, k), accumulator), shape.lanes);
      for (const Value column : columns) {
        *sum = operands.are_words ? b.emit(instruction::Dot{matrix_instruction(
                                               MatrixOpcode::pmaddwd, 4 * shape.lanes)},
                                           {*sum, spread, column}, {b.type(*sum)})[0]
                                  : multiply_add(writer, spread, column, *sum);
        ++sum;
      }
    }
    b.emit(instruction::Barrier{});  // there are no registers for the next step's loads
    return sums;
  };

  constexpr int64_t unroll_whole = 9;
  constexpr int64_t unroll_by = 4;
  const Values zeros(static_cast<size_t>(shape.rows) * shape.vectors,
                     b.literal({accumulator, 0}, shape.lanes));
  const Summation summation = Summation::of_tile(accumulator, element_count(extents));
  if (extents.empty() ||
      (extents.back().is_constant() && extents.back().constant() <= unroll_whole)) {
    return summation.nest(writer, extents, 1, zeros, unroll_whole, step);
  }
  const Index& inner = extents.back();
  const auto take_line = [&](Indices k, const Values& carried) {
    k.emplace_back();
    const auto one = [&](const Index& position, const Values& sums) {
      k.back() = position;
      return step(k, sums);
    };
    const auto several = [&](const Index& i, Values sums) {
      k.back() = i * unroll_by;
      if (operands.prefetch) operands.prefetch(k, unroll_by);
      for (int64_t u = 0; u < unroll_by; ++u) sums = one(i * unroll_by + u, sums);
      return sums;
    };
    const Values most = summation.loop(writer, inner / unroll_by, unroll_by, carried, several);
    return b.loop(inner / unroll_by * unroll_by, inner, most, one);
  };
  return summation.nest(writer, {extents.begin(), extents.end() - 1}, inner.high(), zeros, 1,
                        take_line);
}

void Lookahead::fetch(Builder& b, const Index& step, int64_t steps) const {
  const int64_t pace = ceil_div(step_bytes, shares);
  for (int64_t offset = 0; offset < steps * pace; offset += cache_line) {
    b.emit(instruction::Prefetch{2}, {b.advance(next, (share * depth + step) * pace + offset)});
  }
}

}  // namespace ingot::cpu
