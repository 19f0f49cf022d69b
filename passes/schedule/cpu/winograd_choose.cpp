// Recognises convolutions, and estimates what each form of Winograd's method would cost.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/error.h"
#include "passes/graph/sensitivity.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/winograd.h"
#include "passes/schedule/cpu/winograd_weights.h"

namespace ingot::cpu {
namespace {

using Axes = std::vector<Winograd::Axis>;

/// Rounding errors grow quickly with the number of points, and multiply across axes.
constexpr int most_points_in_a_line = 8;
constexpr int most_points_in_a_square = 6;
constexpr int most_whole_points = 6;
constexpr int fewest_taps = 3;
constexpr int long_filter = 6;

/// The axis, still without its filter, if the rows depend on a result axis and a reduced one only
/// through stride × one + dilation × other, with at most one of those above 1.
std::optional<Winograd::Axis> sliding(const Contraction& c, int position, int tap) {
  for (const Index& coordinate : c.rows.access.coordinates) {
    const int64_t along = step_along(coordinate, position);
    const int64_t across = step_along(coordinate, tap);
    if (along <= 0 || across <= 0) continue;
    const int64_t stride = std::max<int64_t>(along / across, 1);
    const int64_t dilation = std::max<int64_t>(across / along, 1);
    Indices folded = axes(c.domain);
    folded[position] = folded[position] + folded[tap] / stride * dilation;
    folded[tap] = folded[tap] % stride;
    if (c.rows.access.at(folded) == c.rows.access) return {{position, tap, stride, dilation}};
  }
  return {};
}

/// Each axis that could be transformed, with each number of points that suits its filter.
Axes sliding_axes(const Contraction& c) {
  Axes found;
  for (const int tap : c.k) {
    for (const int position : c.m) {
      std::optional<Winograd::Axis> axis = sliding(c, position, tap);
      if (!axis) continue;
      const int64_t length = ceil_div(c.domain[tap].constant(), axis->stride);
      for (int taps = fewest_taps; taps <= length && taps < most_points_in_a_line; ++taps) {
        axis->segments = ceil_div(length, taps);
        // The last segment lacks at most one tap, so that it has a say in the test of a patch.
        const bool may_cut = axis->stride == 1 && length >= long_filter &&
                             c.accumulator == DType::f32 && axis->segments * taps <= length + 1;
        if (axis->segments > 1 && !may_cut) continue;
        for (int points = (taps + 2) / 2 * 2; points <= most_points_in_a_line; points += 2) {
          axis->filter = {taps, points};
          found.push_back(*axis);
        }
      }
    }
  }
  return found;
}

/// The reduced axes that move a window, whether or not they could be transformed.
std::vector<int> tap_axes(const Contraction& c) {
  std::vector<int> taps;
  for (const int tap : c.k) {
    const auto slides = [&](int position) { return sliding(c, position, tap).has_value(); };
    if (std::ranges::any_of(c.m, slides)) taps.push_back(tap);
  }
  return taps;
}

std::vector<Axes> forms_of(const Contraction& c) {
  const Axes all = sliding_axes(c);
  std::vector<Axes> forms;
  for (const Winograd::Axis& a : all) {
    forms.push_back({a});
    for (const Winograd::Axis& b : all) {
      if (a.position < b.position && a.tap != b.tap &&
          std::max(a.filter.points, b.filter.points) <= most_points_in_a_square) {
        forms.push_back({a, b});
      }
    }
  }
  return forms;
}

Sweep sweep_of_inputs(const Problem& problem, const Winograd& p) {
  const Contraction& c = p.contraction;
  const Shape domain = p.domain();
  Dims last;
  for (const Winograd::Axis& a : p.axes) last.push_back(a.filter.points - 1);
  const Access access = c.rows.access.at(p.input_point(axes(domain), last));
  const Index offset = problem.placements[c.rows.node.number].layout.offset(access.coordinates);
  // The offset is given twice, since the last counts as a store.
  return best_sweep(domain, c.k, {offset, offset}, lanes_of(problem.target, p.operands()));
}

/// Whether, for any operands, transforms fit an i16, and sums an i32 with their denominator's twos.
bool stays_exact(const Problem& problem, const Winograd& p) {
  const Contraction& c = p.contraction;
  const auto largest = [&](const Contraction::Operand& operand) {
    const DType dtype = problem.graph[operand.node].dtype;
    return is_signed(dtype) ? int64_t{1} << (bits(dtype) - 1) : (int64_t{1} << bits(dtype)) - 1;
  };
  int64_t input = largest(c.rows);
  int64_t weight = largest(c.columns);
  const int64_t sum = c.size(c.k) * input * weight;
  for (const Winograd::Axis& a : p.axes) {
    if (a.filter.points > most_whole_points) return false;
    input *= a.filter.input_growth();
    weight *= a.filter.weight_growth();
  }
  const bool has_pairs = !p.summed.inner.empty() && p.domain()[p.summed.inner.back()] % 2 == 0;
  return has_pairs && std::max(input, weight) <= INT16_MAX &&
         sum <= INT32_MAX >> std::countr_zero<uint64_t>(p.denominator());
}

void choose_blocks(const CpuTraits& cpu, Winograd& p) {
  constexpr int64_t fewest_patches = 16;  // to share each weight that is fetched
  constexpr int64_t enough_patches = 64;
  const int64_t patches =
      std::clamp(cpu.l2_bytes / 2 / (p.points() * p.steps() * 4), fewest_patches, enough_patches);
  p.tiles_per_block = ceil_div(p.tiles(), ceil_div(p.tiles(), ceil_div(patches, p.tile.rows)));

  p.chunk = p.steps();
  const int64_t longest = cpu.l2_bytes / 8 / (p.late_taps() * p.tile.width() * 4);
  for (int64_t parts = 2; p.chunk > longest && parts <= 4 * p.steps() / longest; ++parts) {
    if (p.steps() % parts == 0) p.chunk = p.steps() / parts;
  }
}

double transform_cycles(const Problem& problem, const Winograd& p) {
  const Contraction& c = p.contraction;
  double point_cycles = 2;  // for its trip through scratch memory
  double results = 1;
  for (const Winograd::Axis& a : p.axes) {
    point_cycles += a.filter.points / 6.0;
    results *= a.filter.results();
  }
  const double store = step_along(problem.offsets({}).back(), c.n[0]) == 1 ? 1 : 1.5 * p.tile.lanes;
  const double test_cycles = p.is_exact() ? 0 : 0.5;
  const auto inputs =
      static_cast<double>(p.summed.vectors(p.domain(), p.tile.lanes * p.depth_a_step()));
  const auto outputs = static_cast<double>(ceil_div(p.columns(), p.tile.lanes));
  return static_cast<double>(element_count(p.patches())) *
         ((inputs * p.points() * (point_cycles + test_cycles + (p.summed.cycles / 2))) +
          (outputs *
           ((p.points() * point_cycles) + (results * (store + operation_cycles(problem))))));
}

/// How many calls at the usual size do the work of one at the bound, which is what costs are for.
double calls_of(const Winograd& p) {
  const Index rows = count_of(extents_of(p.contraction.domain, p.contraction.m));
  return static_cast<double>(rows.high()) / static_cast<double>(usual(rows));
}

int64_t usual_patches(const Winograd& p) {
  return std::llround(std::ceil(static_cast<double>(element_count(p.patches())) / calls_of(p)));
}

double total_cycles(const Problem& problem, const Winograd& p) {
  const int64_t tiles = ceil_div(usual_patches(p), p.tile.rows);
  const int64_t blocks = ceil_div(tiles, p.tiles_per_block);
  // A late weight takes a load for each tap and an operation between them, at all points but two.
  const double late_rows = (p.late_taps() - 1) * (1 - (2.0 / p.late_points()));
  const double step = step_cycles(p.instruction, p.tile.rows + late_rows, p.tile.vectors,
                                  p.is_late ? 3 * p.late_taps() : 4);
  constexpr double start_cycles = 24;
  const int64_t chunks = p.steps() / p.chunk;
  const double multiplying = (start_cycles + (static_cast<double>(p.chunk) * step)) *
                             static_cast<double>(tiles * p.panels() * p.points() * chunks);
  // The weights come from memory once, and then from the last cache for each further block.
  const auto weight_bytes = static_cast<double>(p.weights() * bytes(p.operands()));
  const double streaming =
      weight_bytes * ((1 / memory_bytes_per_cycle) + (static_cast<double>(blocks - 1) / 16));
  // Larger weights also cost space, and time to load, so they must be clearly faster.
  constexpr double cycles_per_added_byte = 0.1;
  const auto plain_bytes = static_cast<double>(p.columns() * p.contraction.size(p.contraction.k) *
                                               (p.is_exact() ? 1 : 4));
  const double added_bytes = weight_bytes - (p.keeps_plain_weights() ? 0 : plain_bytes);
  const double call = std::max(multiplying, streaming) + (0.2 * std::min(multiplying, streaming)) +
                      (cycles_per_added_byte * added_bytes);
  return transform_cycles(problem, p) + (calls_of(p) * call);
}

/// It begins with a patch's results along each axis of the rows.
std::string name_of(const Winograd& p) {
  std::string name = "winograd";
  for (const int i : p.contraction.m) {
    const auto axis = std::ranges::find(p.axes, i, &Winograd::Axis::position);
    name += std::to_string(axis == p.axes.end() ? 1 : axis->filter.results());
  }
  const int64_t segments = p.axes.front().segments * p.axes.back().segments;
  return fmt::format("{}{}{}_{}x{}", name, segments > 1 ? "_cut" : "", p.is_late ? "_late" : "",
                     p.tile.rows, p.tile.width());
}

Candidate best_tile(const Problem& problem, Winograd p) {
  // The inputs lie at fixed distances, so a tall tile needs no more address registers.
  constexpr int most_rows = 14;
  Candidate best{.cost = INFINITY};
  for (const TileShape& tile :
       tile_shapes(problem.target, p.instruction, usual_patches(p), p.columns(), most_rows)) {
    p.tile = tile;
    choose_blocks(problem.target.cpu, p);
    const double cost = total_cycles(problem, p) * nanoseconds_per_cycle;
    if (cost >= best.cost) continue;
    best = {name_of(p), cost, [p](KernelWriter& writer) { write_winograd(writer, p); }};
  }
  return best;
}

}  // namespace

Shape Winograd::domain() const {
  Shape extents = contraction.domain;
  for (const Axis& a : axes) extents[a.tap] = a.parts();
  return extents;
}

// What overhangs the input is read from its edge. It meets only zero weights, or reaches only
// results that overhang.
Indices Winograd::input_point(Indices corner, const Dims& steps) const {
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto& [position, tap, stride, dilation, segments, filter] = axes[i];
    const Index last =
        (contraction.domain[position] - 1) * stride + (contraction.domain[tap] - 1) * dilation;
    const Index place =
        min(corner[position] * stride + axes[i].tap_of(corner[tap], steps[i]) * dilation, last);
    corner[position] = place / stride;
    corner[tap] = place % stride;
  }
  return corner;
}

