// Which products are taken in bytes, their tiles and bands, and what each would cost.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/error.h"
#include "passes/schedule/cpu/block_dot.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

/// With more rows than this, three limbs are no faster than floats.
constexpr int64_t most_rows_in_limbs = 4;

/// One that gives each word of a vector its own sum, or two in i16.
std::optional<MatrixInstruction> byte_instruction(const CpuTraits& cpu) {
  for (const DType sums : {DType::i32, DType::i16}) {
    for (const MatrixInstruction& row : cpu.matrix_instructions(sums)) {
      if (row.b == DType::i8 && row.m == 1 && row.n * bytes(sums) == cpu.vector_bytes) return row;
    }
  }
  return {};
}

std::optional<BlockDot> analyse(const Problem& problem, const Contraction& c) {
  const std::optional<WeightFormat> format = format_of_columns(problem, c);
  const std::optional<MatrixInstruction> instruction = byte_instruction(problem.target.cpu);
  if (!format || !format->is_quantized() || !instruction) return {};
  BlockDot p{c, *format, *instruction, lanes_of(problem.target, DType::f32)};
  if (p.span() < BlockDot::quad) return {};
  if (c.precision == Precision::int8) return p;
  p.limbs = 3;
  const bool has_few_rows = is_static(c.domain) && c.size(c.m) <= most_rows_in_limbs;
  return has_few_rows && format->bits < 8 ? std::optional(p) : std::nullopt;
}

/// Those for a tile's sums and weights, and for its totals if it streams.
int registers_for(const BlockDot& p) {
  const int sums = p.tile_lines() * p.vectors;
  const int elements = p.instruction.steps_per_load > 1 ? p.tile_lines() : 1;
  return sums + p.vectors + elements + p.instruction.operations - 1 + (p.streams ? sums : 0);
}

/// Each band reads all the weights again, and each worker rounds the bands that its tasks touch.
/// With a power of two, the usual lengths and numbers of threads leave each worker one band.
int64_t tiles_per_band(const BlockDot& p) {
  constexpr int64_t rows = 64;
  return ceil_div(std::min(p.contraction.size(p.contraction.m), rows), p.tile_rows);
}

/// For a block of a panel, by all rows.
double block_cycles(const BlockDot& p) {
  constexpr double quads = double{BlockDot::block} / BlockDot::quad;
  const double spans = static_cast<double>(BlockDot::block) / p.span();
  const double products = quads * p.digits();
  const double scaling = spans * (3 * p.digits() + (has_offsets(p.format) ? 1 : 0));
  const double loads =
      (p.tile_lines() * ((products / p.instruction.steps_per_load) + (2 * spans))) +
      (p.vectors * (products + (p.streams ? 0 : 2 * spans * p.tile_lines())));
  const double tile =
      std::max(p.tile_lines() * p.vectors * (products + scaling) * p.instruction.cycles,
               p.streams ? 0 : products * p.instruction.latency / p.instruction.operations) +
      (0.2 * loads);
  const double unpacking =
      p.vectors * quads * static_cast<double>(p.format.planes().size()) * (p.streams ? 0.5 : 3);
  const int64_t tiles = ceil_div(p.contraction.size(p.contraction.m), p.tile_rows);
  const double cycles = (tile * static_cast<double>(tiles)) +
                        (unpacking * static_cast<double>(ceil_div(tiles, p.tiles_per_band)));
  // Memory serves two streams best.
  const auto width = static_cast<double>(p.width());
  const double streams = width / p.format.strip_width;
  const double memory = BlockDot::block * width * p.format.bits / 8 / memory_bytes_per_cycle / 2;
  return std::max(cycles, memory * (1 + (0.01 * std::abs(streams - 2)))) +
         (p.streams ? 0 : 0.1 * cycles);
}

}  // namespace

int BlockDot::span() const {
  const bool is_one_block = format.block() >= format.depth;
  const int sharing = is_one_block ? block : static_cast<int>(std::gcd(format.block(), block));
  // An i16 takes half a span's products, each of at most 127 × the centre. On its way it may wrap.
  return sums_in_i16() ? std::min(sharing, 2 * (INT16_MAX / 127 / centre())) : sharing;
}

std::optional<WeightFormat> format_of_columns(const Problem& problem, const Contraction& c) {
  const CpuTraits& cpu = problem.target.cpu;
  const Node& matrix = problem.graph[c.columns.node];
  if (!matrix.is<node::Dequantize>() || cpu.vector_bytes == 0 || cpu.microcontroller ||
      c.accumulator != DType::f32 || !c.batch.empty() || c.n.size() != 1 ||
      !c.rows.access.guards.empty() || !is_static(extents_of(c.domain, c.k)))
    return {};
  const WeightFormat format = common_format(problem.target, problem.graph, matrix);
  Indices k;
  for (const int i : c.k) k.push_back(axis(i, c.domain[i]));
  const Access whole{{flatten(k, bounds(extents_of(c.domain, c.k))), axis(c.n[0], format.columns)}};
  if (c.columns.access != whole || c.size(c.k) != format.depth ||
      c.domain[c.n[0]] != format.columns)
    return {};
  return format;
}

bool add_block_dot(const Problem& problem, const Contraction& c, Candidates& candidates) {
  std::optional<BlockDot> p = analyse(problem, c);
  if (!p) return false;
  const CpuTraits& cpu = problem.target.cpu;
  const int64_t rows = c.size(c.m);
  const auto add = [&] {
    p->tiles_per_band = tiles_per_band(*p);
    const double cycles = block_cycles(*p) * static_cast<double>(p->panels() * p->blocks());
    candidates.push_back({fmt::format("block_dot_{}{}{}x{}", p->limbs > 1 ? "limbs_" : "",
                                      p->streams ? "stream_" : "", p->tile_rows, p->width()),
                          cycles * nanoseconds_per_cycle, [chosen = *p](KernelWriter& writer) {
                            write_block_dot(writer, chosen);
                          }});
  };
  constexpr int most_vectors = 4;
  constexpr int most_rows = 12;
  for (p->vectors = 1; p->vectors <= most_vectors; p->vectors *= 2) {
    p->tile_rows = static_cast<int>(std::min<int64_t>(rows, most_rows));
    p->streams = true;
    if (p->tile_rows == rows && is_static(c.domain) && p->width() >= p->format.strip_width &&
        registers_for(*p) <= cpu.vector_registers)
      add();
    p->streams = false;
    // Totals in scratch memory are not compensated, which only int8's own error hides.
    if (p->limbs > 1 && Summation::of_tile(DType::f32, p->format.depth / p->span()).is_blocked())
      continue;
    while (p->tile_rows > 1 && registers_for(*p) > cpu.vector_registers) --p->tile_rows;
    if (registers_for(*p) > cpu.vector_registers) break;
    p->tile_rows = static_cast<int>(ceil_div(rows, ceil_div(rows, p->tile_rows)));
    add();
  }
  return p->limbs == 1;
}

}  // namespace ingot::cpu
