// A product whose number of rows is chosen at run time, and is often 1, gets a second version for
// that case. One row wants a wider tile, and quantized weights decoded in registers.
#include <algorithm>
#include <utility>

#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"

namespace ingot::cpu {
namespace {

/// A batch is often 1, and so is the length of a decoder's input, whose weights are often
/// quantized. Other lengths rarely are, and lose too little then to be worth the code.
bool wants_version(const Problem& problem, const Contraction& c, const Index& rows) {
  constexpr int64_t largest_batch = 64;
  if (rows.low() > 1 || rows.high() <= 1 || problem.target.cpu.microcontroller) return false;
  return problem.graph[c.columns.node].is<node::Dequantize>() ||
         (rows.high() <= largest_batch && c.m.size() == 1 && c.k.size() == 1 &&
          is_packable(problem.graph, c.columns));
}

Contraction first_row_of(Contraction c) {
  Indices point = axes(c.domain);
  for (const int i : std::exchange(c.m, {})) {
    c.domain[i] = 1;
    point[i] = 0;
  }
  c.rows.access = c.rows.access.at(point);
  return c;
}

void write_either(KernelWriter& writer, const Index& rows, const Candidate& single,
                  const Candidate& general) {
  Builder& b = writer.b;
  set_tiles(writer, general.cost / nanoseconds_per_cycle);
  int64_t scratch_bytes = 0;
  const auto write = [&](const Candidate& version) {
    version.write(writer);
    scratch_bytes = std::max(scratch_bytes, std::exchange(b.kernel().scratch_bytes, 0));
    return Values{};
  };
  b.branch(
      b.holds(Indices{rows - 1, 1 - rows}), [&] { return write(single); },
      [&] { return write(general); });
  b.kernel().scratch_bytes = scratch_bytes;
}

}  // namespace

bool add_product(const Problem& problem, Candidates& candidates) {
  if (!problem.contraction()) return false;
  const Contraction c = contraction_of(problem);
  if (c.n.empty()) return false;
  const Index rows = count_of(extents_of(c.domain, c.m));
  Candidates singles;
  if (wants_version(problem, c, rows)) add_matmul(problem, first_row_of(c), singles);
  if (singles.empty()) return add_matmul(problem, c, candidates);

  const Candidate single = std::ranges::min(singles, {}, &Candidate::cost);
  Candidates generals;
  const bool owns_weights = add_matmul(problem, c, generals);
  for (const Candidate& general : generals) {
    candidates.push_back({general.name + "_or_" + single.name, general.cost,
                          [=](KernelWriter& w) { write_either(w, rows, single, general); }});
  }
  return owns_weights;
}

}  // namespace ingot::cpu
