// Four channels at a time, and all of a pixel's channels before the next pixel. Helium widens bytes
// as it loads them. The DSP extension loads a word, splits it with SXTB16, and multiplies its
// i16 pairs with those of weights that were split at build time.
#include <algorithm>

#include "ir/error.h"
#include "passes/graph/contraction.h"
#include "passes/schedule/micro/epilogue.h"
#include "passes/schedule/micro/generators.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::micro {
namespace {

constexpr int block = 4;  // channels

class DepthwiseWriter {
 public:
  /// `neighbours` along a line share their weights, their constants and some of their inputs.
  DepthwiseWriter(KernelWriter& writer, const Contraction& contraction, int neighbours)
      : w_(writer),
        b_(writer.b),
        c_(contraction),
        channel_(contraction.batch[0]),
        lanes_(word_lanes(writer.problem.target)),
        neighbours_(neighbours),
        weight_dtype_(lanes_ > 1 ? DType::i8 : DType::i16),
        epilogue_(writer, {channel_}),
        weights_(pack_weights()) {}

  void write() {
    if (c_.m.empty()) {
      return cpu::for_each_point(
          w_, {}, 1, [&](const Indices&) { write_pixels({Indices(c_.domain.size())}); });
    }
    const std::vector<int> lines(c_.m.begin(), c_.m.end() - 1);
    const Index& width = c_.domain[c_.m.back()];
    cpu::for_each_point(w_, extents_of(c_.domain, lines), 1, [&](const Indices& line) {
      Indices point(c_.domain.size());
      for (size_t i = 0; i < lines.size(); ++i) point[lines[i]] = line[i];
      const auto write_from = [&](const Index& first, int64_t count) {
        std::vector<Indices> pixels(count, point);
        for (int64_t i = 0; i < count; ++i) pixels[i][c_.m.back()] = first + i;
        if (count > 0) write_pixels(pixels);
      };
      b_.loop(0, width / neighbours_,
              [&](const Index& i) { write_from(i * neighbours_, neighbours_); });
      write_from(width / neighbours_ * neighbours_, (width % neighbours_).constant());
    });
  }

 private:
  /// As [block, tap, channel], where for the DSP extension the even channels come first.
  Value pack_weights() {
    const Dims shape{c_.size({channel_}) / block, c_.size(c_.k), 2, 2};
    const Indices i = axes(to_shape(shape));
    Indices point(c_.domain.size());
    point[channel_] = i[0] * block + (lanes_ > 1 ? i[2] * 2 + i[3] : i[2] + i[3] * 2);
    set_position(point, c_.domain, c_.k, i[1]);
    return w_.constant(pack(w_.problem.graph, c_.columns, shape, point, {}, weight_dtype_));
  }

  /// A block's registers, given the words that hold its even and its odd channels.
  Values halves_of(Value even, Value odd) {
    const auto low = [&](Value word) {
      return b_.convert(b_.convert(word, DType::i16), DType::i32);
    };
    const auto high = [&](Value word) {
      return b_.compute(Op::shift_right, {word, b_.like(word, 16)});
    };
    return {low(even), low(odd), high(even), high(odd)};
  }

  Values load_weights(const Index& number, const Index& tap) {
    const Value place =
        b_.advance(weights_, (number * c_.size(c_.k) + tap) * block * bytes(weight_dtype_));
    if (lanes_ > 1) return {b_.convert(b_.load({DType::i8, block}, place), DType::i32)};
    const Value even = b_.load({DType::i32}, place);
    return halves_of(even, b_.load({DType::i32}, b_.advance(place, 4)));
  }

  Values load_input(Indices point) {
    point[channel_] = point[channel_] + Builder::lane(block);
    const Value elements = w_.read(c_.rows.node, c_.rows.access.at(point), block);
    if (lanes_ > 1) return {b_.convert(elements, DType::i32)};
    const Value word = b_.bitcast(elements, DType::i32);
    const Value even = b_.emit(instruction::WidenBytes{false}, {word}, {{DType::i32}})[0];
    return halves_of(even, b_.emit(instruction::WidenBytes{true}, {word}, {{DType::i32}})[0]);
  }

  void write_pixels(std::vector<Indices> pixels) {
    constexpr int64_t most_taps = 12;  // that are unrolled
    const Shape window = extents_of(c_.domain, c_.k);
    const size_t registers = block / lanes_;
    b_.loop(0, c_.domain[channel_] / block, [&](const Index& number) {
      for (Indices& pixel : pixels) pixel[channel_] = number * block;
      const auto add_tap = [&](const Indices& tap, Values sums) {
        const Values weights = load_weights(number, flatten(tap, bounds(window)));
        for (size_t i = 0; i < pixels.size(); ++i) {
          Indices point = pixels[i];
          for (size_t k = 0; k < tap.size(); ++k) point[c_.k[k]] = tap[k];
          const Values inputs = load_input(point);
          for (size_t r = 0; r < registers; ++r) {
            Value& sum = sums[(i * registers) + r];
            sum = b_.compute(Op::add, {sum, b_.compute(Op::multiply, {inputs[r], weights[r]})});
          }
        }
        return sums;
      };
      const Values zeros(pixels.size() * registers, b_.literal({DType::i32, 0}, lanes_));
      const Values sums = loop_nest(b_, window, zeros, most_taps, add_tap);
      for (size_t r = 0; r < registers; ++r) {
        for (Indices& pixel : pixels) pixel[channel_] = number * block + static_cast<int64_t>(r);
        epilogue_.select_channels(pixels[0]);
        for (size_t i = 0; i < pixels.size(); ++i)
          epilogue_.store(sums[(i * registers) + r], pixels[i]);
      }
    });
  }

  KernelWriter& w_;
  Builder& b_;
  const Contraction& c_;
  int channel_;
  int lanes_;
  int neighbours_;
  DType weight_dtype_;
  Epilogue epilogue_;
  Value weights_;
};

bool suits(const Problem& problem, const Contraction& c) {
  const auto is_byte = [&](const Contraction::Operand& operand) {
    return problem.graph[operand.node].dtype == DType::i8;
  };
  return c.accumulator == DType::i32 && c.n.empty() && c.batch.size() == 1 &&
         is_static(extents_of(c.domain, c.k)) && c.domain[c.batch[0]].is_constant() &&
         c.size(c.batch) % block == 0 && element_count(c.domain) > 0 &&
         is_packable(problem.graph, c.columns) && is_byte(c.rows) && is_byte(c.columns);
}

}  // namespace

void add_depthwise(const Problem& problem, Candidates& candidates) {
  const Contraction c(problem.graph, *problem.contraction());
  if (!suits(problem, c)) return;
  // Only Helium has the registers for neighbours.
  const Index width = c.m.empty() ? 1 : c.domain[c.m.back()];
  const bool shares = word_lanes(problem.target) > 1 && width.is_constant();
  for (int neighbours = 1; neighbours <= (shares ? std::min<int64_t>(width.high(), 3) : 1);
       ++neighbours) {
    // What neighbours share is paid once a pass, and a last, shorter pass doubles the code.
    const auto passes = static_cast<double>(ceil_div(width.high(), neighbours));
    candidates.push_back({fmt::format("depthwise_{}x{}", neighbours, block),
                          passes * (width.high() % neighbours == 0 ? 1 : 1.25),
                          [c, neighbours](KernelWriter& writer) {
                            DepthwiseWriter(writer, c, neighbours).write();
                          }});
  }
}

}  // namespace ingot::micro
