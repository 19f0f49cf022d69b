#include "aot/import/ops/functions.h"
#include "aot/import/ops/indexing.h"
#include "aot/import/ops/linear.h"
#include "aot/import/ops/loop.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/quantize.h"
#include "aot/import/ops/reduction.h"
#include "aot/import/ops/window.h"
#include "tests/random/sketch.h"

namespace ingot::testing {
namespace {

using namespace ops;

Window square_window(int64_t side, int64_t stride, Value x) {
  Window window({side, side});
  window.strides = {stride, stride};
  window.pad_same(x.shape());
  return window;
}

Case cnn() {
  Sketch sketch(1, DType::f32, Precision::exact);
  Value x = sketch.input({1, 3, 13, 11});
  x = convolve(x, sketch.weights({10, 3, 3, 3}, 27), square_window(3, 1, x), 1);
  x = relu(x + sketch.weights({10, 1, 1}));
  x = pool(Op::max, x, square_window(2, 2, x));
  x = relu(x + convolve(x, sketch.weights({10, 1, 3, 3}, 9), square_window(3, 1, x), 10));
  x = matmul(mean(x, {2, 3}, false), sketch.weights({10, 5}, 10));
  sketch.output({softmax(x, {1})});
  return sketch.finish("CNN", {{}, {}});
}

Case int8_convolution() {
  Sketch sketch(2, DType::f32, Precision::exact);
  const Value x = sketch.integer_input(DType::i8, {1, 5, 9, 7}, -128, 127);
  const Value zero = full(sketch.graph(), DType::i8, -7);
  const Value weights = sketch.integers(DType::i8, {6, 5, 3, 3}, -127, 127);
  const auto per_channel = [&](int64_t low, int64_t high) {
    return sketch.integers(DType::i32, {6, 1, 1}, low, high);
  };
  const Value sums = convolve(subtract_zero_point(x, zero), subtract_zero_point(weights, {}),
                              square_window(3, 2, x), 1);
  const Value scaled =
      apply(Op::requantize_double_rounding,
            {sums + per_channel(-999, 999), per_channel(1 << 30, INT32_MAX), per_channel(-9, -8)});
  sketch.output({convert(clip(scaled + 3, -128, 127), DType::i8), true});
  return sketch.finish("int8 convolution", {{}, {}});
}

Case lstm() {
  constexpr int64_t steps = 7, batch = 2, features = 5, units = 6;
  Sketch sketch(3, DType::f32, Precision::exact);
  const Value x = sketch.input({steps, batch, features});
  const Value projected = matmul(x, sketch.weights({features, 4 * units}, features));
  const Value recurrent = sketch.weights({units, 4 * units}, units);
  const Value zeros = full(sketch.graph(), DType::f32, 0, {batch, units});

  LoopBuilder loop(sketch.graph(), steps, 0);
  const Value hidden = loop.carry(zeros);
  const Value cell = loop.carry(zeros);
  const Value now = pick(loop.capture(projected), 0, loop.trip());
  const Values gates = split_evenly(now + matmul(hidden, loop.capture(recurrent)), 1, 4);
  const Value next_cell = sigmoid(gates[0]) * cell + sigmoid(gates[1]) * tanh(gates[2]);
  const Value next_hidden = sigmoid(gates[3]) * tanh(next_cell);
  loop.update(cell, next_cell);
  loop.update(hidden, next_hidden);
  const Value sequence = loop.collect(next_hidden, loop.trip());
  loop.finish();

  sketch.output({loop.result(sequence)});
  sketch.output({loop.result(cell)});
  return sketch.finish("LSTM", {{}, {}});
}

/// Each call appends one token to the caches and attends to all that they hold so far.
Case decoder_step() {
  constexpr int64_t heads = 2, depth = 8, width = heads * depth, capacity = 5;
  Sketch sketch(4, DType::f32, Precision::exact);
  const Index length = sketch.add_symbol(1, capacity);
  const Value token = sketch.input({width});
  const Value position_bias = sketch.input({length});
  const Value normal = rms_normalize(token, {0}, 1e-5);
  const auto project = [&] {
    return reshape(matmul(normal, sketch.weights({width, width}, width)), {heads, depth});
  };
  const auto remember = [&](Value row) {
    const Value cache = sketch.state({heads, capacity, depth});
    const Value updated = put_at(cache, 1, length - 1, row);
    sketch.keep(cache, updated);
    return slice(updated, 1, 0, length);
  };
  const Value keys = remember(project());
  const Value values = remember(project());
  const Value scores = matmul_transposed(unsqueeze(project(), {1}), keys) * 0.35 + position_bias;
  sketch.output({token + reshape(matmul(softmax(scores, {2}), values), {width})});
  return sketch.finish("decoder step", {{1}, {2}, {3}, {4}, {5}, {1}, {2}});
}

}  // namespace

std::vector<Case> tiny_cases() { return {cnn(), int8_convolution(), lstm(), decoder_step()}; }

}  // namespace ingot::testing
