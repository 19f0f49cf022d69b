#include "passes/legalize/stage_operands.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "passes/graph/contraction.h"
#include "passes/graph/domain.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

constexpr int vector_bytes = 16;

/// Those of an operand on tensor cores; 0 if the product is not for them.
int element_bytes(const Graph& graph, const Contraction& c) {
  if (c.precision == Precision::f16 || c.precision == Precision::bf16) return 2;
  return c.accumulator == DType::i32 && bits(graph[c.rows.node].dtype) == 8 ? 1 : 0;
}

bool repays_a_launch(const Contraction& c) {
  constexpr int64_t many_rows = 1024;
  constexpr double much_work = 0x1p27;
  return c.size(c.m) >= many_rows &&
         static_cast<double>(c.size(c.m)) * static_cast<double>(c.size(c.k) * c.size(c.n)) >=
             much_work;
}

/// The taps of a convolution's last axis and its few channels, as one run of neighbouring elements.
struct Line {
  int channels, taps;            // axes of the domain
  int channel_axis, pixel_axis;  // of the input
  int64_t pixel_size;            // the channels, padded
  int64_t lanes;                 // of the vectors that every line starts with and consists of
  int64_t stride;                // in pixels: every line starts at a multiple

  static std::optional<Line> of(const Graph& graph, const Contraction& c) {
    const Indices& at = c.rows.access.coordinates;
    const Shape& shape = graph[c.rows.node].shape;
    if (c.k.size() < 2 || c.m.empty() || !is_static(shape) || !is_static(c.domain)) return {};
    Line line{
        .channels = c.k[0], .taps = c.k.back(), .pixel_axis = static_cast<int>(at.size()) - 1};
    const Index channel = axis(line.channels, c.domain[line.channels]);
    line.channel_axis = static_cast<int>(std::ranges::find(at, channel) - at.begin());
    const auto count_uses = [&](int a) {
      return std::ranges::count_if(at, [&](const Index& x) { return step_along(x, a) != 0; });
    };
    const auto is_affine = [](const Index& x) {
      return std::ranges::all_of(x.terms(), [](const Term& term) {
        return term.atom->kind == Atom::Kind::variable &&
               term.atom->variable.kind == Variable::Kind::axis;
      });
    };
    if (line.channel_axis >= line.pixel_axis ||
        shape[line.channel_axis] != c.domain[line.channels] ||
        !std::ranges::all_of(at, is_affine) || step_along(at.back(), line.taps) != 1 ||
        step_along(at.back(), c.m.back()) == 0 || count_uses(line.channels) != 1 ||
        count_uses(line.taps) != 1 ||
        c.rows.access.guards != Access::padded(at, shape, c.rows.access.fill).guards)
      return {};

    // The padding would fill the spare channel too, where it might not be finite.
    if (is_float(c.accumulator) && c.rows.access.has_fill()) return {};

    const int size = element_bytes(graph, c);
    const int64_t given = channel.high() + 1;
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(given));
    line.pixel_size = 3 * padded <= 4 * given ? padded : given;
    const Index start = at.back() - axis(line.taps, c.domain[line.taps]) - at.back().low();
    line.stride = start.divisor();
    line.lanes = std::gcd(line.stride * line.pixel_size, vector_bytes / size);
    if (given * size >= vector_bytes || line.lanes * size < 4) return {};
    return line;
  }
};

/// The copy holds the padding too, so that no load needs a guard. Neighbouring lines overlap in it,
/// unless floats leave part of a last vector over: a zero weight would not cancel a NaN there.
void multiply_lines(Graph& graph, Node& product, const Contraction& c, const Line& line) {
  const Node input = graph[c.rows.node];
  const Indices& at = c.rows.access.coordinates;
  auto& how = std::get<node::Contract>(product.kind);
  const int64_t used = c.domain[line.taps].constant() * line.pixel_size;
  const int64_t length = round_up(used, line.lanes);
  const bool lie_apart = is_float(c.accumulator) && used < length;
  how.extents[line.channels - product.rank()] = 1;
  how.extents[line.taps - product.rank()] = length;
  Indices point = axes(domain_of(product));
  const Index along = point[line.taps];

  point[line.taps] = 0;
  Indices place = c.rows.access.at(point).coordinates;
  for (size_t i = 0; i < at.size(); ++i) place[i] = place[i] - at[i].low();
  place.back() =
      (lie_apart ? place.back() / line.stride * length : place.back() * line.pixel_size) + along;
  Shape shape;
  for (const Index& coordinate : place) shape.emplace_back(coordinate.high() + 1);
  Indices from = axes(shape);
  const Index first_pixel = lie_apart ? from.back() / length * line.stride : 0;
  const Index element = lie_apart ? from.back() % length : from.back();
  from[line.channel_axis] = element % line.pixel_size;
  from.back() = first_pixel + element / line.pixel_size;
  for (size_t i = 0; i < at.size(); ++i) from[i] = from[i] + at[i].low();
  const Scalar fill = c.rows.access.guards.empty() ? Scalar{input.dtype, 0} : c.rows.access.fill;
  Access copy = Access::padded(from, input.shape, fill);
  if (lie_apart) add_guard(copy.guards, used - 1 - element);
  product.operands[0] = graph.view(c.rows.node, shape, copy);
  how.left = {place};

  point[line.channels] = along % line.pixel_size;
  point[line.taps] = along / line.pixel_size;
  how.right = c.columns.access.at(point);
  how.right.fill = {graph[c.columns.node].dtype, 0};
  for (const int a : {line.channels, line.taps})
    add_guard(how.right.guards, c.domain[a] - 1 - point[a]);
}

}  // namespace

Graph stage_operands(const Graph& graph, const GpuTraits& gpu) {
  if (gpu.mma == GpuTraits::Support::none) return graph;
  const std::vector<NodeIds> users = users_of(graph);
  std::map<NodeId, NodeId> copies;  // of inputs
  return rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    if (!node.is<node::Contract>()) return result.add(std::move(node));
    const Contraction c(result, node);
    if (c.rows.node != node.operands[0] || !is_packable(result, c.columns) || !c.batch.empty() ||
        element_bytes(result, c) == 0)
      return result.add(std::move(node));
    const Node& rows = result[c.rows.node];
    const bool is_free = rows.is<node::Map>() && users[graph[id].operands[0].number].size() == 1;
    const bool is_given_wide = rows.is<node::Input>() && rows.dtype == DType::f32;
    const std::optional<Line> line = Line::of(result, c);
    if (line && (is_free || repays_a_launch(c))) {
      multiply_lines(result, node, c, *line);
    } else if (is_given_wide && repays_a_launch(c)) {
      NodeId& copy = copies[c.rows.node];
      if (!copy) copy = result.keep(c.rows.node);
      node.operands[0] = copy;
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