Indices Winograd::result_point(Indices corner, const Indices& steps) const {
  for (size_t i = 0; i < axes.size(); ++i)
    corner[axes[i].position] = corner[axes[i].position] + steps[i] * axes[i].dilation;
  return corner;
}

Indices Winograd::within_result(const Indices& point) const {
  std::vector<int> positions;
  for (const Axis& a : axes) positions.push_back(a.position);
  return inside(point, contraction.domain, positions);
}

Dims Winograd::sides() const {
  Dims extents;
  for (const Axis& a : axes) extents.push_back(a.filter.points);
  return extents;
}

Dims Winograd::results() const {
  Dims extents;
  for (const Axis& a : axes) extents.push_back(a.filter.results());
  return extents;
}

std::vector<int> Winograd::depth_axes() const {
  std::vector<int> order = summed.outer;
  order.insert(order.end(), summed.inner.begin(), summed.inner.end());
  return order;
}

Shape Winograd::patches() const {
  Shape extents = contraction.domain;
  for (const Axis& a : axes)
    extents[a.position] =
        ceil_div(extents[a.position], a.dilation * a.filter.results()) * a.dilation;
  return extents_of(extents, contraction.m);
}

bool Winograd::keeps_plain_weights() const {
  constexpr int64_t few_weights = 1 << 17;
  return !is_exact() && stored_points() > 1 &&
         columns() * contraction.size(contraction.k) <= few_weights;
}

