// A few neighbours along a line at a time, and all their channels before the next ones.
//
// Channels go in blocks of four: Helium widens bytes as it loads them, and the DSP extension splits
// a word with SXTB16. Or, for the DSP extension, they go singly, with two taps in each SMLAD. The
// pairs of inputs cost more to make, and repay that once neighbours share them.
#include <algorithm>

#include "ir/error.h"
#include "passes/graph/contraction.h"
#include "passes/schedule/micro/epilogue.h"
#include "passes/schedule/micro/generators.h"
#include "passes/schedule/micro/paired_weights.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::micro {
namespace {

constexpr int block = 4;           // channels
constexpr int64_t most_taps = 12;  // that are unrolled

Value low_half(Builder& b, Value word) {
  return b.convert(b.convert(word, DType::i16), DType::i32);
}

/// Points of the domain that differ only along its last row axis.
using Pixels = std::vector<Indices>;

void for_neighbours(KernelWriter& writer, const Contraction& c, int neighbours,
                    const std::function<void(Pixels)>& body) {
  if (c.m.empty())
    return cpu::for_each_point(writer, {}, 1,
                               [&](const Indices&) { body({Indices(c.domain.size())}); });
  const std::vector<int> lines(c.m.begin(), c.m.end() - 1);
  const Index& width = c.domain[c.m.back()];
  cpu::for_each_point(writer, extents_of(c.domain, lines), 1, [&](const Indices& line) {
    Indices point(c.domain.size());
    for (size_t i = 0; i < lines.size(); ++i) point[lines[i]] = line[i];
    const auto write_from = [&](const Index& first, int64_t count) {
      Pixels pixels(count, point);
      for (int64_t i = 0; i < count; ++i) pixels[i][c.m.back()] = first + i;
      if (count > 0) body(pixels);
    };
    writer.b.loop(0, width / neighbours,
                  [&](const Index& i) { write_from(i * neighbours, neighbours); });
    write_from(width / neighbours * neighbours, (width % neighbours).constant());
  });
}

class BlockWriter {
 public:
  BlockWriter(KernelWriter& writer, const Contraction& contraction)
      : w_(writer),
        b_(writer.b),
        c_(contraction),
        channel_(contraction.batch[0]),
        lanes_(word_lanes(writer.problem.target)),
        weight_dtype_(lanes_ > 1 ? DType::i8 : DType::i16),
        epilogue_(writer, {channel_}),
        weights_(pack_weights()) {}

  void write(int neighbours) {
    for_neighbours(w_, c_, neighbours, [&](Pixels pixels) { write_pixels(std::move(pixels)); });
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
    const auto high = [&](Value word) {
      return b_.compute(Op::shift_right, {word, b_.like(word, 16)});
    };
    return {low_half(b_, even), low_half(b_, odd), high(even), high(odd)};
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
    const Value even = widen_bytes(b_, word, false);
    return halves_of(even, widen_bytes(b_, word, true));
  }

  void write_pixels(Pixels pixels) {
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
  DType weight_dtype_;
  Epilogue epilogue_;
  Value weights_;
};

/// The window is taken as rows of `width_` taps. A pair is two taps, one above the other, so that
/// neighbours find the same pairs of inputs. A last, odd row is paired along itself.
class PairWriter {
 public:
  PairWriter(KernelWriter& writer, const Contraction& contraction)
      : w_(writer),
        b_(writer.b),
        c_(contraction),
        channel_(contraction.batch[0]),
        taps_(c_.size(c_.k)),
        width_(c_.size({c_.k.back()}) <= most_taps ? c_.size({c_.k.back()}) : 1),
        epilogue_(writer, {channel_}),
        weights_(pack_weights()) {}

  void write(int neighbours) {
    for_neighbours(w_, c_, neighbours, [&](Pixels pixels) {
      b_.loop(0, c_.domain[channel_], [&](const Index& channel) {
        for (Indices& pixel : pixels) pixel[channel_] = channel;
        const Values sums = multiply(pixels);
        epilogue_.select_channels(pixels[0]);
        for (size_t i = 0; i < pixels.size(); ++i) epilogue_.store(sums[i], pixels[i]);
      });
    });
  }

 private:
  int64_t row_pairs() const { return taps_ / width_ / 2; }
  int64_t words() const { return ceil_div(taps_, 2); }

  /// As [channel, pair], in i16.
  Value pack_weights() {
    const Dims shape{c_.size({channel_}), taps_};
    const Indices i = axes(to_shape(shape));
    Indices point(c_.domain.size());
    point[channel_] = i[0];
    set_position(point, c_.domain, c_.k, i[1]);
    PackedConstant packed = pack(w_.problem.graph, c_.columns, shape, point, {}, DType::i16);
    const auto in_pairs = [taps = taps_, width = width_,
                           paired = row_pairs() * 2 * width_](const Tensor& plain) {
      const Dims given = plain.to_integers();
      Dims pairs;
      for (size_t first = 0; first < given.size(); first += taps) {
        for (int64_t j = 0; j < taps; ++j) {
          const int64_t row = (j / (2 * width) * 2) + (j % 2);
          pairs.push_back(given[first + (j < paired ? (row * width) + (j / 2 % width) : j)]);
        }
        if (taps % 2 == 1) pairs.push_back(0);
      }
      return Tensor::of_integers(DType::i16, {std::ssize(pairs)}, pairs);
    };
    packed.transform = {shape[0] * words() * 2, in_pairs};
    return w_.constant(std::move(packed));
  }

