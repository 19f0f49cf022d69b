#include "aot/import/ops/window.h"

#include <algorithm>
#include <numeric>

#include "aot/import/ops/functions.h"
#include "aot/import/ops/linear.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"

namespace ingot::ops {
namespace {

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// Reads the windows of an input at a batch element and a channel. The output positions are the
/// axes from `first_position`, and the taps are those from `first_tap`.
Access window_access(const Shape& input, const Window& window, Indices leading, int first_position,
                     int first_tap, Scalar fill) {
  const Shape output = window.output(input);
  Access access{std::move(leading), {}, fill};
  for (int i = 0; i < window.rank(); ++i) {
    const Index at = axis(first_position + i, output[i]) * window.strides[i] +
                     axis(first_tap + i, window.kernel[i]) * window.dilations[i] - window.before[i];
    if (window.before[i].high() > 0) add_guard(access.guards, at);
    if (window.after[i].high() > 0 || window.round_up)
      add_guard(access.guards, input[2 + i] - 1 - at);
    access.coordinates.push_back(at);
  }
  return access;
}

Value reduce_windows(Op op, Value x, const Window& window, node::Reduce::Result result) {
  const Shape input = x.shape();
  const Shape spatial = window.output(input);
  const Shape leading{input[0], input[1]};
  const Scalar fill = op == Op::add ? Scalar{x.dtype(), 0} : identity(op, x.dtype());
  return reduce(x, joined(leading, spatial),
                {op, window_access(input, window, axes(leading), 2, x.rank(), fill),
                 to_shape(window.kernel), result});
}

/// The axes of a convolution that come before the spatial ones: [N, Co], or [N, G, Co / G].
struct Channels {
  Channels(const Index& batch, int64_t groups, const Index& outputs_per_group)
      : shape(groups == 1 ? Shape{batch, outputs_per_group}
                          : Shape{batch, groups, outputs_per_group}),
        rank(static_cast<int>(shape.size())),
        element(axis(0, batch)),
        group(axis(1, groups)),
        output(axis(rank - 1, outputs_per_group)) {}

