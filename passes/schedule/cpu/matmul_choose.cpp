// Tile shapes from the register file, blocks from the caches, and what each would cost.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/error.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/matmul.h"

namespace ingot::cpu {
namespace {

Index offset_of(const Problem& problem, const Contraction::Operand& operand) {
  return problem.placements[operand.node.number].layout.offset(operand.access.coordinates);
}

/// Quantized weights, which `KernelWriter::read` decodes as their panels are copied.
bool is_decoded(const Problem& problem, const Contraction::Operand& operand) {
  return problem.graph[operand.node].is<node::Dequantize>();
}

bool suits_squares(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  const auto columns = problem.locate(c.columns.node, c.columns.access);
  return columns && columns->guards.empty() && !p.k.empty() &&
         (c.accumulator == DType::f32 || p.instruction.is_amx()) &&
         columns->offset.stride({Variable::Kind::axis, p.k.back()}) == 1 &&
         c.domain[p.k.back()].low() >= lanes_of(problem.target, DType::f32);
}

/// Narrow weights stay so, and are widened in registers.
DType packed_dtype(const Problem& problem, const Matmul& p) {
  const DType wanted = p.instruction.b;
  const DType stored = problem.graph[p.contraction.columns.node].dtype;
  const bool has_f16 = problem.target.cpu.converts_f16;
  if (is_float(wanted) && bytes(wanted) == 2) return wanted;
  if (bytes(stored) < bytes(wanted) && (stored != DType::f16 || has_f16)) return stored;
  return is_float(wanted) && p.contraction.precision == Precision::f16 && has_f16 ? DType::f16
                                                                                  : wanted;
}

double tile_cycles(const Problem& problem, const Matmul& p, double rows, int64_t vectors) {
  const bool is_contiguous = step_along(problem.offsets({}).back(), p.n) == 1;
  double start = 12;
  double epilogue = operation_cycles(problem) + (is_contiguous ? 1 : 1.5 * p.tile.lanes);
  LoadCosts loads;
  if (p.uses_im2col()) {  // whose tiles share a panel and the epilogue's constants
    start = 8;
    epilogue = operation_cycles(problem) / 2;
    loads = {.cycles = 0.1, .bytes_per_cycle = INFINITY};
  }
  const int64_t steps = p.depth() / p.step_depth();
  const int64_t strips = ceil_div(vectors, p.steps_at_once);
  const double step =
      step_cycles(p.instruction, rows, vectors, p.instruction.k * bytes(p.panel_dtype), loads);
  return start + (static_cast<double>(steps) * step) +
         (rows * static_cast<double>(strips) * (epilogue + p.steps_at_once - 1));
}

double mean_rows(const Matmul& p) {
  return static_cast<double>(p.contraction.size(p.m)) / static_cast<double>(p.tiles());
}

/// One tile's rows by all panels.
double band_cycles(const Problem& problem, const Matmul& p, double rows) {
  const int64_t columns = p.contraction.domain[p.n].high();
  const int64_t whole = columns / p.width();
  const int64_t left = ceil_div(columns % p.width() * p.steps_at_once, p.tile.lanes);
  const double cycles = static_cast<double>(whole) * tile_cycles(problem, p, rows, p.tile.vectors);
  return left > 0 ? cycles + ((whole > 0 ? 1.05 : 1) * tile_cycles(problem, p, rows, left))
                  : cycles;
}

double total_cycles(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  const int64_t last = p.uses_im2col() ? c.size(p.m) % p.tile.rows : 0;
  double cycles = band_cycles(problem, p, p.uses_im2col() ? p.tile.rows : mean_rows(p)) *
                  static_cast<double>(p.tiles() - (last > 0 ? 1 : 0));
  if (last > 0) cycles += band_cycles(problem, p, static_cast<double>(last));
  if (p.is_copied()) {
    const bool contiguous = step_along(offset_of(problem, c.columns), p.n) == 1;
    double each = contiguous ? 1.0 / p.tile.lanes : 1.5;
    if (p.columns == Matmul::Columns::transposed) each = 4.0 / p.tile.lanes;
    cycles += static_cast<double>(c.domain[p.n].high() * p.depth()) * each;
  }
  if (p.uses_im2col()) {
    // Tiles that straddle the lines of an image divide to find where each row goes, for each panel.
    if (p.m.size() > 1 && c.domain[p.m.back()].high() % p.tile.rows != 0)
      cycles += static_cast<double>(c.size(p.m) * p.panels());
    // Weights that the cache does not hold come from memory, which serves few streams best.
    if (const int64_t size = p.panels() * p.panel_bytes(); size > problem.target.cpu.l2_bytes / 2)
      cycles = std::max(cycles, static_cast<double>(size) * (1 + (0.01 * p.tile.vectors)) /
                                    memory_bytes_per_cycle / 2);
  }
  return cycles * static_cast<double>(c.size(p.batch));
}

/// Few columns leave lanes idle. A vector then takes 2 steps of k, if that fills the last strip or
/// there is only one, or 4 steps, if the columns fill a quarter of it. The number of rows has no
/// say, so that entry points share their weights.
int steps_at_once(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  const int lanes = lanes_of(problem.target, DType::f32);
  const auto rows = problem.locate(c.rows.node, c.rows.access);
  if (p.uses_im2col() || p.columns != Matmul::Columns::packed || lanes < 8 || p.k.empty() ||
      !rows || c.accumulator != DType::f32 || problem.graph[c.rows.node].dtype != DType::f32 ||
      !rows->guards.empty() || c.domain[p.k.back()] % 2 != 0 ||
      !c.domain[p.k.back()].is_constant() ||
      rows->offset.stride({Variable::Kind::axis, p.k.back()}) != 1) {
    return 1;
  }
  const int64_t columns = c.domain[p.n].high();
  if (4 * columns <= lanes && c.domain[p.k.back()] % 4 == 0 && p.depth() >= 16) return 4;
  const int64_t half_vectors = ceil_div(2 * columns, lanes);
  if (half_vectors == 2) return p.depth() >= 32 ? 2 : 1;
  return half_vectors % 2 == 1 && p.depth() >= 4 * half_vectors && half_vectors < 16 ? 2 : 1;
}

/// A block of panels stays in the second-level cache, beside the next one, which is being fetched.
void choose_panels(const CpuTraits& cpu, int64_t enough_tasks, Matmul& p) {
  // Each block repeats the im2col, so with many rows there are as few as the cache allows.
  const int64_t cached = p.uses_im2col()
                             ? ceil_div(cpu.l2_bytes / (p.tiles() > 1 ? 4 : 32), p.panel_bytes())
                             : std::max<int64_t>(cpu.l2_bytes / 8 / p.panel_bytes(), 1);
  // With few rows, only the columns can give every worker something to do.
  const int64_t row_tasks = usual(count_of(extents_of(p.contraction.domain, p.batch)) *
                                  (p.is_copied() ? 1 : ceil_div(p.length(), p.tile.rows)));
  const int64_t blocks = ceil_div(enough_tasks, row_tasks);
  p.panels_per_block = even_part(p.panels(), std::min(cached, ceil_div(p.panels(), blocks)));
}

/// A task is short, so that workers finish together, unless its tiles share some preparation.
void choose_tiles(const Problem& problem, int64_t enough_tasks, Matmul& p) {
  const double cycles = tile_cycles(problem, p, mean_rows(p), p.tile.vectors) *
                        static_cast<double>(p.panels_per_block);
  int64_t tiles = static_cast<int64_t>(task_cycles / cycles) + 1;
  // A worker that takes a task may have to copy its panels for that alone.
  if (p.is_copied()) tiles = std::max<int64_t>(tiles, 8);
  if (p.uses_im2col()) {
    // Each panel reads all of a task's rows again, so they stay in the first-level cache.
    const int64_t cached = problem.target.cpu.l1_bytes / (p.tile.rows * p.row_bytes());
    const int64_t blocks = p.contraction.size(p.batch) * p.blocks();
    tiles = std::clamp<int64_t>(cached, 1, ceil_div(p.tiles(), ceil_div(enough_tasks, blocks)));
  }
  p.tiles_per_task = even_part(p.tiles(), tiles);
}

/// A panel that outgrows the second-level cache would come from further away for every tile.
void choose_chunk(const CpuTraits& cpu, Matmul& p) {
  p.chunk = 0;
  if (p.columns != Matmul::Columns::packed || p.uses_im2col() || p.steps_at_once > 1 ||
      !is_float(p.contraction.accumulator) || p.tiles() < 3 || cpu.microcontroller ||
      p.panel_bytes() <= cpu.l2_bytes / 2 || !is_static(extents_of(p.contraction.domain, p.k)))
    return;
  const int64_t extent = p.contraction.domain[p.k[0]].constant();
  const int64_t most = std::max<int64_t>(extent * (cpu.l2_bytes / 4) / p.panel_bytes(), 1);
  p.chunk = even_part(extent, most);
  if (p.k.size() == 1) p.chunk = round_up(p.chunk, TileOperands().unroll);
  constexpr int64_t most_tiles = 24;
  p.panels_per_block = 1;
  p.tiles_per_task = even_part(p.tiles(), most_tiles);
}

void choose_blocks(const Problem& problem, double cycles, Matmul& p) {
  const CpuTraits& cpu = problem.target.cpu;
  const int64_t enough_tasks =
      p.uses_im2col() ? std::clamp<int64_t>(static_cast<int64_t>(cycles / task_cycles), 1, 16) : 32;
  choose_panels(cpu, enough_tasks, p);
  choose_tiles(problem, enough_tasks, p);
  choose_chunk(cpu, p);
  const int64_t tasks =
      p.contraction.size(p.batch) * p.blocks() * ceil_div(p.tiles(), p.tiles_per_task);
  const int64_t products =
      p.tiles_per_task * p.panels_per_block * p.depth() * p.tile.rows * p.tile.vectors;
  p.task_work = p.uses_im2col() ? static_cast<int64_t>(cycles) / tasks : products / 2;

  const bool is_packed = p.columns == Matmul::Columns::packed;
  p.rows_first = is_packed && p.tiles() >= 8 && p.panels() * p.panel_bytes() <= cpu.l2_bytes / 4;
  // The last trip of a loop around the kernel leaves its weights near.
  const auto repeats = [](const Index& i) { return i.uses(Variable::Kind::counter); };
  p.prefetches = p.uses_im2col()
                     ? p.strips() * p.strip_bytes() > cpu.l2_bytes / 8
                     : is_packed && !p.rows_first && p.panels() > p.panels_per_block &&
                           p.tiles() > 1 &&
                           std::ranges::none_of(problem.destination.layout.origin, repeats);
  // A task's rows are fewer bytes than all the panels, so it is they that stay in the last cache.
  if (p.chunk > 0) p.rows_first = p.prefetches = true;
}

/// With im2col, rows need no address register each, and a tile that divides a line of the image may
/// beat a taller one.
std::vector<TileShape> shapes_of(const Problem& problem, const Matmul& p, int64_t span) {
  const int64_t length = p.contraction.size(p.m);
  if (!p.uses_im2col()) return tile_shapes(problem.target, p.instruction, length, span);
  constexpr int most_rows = 12;
  const int64_t any_length = length > 1 ? INT32_MAX : 1;
  std::vector<TileShape> shapes;
  for (const TileShape& tallest :
       tile_shapes(problem.target, p.instruction, any_length, span, most_rows)) {
    for (int rows = 1; rows <= std::min<int64_t>(tallest.rows, length); ++rows) {
      if (rows % p.instruction.m == 0 || rows == length)
        shapes.push_back({rows, tallest.vectors, tallest.lanes});
    }
  }
  return shapes;
}

std::string name_of(const Matmul& p) {
  const char* kind = std::array{"matmul", "matmul_pairs", "matmul_fours"}[p.steps_at_once / 2];
  return fmt::format("{}_{}x{}", p.uses_im2col() ? "dot" : kind, p.tile.rows,
                     p.tile.width() / p.steps_at_once);
}

}  // namespace

Index Matmul::length() const { return count_of(extents_of(contraction.domain, m)); }

std::vector<int> Matmul::column_batch() const {
  std::vector<int> used = batch;
  std::erase_if(used,
                [&](int i) { return !contraction.columns.access.uses({Variable::Kind::axis, i}); });
  return used;
}

Shape Matmul::depth_in_groups(int size) const {
  Shape extents = uses_im2col() ? Shape{depth()} : extents_of(contraction.domain, k);
  if (!extents.empty()) extents.back() = extents.back() / size;
  return extents;
}

Indices Matmul::with_k(Indices point, const Indices& coordinates) const {
  if (uses_im2col()) {
    set_position(point, contraction.domain, k, coordinates[0]);
  } else {
    for (size_t i = 0; i < coordinates.size(); ++i) point[k[i]] = coordinates[i];
  }
  return point;
}

Index Matmul::first_strip(const Indices& point, const Index& panel) const {
  Index number;
  for (const int i : column_batch()) number = number * contraction.domain[i].high() + point[i];
  return number * strips() + panel * panel_strips();
}

Matmul analyse_matmul(const Problem& problem, const Contraction& c,
                      const MatrixInstruction& instruction) {
  Matmul p{c, instruction};
  p.n = c.n.back();
  p.batch = c.batch;
  p.batch.insert(p.batch.end(), c.n.begin(), c.n.end() - 1);
  p.m = c.m;
  // Finding a row among lines of a run-time length pays only if it has much to multiply.
  constexpr int64_t few_weights = 64 * 64;
  while (!has_fixed_lines(extents_of(c.domain, p.m)) && c.size(c.k) * c.size(c.n) <= few_weights) {
    p.batch.push_back(p.m[0]);
    p.m.erase(p.m.begin());
  }
  p.k = c.k;
  const Index rows = offset_of(problem, c.rows);
  std::ranges::sort(p.k, {}, [&](int i) { return std::pair(-std::abs(step_along(rows, i)), i); });
  // Unrolled taps would share inputs between a tile's rows, and keep them in registers that it
  // lacks.
  constexpr int64_t unrolled = 9;
  if (!p.uses_im2col() && p.m.size() == 1 && p.k.size() > 1 &&
      c.domain[p.k.back()].high() <= unrolled &&
      step_along(rows, p.m[0]) < step_along(rows, p.k.back()) * c.domain[p.k.back()].high()) {
    std::ranges::rotate(p.k, p.k.end() - 1);
  }

  p.panel_dtype = p.instruction.b;
  if (is_packable(problem.graph, c.columns)) {
    p.columns = Matmul::Columns::packed;
    p.panel_dtype = packed_dtype(problem, p);
  } else {
    const bool contiguous = step_along(offset_of(problem, c.columns), p.n) == 1;
    const bool is_plain =
        contiguous && c.columns.access.guards.empty() && !is_decoded(problem, c.columns);
    constexpr int64_t few_rows = 64;
    p.columns =
        is_plain && c.size(p.m) <= few_rows ? Matmul::Columns::in_place : Matmul::Columns::copied;
    if (!contiguous && suits_squares(problem, p)) p.columns = Matmul::Columns::transposed;
  }
  return p;
}

bool add_matmul(const Problem& problem, const Contraction& c, Candidates& candidates) {
  if (add_block_dot(problem, c, candidates)) return true;
  if (add_amx_matmul(problem, c, candidates)) return true;
  Matmul p = analyse_matmul(problem, c, choose_instruction(problem, c));
  const bool owns_weights =
      p.uses_im2col() || is_decoded(problem, c.columns) ||
      (p.columns == Matmul::Columns::packed && c.size(c.n) >= natural_lanes(problem));
  p.steps_at_once = steps_at_once(problem, p);
  if (!p.uses_im2col() && p.steps_at_once == 1 && add_matvec(problem, c, p.panel_dtype, candidates))
    return owns_weights;
  const int64_t span = c.domain[p.n].high() * p.steps_at_once;
  for (const TileShape& tile : shapes_of(problem, p, span)) {
    if (tile.vectors % p.steps_at_once != 0 && tile.width() < span) continue;
    p.tile = tile;
    const double cycles = total_cycles(problem, p);
    choose_blocks(problem, cycles, p);
    candidates.push_back({name_of(p), cycles * nanoseconds_per_cycle,
                          [p](KernelWriter& writer) { write_matmul(writer, p); }});
  }
  return owns_weights && !candidates.empty();
}

}  // namespace ingot::cpu