  Values multiply(const Pixels& pixels) {
    const auto add_rows = [&](const Indices& pair, const Values& sums) {
      std::vector<Indices> taps;
      const Index first = pair[0] * 2 * width_;
      for (int64_t i = 0; i < width_; ++i) taps.push_back({first + i, first + width_ + i});
      return add_pairs(pixels, pair[0] * width_, taps, sums);
    };
    Values sums(pixels.size(), b_.literal({DType::i32, 0}));
    if (row_pairs() > 0) sums = loop_nest(b_, {row_pairs()}, sums, most_taps / width_, add_rows);
    std::vector<Indices> taps;
    for (int64_t tap = row_pairs() * 2 * width_; tap < taps_; tap += 2)
      taps.push_back(tap + 1 < taps_ ? Indices{tap, tap + 1} : Indices{tap});
    return add_pairs(pixels, row_pairs() * width_, taps, sums);
  }

  /// Each pair of inputs goes into all its sums at once, so that it holds no register for long.
  Values add_pairs(const Pixels& pixels, const Index& first_word, const std::vector<Indices>& pairs,
                   Values sums) {
    struct Term {
      size_t pixel;
      Value weights;
      std::vector<Access> inputs;
    };
    std::vector<Term> terms;
    const Value place = b_.advance(weights_, (pixels[0][channel_] * words() + first_word) * 4);
    Values weights;
    b_.emit(instruction::Barrier{});
    for (int64_t i = 0; i < std::ssize(pairs); ++i)
      weights.push_back(b_.load({DType::i32}, b_.advance(place, i * 4)));
    for (size_t pixel = 0; pixel < pixels.size(); ++pixel) {
      for (size_t i = 0; i < pairs.size(); ++i) {
        terms.push_back({pixel, weights[i]});
        for (const Index& tap : pairs[i]) {
          Indices point = pixels[pixel];
          set_position(point, c_.domain, c_.k, tap);
          terms.back().inputs.push_back(c_.rows.access.at(point));
        }
      }
    }
    while (!terms.empty()) {
      const std::vector<Access> inputs = terms[0].inputs;
      b_.emit(instruction::Barrier{});
      Values elements;
      for (const Access& input : inputs)
        elements.push_back(w_.convert(w_.read(c_.rows.node, input), DType::i32));
      for (const Term& term : terms) {
        if (term.inputs == inputs)
          sums[term.pixel] = add_product(sums[term.pixel], elements, term.weights);
      }
      std::erase_if(terms, [&](const Term& term) { return term.inputs == inputs; });
    }
    return sums;
  }

  Value add_product(Value sum, const Values& elements, Value weights) {
    if (elements.size() == 1)
      return b_.compute(Op::add,
                        {sum, b_.compute(Op::multiply, {elements[0], low_half(b_, weights)})});
    const instruction::Dot dot{w_.problem.target.cpu.matrix_instructions(DType::i32).front()};
    return b_.emit(dot, {sum, pack_halves(b_, elements[0], elements[1]), weights},
                   {{DType::i32}})[0];
  }

  KernelWriter& w_;
  Builder& b_;
  const Contraction& c_;
  int channel_;
  int64_t taps_;
  int64_t width_;
  Epilogue epilogue_;
  Value weights_;
};

bool suits(const Problem& problem, const Contraction& c) {
  return c.accumulator == DType::i32 && c.n.empty() && c.batch.size() == 1 &&
         is_static(extents_of(c.domain, c.k)) && c.domain[c.batch[0]].is_constant() &&
         element_count(c.domain) > 0 && is_packable(problem.graph, c.columns);
}

}  // namespace

void add_depthwise(const Problem& problem, Candidates& candidates) {
  const Contraction c(problem.graph, *problem.contraction());
  if (!suits(problem, c)) return;
  const bool helium = word_lanes(problem.target) > 1;
  const Index width = c.m.empty() ? 1 : c.domain[c.m.back()];
  const int64_t most_neighbours =
      std::min<int64_t>(width.is_constant() ? width.high() : 1, helium ? 3 : 6);
  // What neighbours share is paid once a pass, and a last, shorter pass doubles the code.
  const auto cost = [&](int neighbours, double shared, double each) {
    const auto passes = static_cast<double>(ceil_div(width.high(), neighbours));
    return (passes * shared * (width.high() % neighbours == 0 ? 1 : 1.25)) +
           (each * static_cast<double>(width.high()));
  };
  const DType rows = problem.graph[c.rows.node].dtype;
  const DType columns = problem.graph[c.columns.node].dtype;
  const bool has_blocks = rows == DType::i8 && columns == DType::i8 && c.size(c.batch) % block == 0;
  const bool has_pairs =
      !helium && !c.k.empty() && holds_all(DType::i16, rows) && holds_all(DType::i16, columns);
  for (int neighbours = 1; neighbours <= most_neighbours; ++neighbours) {
    // Only Helium has the registers for neighbouring blocks. The costs are of a 3 × 3 window.
    if (has_blocks && (helium || neighbours == 1)) {
      candidates.push_back(
          {fmt::format("depthwise_{}x{}", neighbours, block), cost(neighbours, 36, 0),
           [c, neighbours](KernelWriter& writer) { BlockWriter(writer, c).write(neighbours); }});
    }
    if (has_pairs) {
      candidates.push_back(
          {fmt::format("depthwise_{}x1", neighbours), cost(neighbours, 32, 18),
           [c, neighbours](KernelWriter& writer) { PairWriter(writer, c).write(neighbours); }});
    }
  }
}

}  // namespace ingot::micro
