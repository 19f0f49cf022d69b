// Tile shapes from the register file, blocks from the caches, and what each would cost.
#include <algorithm>
#include <array>

#include "ir/error.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/matmul.h"

namespace ingot::cpu {
namespace {

Index offset_of(const Problem& problem, const Contraction::Operand& operand) {
  return problem.placements[operand.node.number].layout.offset(operand.access.coordinates);
}

bool suits_squares(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  const auto columns = problem.locate(c.columns.node, c.columns.access);
  return columns && columns->guards.empty() && !p.k.empty() && c.accumulator == DType::f32 &&
         columns->offset.stride({Variable::Kind::axis, p.k.back()}) == 1 &&
         c.domain[p.k.back()].low() >= lanes_of(problem.target, DType::f32);
}

Matmul analyse(const Problem& problem) {
  Matmul p{Contraction(problem.graph, *problem.contraction())};
  const Contraction& c = p.contraction;
  p.n = c.n.back();
  p.batch = c.batch;
  p.batch.insert(p.batch.end(), c.n.begin(), c.n.end() - 1);
  p.m = c.m;
  while (p.m.size() > 1 && !is_static(extents_of(c.domain, {p.m.begin() + 1, p.m.end()}))) {
    p.batch.push_back(p.m[0]);
    p.m.erase(p.m.begin());
  }
  p.k = c.k;
  const Index rows = offset_of(problem, c.rows);
  std::ranges::sort(p.k, {}, [&](int i) { return std::pair(-std::abs(step_along(rows, i)), i); });
  // Unrolled taps would share inputs between a tile's rows, and keep them in registers that it
  // lacks.
  constexpr int64_t unrolled = 9;
  if (p.m.size() == 1 && p.k.size() > 1 && c.domain[p.k.back()].high() <= unrolled &&
      step_along(rows, p.m[0]) < step_along(rows, p.k.back()) * c.domain[p.k.back()].high()) {
    std::ranges::rotate(p.k, p.k.end() - 1);
  }

  p.panel_dtype = c.accumulator;

  if (is_packable(problem.graph, c.columns)) {
    p.columns = Matmul::Columns::packed;
    // Narrow weights stay so, and are widened in registers.
    const DType stored = problem.graph[c.columns.node].dtype;
    const bool is_half = c.precision == Precision::f16 && problem.target.cpu.converts_half;
    if (is_half) p.panel_dtype = DType::f16;
    const bool widens_cheaply = stored != DType::f16 || problem.target.cpu.converts_half;
    if (widens_cheaply && bytes(stored) < bytes(c.accumulator)) p.panel_dtype = stored;
  } else {
    const bool contiguous = step_along(offset_of(problem, c.columns), p.n) == 1;
    const bool is_plain = contiguous && c.columns.access.guards.empty() &&
                          !problem.graph[c.columns.node].is<node::Weights>();
    constexpr int64_t few_rows = 64;
    p.columns =
        is_plain && c.size(p.m) <= few_rows ? Matmul::Columns::in_place : Matmul::Columns::copied;
    if (!contiguous && suits_squares(problem, p)) p.columns = Matmul::Columns::transposed;
  }
  return p;
}

double tile_cycles(const Problem& problem, const Matmul& p, int64_t vectors) {
  const double rows = static_cast<double>(p.contraction.size(p.m)) / static_cast<double>(p.tiles());
  const bool is_contiguous = step_along(problem.offsets({}).back(), p.n) == 1;
  const double epilogue = operation_cycles(problem) + (is_contiguous ? 1 : 1.5 * p.tile.lanes);
  constexpr double start_cycles = 12;
  const int64_t steps = p.depth() / p.steps_at_once;
  const int64_t strips = ceil_div(vectors, p.steps_at_once);
  return start_cycles +
         (static_cast<double>(steps) * step_cycles(problem.target, p.contraction.accumulator, rows,
                                                   vectors, bytes(p.panel_dtype))) +
         (rows * static_cast<double>(strips) * (epilogue + p.steps_at_once - 1));
}

double total_cycles(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  const int64_t columns = c.domain[p.n].high();
  const int64_t whole = columns / p.width();
  const int64_t left = ceil_div(columns % p.width() * p.steps_at_once, p.tile.lanes);
  double cycles = static_cast<double>(whole) * tile_cycles(problem, p, p.tile.vectors);
  if (left > 0) cycles += (whole > 0 ? 1.05 : 1) * tile_cycles(problem, p, left);
  cycles *= static_cast<double>(p.tiles());
  if (p.is_copied()) {
    const bool contiguous = step_along(offset_of(problem, c.columns), p.n) == 1;
    double each = contiguous ? 1.0 / p.tile.lanes : 1.5;
    if (p.columns == Matmul::Columns::transposed) each = 4.0 / p.tile.lanes;
    cycles += static_cast<double>(columns * p.depth()) * each;
  }
  return cycles * static_cast<double>(c.size(p.batch));
}

/// Pairs pay where the last strip would be half empty, or is the only one, and fours where a
/// quarter would do. The number of rows has no say, so that entry points share their weights.
int steps_at_once(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  const int lanes = lanes_of(problem.target, DType::f32);
  const auto rows = problem.locate(c.rows.node, c.rows.access);
  if (p.columns != Matmul::Columns::packed || lanes < 8 || p.k.empty() || !rows ||
      c.accumulator != DType::f32 || problem.graph[c.rows.node].dtype != DType::f32 ||
      !rows->guards.empty() || c.domain[p.k.back()] % 2 != 0 ||
      !c.domain[p.k.back()].is_constant() ||
      rows->offset.stride({Variable::Kind::axis, p.k.back()}) != 1) {
    return 1;
  }
  const int64_t columns = c.domain[p.n].high();
  if (4 * columns <= lanes && c.domain[p.k.back()] % 4 == 0 && p.depth() >= 16) return 4;
  const int64_t halves = ceil_div(2 * columns, lanes);
  if (halves == 2) return p.depth() >= 32 ? 2 : 1;
  return halves % 2 == 1 && p.depth() >= 4 * halves && halves < 16 ? 2 : 1;
}

void choose_blocks(const Problem& problem, Matmul& p) {
  constexpr int64_t enough_tasks = 32;
  const int64_t batch = p.contraction.size(p.batch);
  int64_t panels =
      std::clamp<int64_t>(problem.target.cpu.l2_bytes / 8 / p.panel_bytes(), 1, p.panels());
  // With few rows, only the columns can give every worker something to do.
  const int64_t row_tasks = p.is_copied() ? batch : batch * p.tiles();
  panels = std::min(panels, ceil_div(p.panels(), ceil_div(enough_tasks, row_tasks)));
  p.panels_per_block = ceil_div(p.panels(), ceil_div(p.panels(), panels));

  p.rows_first = p.columns == Matmul::Columns::packed && p.tiles() >= 8 &&
                 p.panels() * p.panel_bytes() <= problem.target.cpu.l2_bytes / 4;

  const double cycles =
      tile_cycles(problem, p, p.tile.vectors) * static_cast<double>(p.panels_per_block);
  int64_t tiles = static_cast<int64_t>(task_cycles / cycles) + 1;
  // A worker that takes a task may have to copy its panels for that alone.
  if (p.is_copied()) tiles = std::max<int64_t>(tiles, 8);
  p.tiles_per_task = ceil_div(p.tiles(), ceil_div(p.tiles(), tiles));
}

}  // namespace

Index Matmul::length(const std::vector<int>& axes) const {
  return Sweep{{}, axes}.length(contraction.domain);
}

std::vector<int> Matmul::column_batch() const {
  std::vector<int> used = batch;
  std::erase_if(used,
                [&](int i) { return !contraction.columns.access.uses({Variable::Kind::axis, i}); });
  return used;
}

void add_matmul(const Problem& problem, Candidates& candidates) {
  if (!problem.contraction() || Contraction(problem.graph, *problem.contraction()).n.empty())
    return;
  Matmul p = analyse(problem);
  const Contraction& c = p.contraction;
  p.steps_at_once = steps_at_once(problem, p);
  if (p.steps_at_once == 1 && add_matvec(problem, p.panel_dtype, candidates)) return;
  const int64_t span = c.domain[p.n].high() * p.steps_at_once;
  for (const TileShape& tile : tile_shapes(problem.target, c.accumulator, c.size(p.m), span)) {
    if (tile.vectors % p.steps_at_once != 0 && tile.width() < span) continue;
    p.tile = tile;
    choose_blocks(problem, p);
    candidates.push_back(
        {fmt::format("matmul{}_{}x{}", std::array{"", "_pairs", "_fours"}[p.steps_at_once / 2],
                     tile.rows, tile.width() / p.steps_at_once),
         total_cycles(problem, p) * nanoseconds_per_cycle,
         [p](KernelWriter& writer) { write_matmul(writer, p); }});
  }
}

}  // namespace ingot::cpu