  Shape shape;
  int rank;
  Index element;
  Index group;
  Index output;  // within its group
};

void check_weights(Value x, Value weights, const Window& window, int64_t groups, bool transposed) {
  window.check(x.shape());
  require_rank(weights, x.rank(), "the weights");
  const Shape shape = weights.shape();
  if (groups <= 0 || (groups > 1 && weights.size(0) % groups != 0) ||
      x.extent(1) != (transposed ? shape[0] : product(shape[1], groups)) ||
      Shape(shape.begin() + 2, shape.end()) != to_shape(window.kernel)) {
    fail("weights {} do not fit input {} with kernel {} and {} group(s)", to_string(shape),
         to_string(x.shape()), to_string(to_shape(window.kernel)), groups);
  }
}

/// The taps of a transposed convolution that reach output positions phase, phase + stride, ...
struct PhaseTaps {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
};

PhaseTaps taps_of_phase(const Window& window, int axis, int64_t phase) {
  const int64_t stride = window.strides[axis];
  const int64_t dilation = window.dilations[axis];
  PhaseTaps taps{.step = stride / std::gcd(stride, dilation)};
  for (; taps.first < std::min(taps.step, window.kernel[axis]); ++taps.first) {
    if ((phase + fixed(window.before[axis]) - (taps.first * dilation)) % stride == 0) {
      taps.count = ceil_div(window.kernel[axis] - taps.first, taps.step);
      break;
    }
  }
  return taps;
}

/// The outputs of a transposed convolution at `phases` modulo the strides: a plain convolution.
Value convolve_phase(Value x, Value weights, const Window& window, const Channels& channels,
                     const Shape& positions, const Indices& phases, Scalar fill) {
  const int rank = channels.rank + window.rank();
  const int64_t depth = weights.size(0) / (channels.rank == 2 ? 1 : channels.shape[1].constant());
  const Index input_channel = channels.group * depth + axis(rank, depth);
  node::Contract how{
      {{channels.element, input_channel}, {}, fill}, {{input_channel, channels.output}}, {depth}};
  for (int i = 0; i < window.rank(); ++i) {
    const int64_t phase = phases[i].constant();
    const PhaseTaps taps = taps_of_phase(window, i, phase);
    const Index tap = taps.first + axis(rank + 1 + i, taps.count) * taps.step;
    const Index at = axis(channels.rank + i, positions[i]) +
                     (phase + window.before[i] - tap * window.dilations[i]) / window.strides[i];
    add_guard(how.left.guards, at);
    add_guard(how.left.guards, x.extent(2 + i) - 1 - at);
    how.left.coordinates.push_back(at);
    how.right.coordinates.push_back(tap);
    how.extents.emplace_back(taps.count);
  }
  return contract(x, weights, joined(channels.shape, positions), std::move(how));
}

/// A transposed convolution without dilation as one plain convolution, whose output channels
/// are those of each phase in turn. Taps that a phase lacks have a weight of zero.
Value convolve_phases_at_once(Value x, Value weights, const Window& window, int64_t groups,
                              const Shape& spatial, std::optional<Scalar> fill) {
  const int rank = window.rank();
  const int64_t phase_count = element_count(window.strides);
  const int64_t depth = weights.size(0) / groups;
  const int64_t outputs = weights.size(1);
  Window plain(window.kernel);
  for (int i = 0; i < rank; ++i) {
    plain.kernel[i] = ceil_div(window.kernel[i], window.strides[i]);
    plain.before[i] = plain.kernel[i] - 1;
    plain.after[i] =
        max(ceil_div(spatial[i] + window.before[i], window.strides[i]) - x.extent(2 + i), 0);
  }
  const Shape packed = joined({groups * outputs * phase_count, depth}, to_shape(plain.kernel));
  const Indices at = axes(packed);
  const Indices phase = unflatten(at[0] / outputs % phase_count, window.strides);
  Indices source{at[0] / (outputs * phase_count) * depth + at[1], at[0] % outputs};
  for (int i = 0; i < rank; ++i) {
    source.push_back((plain.kernel[i] - 1 - at[2 + i]) * window.strides[i] + phase[i]);
  }
  const Value regrouped =
      view(weights, packed, Access::padded(source, weights.shape(), Scalar{weights.dtype(), 0}));
  const Value sums = convolve(x, regrouped, plain, groups, fill);

  const Shape shape = joined({x.extent(0), groups * outputs}, spatial);
  Indices coordinates = axes(shape);
  Indices phases;
  for (int i = 0; i < rank; ++i) {
    const Index uncropped = coordinates[2 + i] + window.before[i];
    phases.push_back(uncropped % window.strides[i]);
    coordinates[2 + i] = uncropped / window.strides[i];
  }
  const Index part = coordinates[1] / outputs * phase_count + flatten(phases, window.strides);
  coordinates[1] = part * outputs + coordinates[1] % outputs;
  return view(sums, shape, coordinates);
}

}  // namespace

Window::Window(Dims kernel_size)
    : kernel(std::move(kernel_size)),
      strides(kernel.size(), 1),
      dilations(kernel.size(), 1),
      before(kernel.size(), 0),
      after(kernel.size(), 0) {}

void Window::check(const Shape& input) const {
  if (kernel.empty() || input.size() != kernel.size() + 2) {
    fail("a window of {} axes does not fit input {}", kernel.size(), to_string(input));
  }
  for (const size_t size : {strides.size(), dilations.size(), before.size(), after.size()}) {
    if (size != kernel.size())
      fail("strides, dilations and padding must each cover {} axes", rank());
  }
  constexpr int64_t largest = int64_t{1} << 30;
  for (int i = 0; i < rank(); ++i) {
    const auto [least, most] = std::minmax({kernel[i], strides[i], dilations[i]});
    if (least <= 0 || most > largest)
      fail("kernel sizes, strides and dilations must be from 1 to 2^30");
    if (std::max(before[i].high(), after[i].high()) > largest ||
        std::min(before[i].low(), after[i].low()) < -largest) {
      fail("padding must be within 2^30");
    }
  }
}

void Window::pad_same(const Shape& input, bool extra_at_end) {
  check(input);
  for (int i = 0; i < rank(); ++i) {
    const Index& extent = input[2 + i];
    const Index total = max(span(i) - 1 - (extent - 1) % strides[i], 0);
    before[i] = extra_at_end ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }
}

Shape Window::output(const Shape& input) const {
  check(input);
  Shape extents;
  for (int i = 0; i < rank(); ++i) {
    const Index room = input[2 + i] + before[i] + after[i] - span(i);
    Index last = room / strides[i];
    // Rounding up never adds a window that starts in the padding after the input.
    if (round_up)
      last =
          max(last, min(ceil_div(room, strides[i]), (input[2 + i] + before[i] - 1) / strides[i]));
    if (last.high() < 0 && input[2 + i] != 0) {
      fail("a window that spans {} does not fit axis {} of input {}", span(i), 2 + i,
           to_string(input));
    }
    extents.push_back(max(last + 1, 0));
  }
  return extents;
}

Value convolve(Value x, Value weights, const Window& window, int64_t groups,
               std::optional<Scalar> fill) {
  check_weights(x, weights, window, groups, false);
  const Shape spatial = window.output(x.shape());
  const Index outputs = weights.extent(0) / groups;
  const int64_t depth = weights.size(1);
  const Channels channels(x.extent(0), groups, outputs);
  const int rank = channels.rank + window.rank();
  const Shape extents = joined({depth}, to_shape(window.kernel));
  const Access left = window_access(x.shape(), window,
                                    {channels.element, channels.group * depth + axis(rank, depth)},
                                    channels.rank, rank + 1, fill.value_or(Scalar{x.dtype(), 0}));
  const Access right{joined({channels.group * outputs + channels.output}, axes(extents, rank))};
  const Value sums = contract(x, weights, joined(channels.shape, spatial), {left, right, extents});
  return reshape(sums, joined({x.extent(0), weights.extent(0)}, spatial));
}

Value convolve_transposed(Value x, Value weights, const Window& window, int64_t groups,
                          const Shape& spatial, std::optional<Scalar> fill) {
  check_weights(x, weights, window, groups, true);
  if (std::ssize(spatial) != window.rank() ||
      std::ranges::any_of(spatial, [](const Index& extent) { return extent.low() < 0; })) {
    fail("a transposed convolution cannot give extents {}", to_string(spatial));
  }
  constexpr int64_t few_phases = 9;
  constexpr int64_t most_phases = 1 << 16;
  const int64_t phase_count = product(to_shape(window.strides)).constant();
  if (phase_count > most_phases) fail("the strides multiply to more than {}", most_phases);
  // Phases with as many taps each lose nothing by sharing a kernel, and few channels then fill its
  // vectors. Long strides, as in a vocoder, would otherwise cost a kernel each.
  bool are_alike = groups == 1 && phase_count > 1;
  for (int i = 0; i < window.rank(); ++i) are_alike &= window.kernel[i] % window.strides[i] == 0;
  if ((are_alike || phase_count > few_phases) && element_count(window.dilations) == 1 &&
      std::ranges::all_of(window.before, [](const Index& amount) { return amount.low() >= 0; })) {
    return convolve_phases_at_once(x, weights, window, groups, spatial, fill);
  }

  const Channels channels(x.extent(0), groups, weights.size(1));
  const Shape leading{x.extent(0), groups * weights.size(1)};
  Shape positions;
  for (int i = 0; i < window.rank(); ++i)
    positions.push_back(ceil_div(spatial[i], window.strides[i]));
  Values parts;
  for (int64_t phase = 0; phase < phase_count; ++phase) {
    const Value part =
        convolve_phase(x, weights, window, channels, positions, unflatten(phase, window.strides),
                       fill.value_or(Scalar{x.dtype(), 0}));
    parts.push_back(reshape(part, joined(leading, positions)));
  }
  if (phase_count == 1) return parts[0];
  const Shape shape = joined(leading, spatial);
  Indices coordinates = axes(shape);
  Indices phases;
  for (int i = 0; i < window.rank(); ++i) {
    phases.push_back(coordinates[2 + i] % window.strides[i]);
    coordinates[2 + i] = coordinates[2 + i] / window.strides[i];
  }
  return view(stack(parts, 0), shape, joined({flatten(phases, window.strides)}, coordinates));
}

Value pool(Op op, Value x, const Window& window) {
  return reduce_windows(op, x, window, node::Reduce::Result::value);
}

Value window_counts(Value x, const Window& window, DType dtype, bool count_padding) {
  Shape counted = x.shape();
  const Shape spatial = window.output(counted);
  counted[0] = counted[1] = 1;
  Access access = window_access(counted, window, {0, 0}, 2, x.rank(), Scalar{dtype, 0});
  if (count_padding) {
    // Only what overhangs the padding is left out.
    access.guards.clear();
    for (int i = 0; window.round_up && i < window.rank(); ++i) {
      add_guard(access.guards, counted[2 + i] + window.after[i] - 1 - access.coordinates[2 + i]);
    }
  }
  Graph& graph = x.graph();
  if (access.guards.empty()) {
    return full(graph, Scalar::of_integer(dtype, element_count(window.kernel)));
  }
  access.coordinates.clear();
  return reduce(full(graph, dtype, 1), joined({1, 1}, spatial),
                {Op::add, access, to_shape(window.kernel)});
}

Value average_pool(Value x, const Window& window, bool count_padding) {
  const Value sums = pool(Op::add, widen(x), window);
  const Value counts = window_counts(x, window, sums.dtype(), count_padding);
  return convert(is_float(x.dtype()) ? sums * (1 / counts) : sums / counts, x.dtype());
}

Values max_pool_coordinates(Value x, const Window& window) {
  Value tap = reduce_windows(Op::max, x, window, node::Reduce::Result::first_position);
  const Shape shape = tap.shape();
  const auto number = [&](const Index& index) { return iota(x.graph(), DType::i64, shape, index); };
  Values coordinates(window.rank());
  for (int i = window.rank() - 1; i >= 0; --i) {
    const Value start = number(axis(2 + i, shape[2 + i]) * window.strides[i] - window.before[i]);
    // Padding wins a tie where a whole window holds the least value.
    coordinates[i] = clip(start + tap % number(window.kernel[i]) * number(window.dilations[i]), 0,
                          number(x.extent(2 + i) - 1));
    tap = tap / number(window.kernel[i]);
  }
  return coordinates;
}

Value local_response_normalize(Value x, int64_t before, int64_t after, double bias, double alpha,
                               double beta) {
  if (before < 0 || after < 0) fail("the number of neighbouring channels must be positive");
  const Value wide = widen(x);
  const Shape shape = x.shape();
  const int64_t size = before + after + 1;
  Access access{axes(shape), {}, Scalar{wide.dtype(), 0}};
  Index& channel = access.coordinates[x.axis(1)];
  channel = channel + axis(x.rank(), size) - before;
  add_guard(access.guards, channel);
  add_guard(access.guards, shape[1] - 1 - channel);
  const Value squares = reduce(wide * wide, shape, {Op::add, access, {size}});
  return convert(wide * power(squares * alpha + bias, -beta), x.dtype());
}

}  // namespace ingot::ops