int64_t Winograd::denominator() const {
  int64_t product = 1;
  for (const Axis& a : axes) product *= a.filter.denominator();
  return product;
}

int Winograd::points() const { return static_cast<int>(element_count(sides())); }

void add_winograd(const Problem& problem, WinogradUse use, Candidates& candidates) {
  if (use == WinogradUse::never || !problem.contraction()) return;
  Winograd p{contraction_of(problem)};
  const Contraction& c = p.contraction;
  const bool is_f32 = c.accumulator == DType::f32;
  p.instruction =
      is_f32 ? elementwise_instruction(problem.target, DType::f32) : choose_instruction(problem, c);
  // Bytes gain only where the direct product would widen them to i16 too.
  const bool suits_types = is_f32 || (p.is_exact() && p.instruction.a == DType::i16);
  if (!suits_types || !is_static(extents_of(c.domain, c.k)) || !c.batch.empty() ||
      c.n.size() != 1 || !c.domain[c.n[0]].is_constant() || element_count(c.domain) == 0 ||
      !is_packable(problem.graph, c.columns)) {
    return;
  }
  const std::vector<Axes> forms = forms_of(c);
  if (forms.empty() || (use == WinogradUse::where_exact && !p.is_exact())) return;
  if (!p.is_exact()) {
    const WeightSurvey survey = survey_weights(problem.graph, c, tap_axes(c));
    const Tensor& weights = problem.graph[c.columns.node].as<node::Constant>()->value;
    if (use == WinogradUse::where_safe && !(survey.is_dense && look_learned(weights))) return;
    p.channel_scales = survey.channel_scales;
  }
  for (const Axes& form : forms) {
    p.axes = form;
    p.summed = sweep_of_inputs(problem, p);
    if (p.is_exact() && !stays_exact(problem, p)) continue;
    for (const bool is_late : {false, true}) {
      p.is_late = is_late;
      candidates.push_back(best_tile(problem, p));
    }
  }
}

}  // namespace ingot::cpu
