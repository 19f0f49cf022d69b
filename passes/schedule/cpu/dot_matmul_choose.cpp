// Tiles from the register file, chunks and blocks from the caches, and what each would cost.
#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/cpu/dot_matmul.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"

namespace ingot::cpu {
namespace {

constexpr int most_rows = 12;
constexpr int most_vectors = 8;

DotMatmul analyse(const Problem& problem, const Contraction& c, const DotForm& form) {
  DotMatmul p{c, form, c.batch, c.m, c.n.back(), c.k, form.data == DType::i8 ? form.lanes : 1};
  p.batch.insert(p.batch.end(), c.n.begin(), c.n.end() - 1);
  while (p.m.size() > 1 && !is_static(extents_of(c.domain, {p.m.begin() + 1, p.m.end()}))) {
    p.batch.push_back(p.m[0]);
    p.m.erase(p.m.begin());
  }
  const Index rows =
      problem.placements[c.rows.node.number].layout.offset(c.rows.access.coordinates);
  std::ranges::sort(p.k, {}, [&](int i) { return std::pair(-std::abs(step_along(rows, i)), i); });
  return p;
}

int64_t panel_bytes(const DotMatmul& p) {
  return p.contraction.size(p.k) * p.vectors * p.form.lanes * (is_float(p.form.weights) ? 2 : 1);
}

bool fits_registers(const Problem& problem, const DotMatmul& p) {
  // A single row takes its weights straight from memory.
  const int weights = p.rows > 1 ? p.vectors : 1;
  const int data = p.steps_a_load > 1 ? p.rows : p.form.operations();
  return (p.rows * p.vectors) + weights + data <= problem.target.cpu.vector_registers;
}

/// A step is bound by its products, their latency, or its loads.
double tile_cycles(const Problem& problem, const DotMatmul& p, int64_t rows, int64_t vectors) {
  if (rows == 0 || vectors == 0) return 0;
  const auto sums = static_cast<double>(rows * vectors);
  const double loads = static_cast<double>(vectors) + (static_cast<double>(rows) / p.steps_a_load);
  const double widening = (p.form.operations() - 1) * static_cast<double>(vectors) / 2;
  const double step = std::max({(sums + widening) * cycles_per_operation, operation_latency,
                                loads * cycles_per_operation}) +
                      (0.1 * loads);
  constexpr double start_cycles = 8;
  return start_cycles + (static_cast<double>(p.steps()) * step) +
         (sums * operation_cycles(problem) / 2);
}

double total_cycles(const Problem& problem, const DotMatmul& p) {
  const int64_t length = p.contraction.size(p.m);
  const auto row_cycles = [&](int64_t rows) {
    const int64_t whole = p.strips() / p.vectors;
    return (static_cast<double>(whole) * tile_cycles(problem, p, rows, p.vectors)) +
           (1.05 * tile_cycles(problem, p, rows, p.strips() % p.vectors));
  };
  const int64_t whole = length / p.rows;
  double cycles = (static_cast<double>(whole) * row_cycles(p.rows)) + row_cycles(length % p.rows);
  // Tiles that straddle the lines of an image divide to find where each row goes.
  if (p.m.size() > 1 && p.contraction.domain[p.m.back()].high() % p.rows != 0)
    cycles += static_cast<double>(length * p.panels());
  // Weights that the cache does not hold come from memory, which serves few streams best.
  if (const int64_t size = p.panels() * panel_bytes(p); size > problem.target.cpu.l2_bytes / 2)
    cycles = std::max(
        cycles, static_cast<double>(size) * (1 + (0.01 * p.vectors)) / memory_bytes_per_cycle / 2);
  return cycles * static_cast<double>(p.contraction.size(p.batch));
}

/// Gives the number of tasks.
int64_t choose_blocks(const Problem& problem, DotMatmul& p, double cycles) {
  const CpuTraits& cpu = problem.target.cpu;
  constexpr int64_t enough_tasks = 16;
  const int64_t batch = p.contraction.size(p.batch);
  const int64_t wanted = ceil_div(
      std::clamp<int64_t>(static_cast<int64_t>(cycles / task_cycles), 1, enough_tasks), batch);

  const int64_t cached = std::max<int64_t>(cpu.l2_bytes / 16 / (p.rows * p.row_bytes()), 1);
  // Each block gathers the rows again, so there are as few as the cache and the workers allow.
  int64_t blocks = ceil_div(p.panels() * panel_bytes(p), cpu.l2_bytes / (p.tiles() > 1 ? 4 : 32));
  p.tiles_per_chunk =
      ceil_div(p.tiles(), std::max(ceil_div(p.tiles(), cached), ceil_div(wanted, blocks)));
  const int64_t chunks = ceil_div(p.tiles(), p.tiles_per_chunk);
  if (p.tiles_per_chunk == 1) blocks = std::max(blocks, wanted / chunks);
  p.panels_per_block = ceil_div(p.panels(), blocks);
  return batch * chunks * ceil_div(p.panels(), p.panels_per_block);
}

}  // namespace

void add_dot_matmul(const Problem& problem, Candidates& candidates) {
  if (!problem.contraction()) return;
  const Contraction c(problem.graph, *problem.contraction());
  const std::optional<DotForm> form = DotForm::of(problem, c);
  if (!form || c.n.empty() || !c.domain[c.n.back()].is_constant()) return;
  DotMatmul p = analyse(problem, c, *form);
  for (p.vectors = 1; p.vectors <= std::min<int64_t>(most_vectors, p.strips()); ++p.vectors) {
    for (p.rows = 1; p.rows <= std::min<int64_t>(most_rows, c.size(p.m)); ++p.rows) {
      if (!fits_registers(problem, p)) break;
      const double cycles = total_cycles(problem, p);
      const double task_cycles = cycles / static_cast<double>(choose_blocks(problem, p, cycles));
      candidates.push_back({fmt::format("dot_{}x{}", p.rows, p.vectors * form->lanes),
                            cycles * nanoseconds_per_cycle, [=](KernelWriter& writer) {
                              write_dot_matmul(writer, p, task_cycles);
                            }});
    }
  }
}

}  // namespace ingot::cpu
