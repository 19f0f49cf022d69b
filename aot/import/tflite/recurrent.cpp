// Layers with a memory. Each keeps it in variable tensors, and runs over a sequence as a loop.
#include <algorithm>
#include <array>
#include <cmath>

#include "aot/import/ops/movement.h"
#include "aot/import/ops/recurrence.h"
#include "aot/import/ops/reduction.h"
#include "aot/import/tflite/translator.h"
#include "aot/import/tflite/weights.h"

namespace ingot::tflite {
namespace {

/// One step of a layer. It is given the layer's inputs and this step's part of each sequence,
/// assigns to the inputs that are states, and gives the output.
using Step = std::function<Value(Call& call, const Values& parts)>;

Values inputs_at(const Call& call, const Dims& positions) {
  Values values;
  for (const int64_t k : positions) values.push_back(call[k]);
  return values;
}

/// Without a time axis, there is one step.
Value run_layer(Call& call, const Values& sequences, std::optional<int> time_axis,
                const Dims& states, const Step& step) {
  if (!time_axis) return step(call, sequences);
  const auto next = [&](const ops::Step& time, const Values& before) {
    ops::Folder folder(time.graph);
    Call inner{call.translator, time.graph, folder,
               call.subgraph,   call.op,    Values(call.inputs.size())};
    for (size_t i = 0; i < states.size(); ++i) inner.inputs.at(states[i]) = before[i];
    for (size_t k = 1; k < call.inputs.size(); ++k) {
      if (call.has(k) && !inner.has(k)) inner.inputs[k] = time.use(call[k]);
    }
    Values parts;
    for (const Value sequence : sequences) parts.push_back(time.now(sequence, *time_axis));
    const Value output = step(inner, parts);
    Values results = inputs_at(inner, states);
    results.push_back(output);
    return results;
  };
  const Values results =
      ops::run_steps(call.graph, call.translator.loop_depth, sequences[0].extent(*time_axis), false,
                     inputs_at(call, states), next);
  for (size_t i = 0; i < states.size(); ++i) call.inputs[states[i]] = results[i];
  return move_axis(results.back(), 0, *time_axis);
}

Weights matrix_at(const Call& call, size_t k) { return matrix(call[k], call.in(k)); }

template <class Options>
Value simple_rnn(Call& call, std::optional<int> time_axis) {
  enum Input : uint8_t { input, input_weights, recurrent_weights, bias, hidden };
  const auto& options = call.options<Options>();
  const Hybrid hybrid{options.asymmetric_inputs()};
  const Value driven = float_sums(call[input], matrix_at(call, input_weights), call[bias], hybrid);
  return run_layer(call, {driven}, time_axis, {hidden}, [&](Call& c, const Values& parts) {
    const Value recurrent = float_sums(c[hidden], matrix_at(c, recurrent_weights), {}, hybrid);
    return c.inputs[hidden] = activate(parts[0] + recurrent, options.activation());
  });
}

Value sequence_rnn(Call& call) {
  return simple_rnn<schema::SequenceRNNOptions>(
      call, call.options<schema::SequenceRNNOptions>().time_major() ? 0 : 1);
}

Value svdf(Call& call) {
  enum Input : uint8_t { input, feature_weights, time_weights, bias, state };
  const auto& options = call.options<schema::SVDFOptions>();
  require_rank(call[input], 2, "the input");
  require_rank(call[time_weights], 2, "the time weights");
  const int64_t filters = call[time_weights].size(0);
  const int64_t memory = call[time_weights].size(1);
  if (options.rank() <= 0 || filters % options.rank() != 0)
    fail("the rank does not divide the filters");
  const Index batch = call[input].extent(0);
  const auto remember = [&](Value newest) {
    const Value older = slice(reshape(call[state], {batch, filters, memory}), 2, 1, memory - 1);
    const Value history = ops::concat({older, unsqueeze(newest, {2})}, 2);
    call.inputs[state] = reshape(history, call[state].shape());
    return history;
  };
  const auto sum_units = [&](Value terms) {
    const Shape shape{batch, filters / options.rank(), options.rank() * memory};
    const Value sums = ops::sum(reshape(terms, shape), {2}, false);
    return call.has(bias) ? sums + call[bias] : sums;
  };

  const Weights features = matrix_at(call, feature_weights);
  if (!call.is_quantized()) {
    const Value history =
        remember(float_sums(call[input], features, {}, {options.asymmetric_inputs()}));
    return activate(sum_units(history * dequantize(call[time_weights], call.in(time_weights))),
                    options.activation());
  }
  // The integer kernel applies no activation.
  const Encoding stored = call.in(state);
  const float to_state = call.in().scale() * features.encoding.scale() / stored.scale();
  const float to_output = stored.scale() * call.in(time_weights).scale() / call.out().scale();
  const Value history = remember(
      encode(scale_by(integer_sums(call[input], call.in(), features, {}), to_state), stored));
  const Value sums = sum_units(centered(history, stored) * convert(call[time_weights], DType::i32));
  return encode(scale_by(sums, to_output), call.out());
}

namespace lstm {

enum Gate : uint8_t { input_gate, forget_gate, cell_gate, output_gate };

/// Where inputs lie. Those that each gate has are followed by the other gates'.
enum Input : uint8_t {
  input_weights = 1,
  recurrent_weights = 5,
  peepholes = 9,  // the cell gate has none
  biases = 12,
  projection_weights = 16,
  projection_bias = 17,
  hidden = 18,
  cell = 19,
  norm_weights = 20,
};

struct Settings {
  Activation activation;
  float cell_clip;
  float projection_clip;
  Hybrid hybrid;
};

size_t of(Input first, int gate) {
  return first + gate - (first == peepholes && gate == output_gate ? 1 : 0);
}

bool has_peephole(const Call& call, int gate) {
  return gate != cell_gate && call.has(of(peepholes, gate));
}

bool is_normalized(const Call& call) { return call.has(of(norm_weights, forget_gate)); }

/// Without weights of its own, the input gate lets in what the forget gate lets go.
bool is_coupled(const Call& call) { return !call.has(of(input_weights, input_gate)); }

Value clip_to(Value x, double limit) { return limit > 0 ? clip(x, -limit, limit) : x; }

/// `driven` is what the input adds to each gate, the input gate's last.
Value float_step(Call& call, const Values& driven, const Settings& settings) {
  const auto gate = [&](int which) {
    Value sum = driven[output_gate - which] +
                float_sums(call[hidden], matrix_at(call, of(recurrent_weights, which)), {},
                           settings.hybrid);
    if (has_peephole(call, which)) {
      sum =
          sum + call[cell] * dequantize(call[of(peepholes, which)], call.in(of(peepholes, which)));
    }
    if (!is_normalized(call)) return sum;
    return ops::standardize(sum, {-1}, 1e-8).value * call[of(norm_weights, which)] +
           call[of(biases, which)];
  };
  const Value kept = sigmoid(gate(forget_gate));
  const Value admitted = is_coupled(call) ? 1 - kept : sigmoid(gate(input_gate));
  const Value candidate = activate(gate(cell_gate), settings.activation);
  call.inputs[cell] = clip_to(call[cell] * kept + admitted * candidate, settings.cell_clip);
  Value output = sigmoid(gate(output_gate)) * activate(call[cell], settings.activation);
  if (call.has(projection_weights)) {
    output = clip_to(float_sums(output, matrix_at(call, projection_weights),
                                call.optional(projection_bias), settings.hybrid),
                     settings.projection_clip);
  }
  return call.inputs[hidden] = output;
}

float gate_scale(const Call& call, int gate) {
  return is_normalized(call) ? call.intermediate(gate).scale() : 0x1p-12F;
}

/// What input `x` adds to a gate through the weights at `weights`.
Value integer_term(const Call& call, int gate, size_t x, Input weights, Value bias) {
  const Weights w = matrix_at(call, of(weights, gate));
  return scale_by(integer_sums(call[x], call.in(x), w, bias, call[x].dtype() == DType::i16),
                  w.encoding.scale() * call.in(x).scale() / gate_scale(call, gate));
}

Value integer_normalize(const Call& call, int gate, Value x) {
  const int64_t count = std::max<int64_t>(x.size(-1), 1);
  const float scale = call.in(of(norm_weights, gate)).scale();
  const Value wide = convert(x, DType::i64);
  const Value mean = ops::sum(wide, {-1}, true) * 1024 / static_cast<double>(count);
  const Value squares =
      ops::sum(wide * wide, {-1}, true) * std::floor(0x1p20 / static_cast<double>(count));
  const Value variance = convert((squares - mean * mean) / 0x1p20, DType::i32);
  const Scaled inverse =
      inverse_root(select(less(variance, 1), std::max(1.0F, std::floor(10000 * scale)), variance));
  const Value standard =
      multiply_and_shift(x * 1024 - convert(mean, DType::i32), inverse.multiplier, inverse.shift);
  const Value weighted =
      standard * convert(call[of(norm_weights, gate)], DType::i32) + call[of(biases, gate)];
  return saturate(scale_by(rounding_shift(weighted, 10), std::ldexp(scale, 12)), DType::i16);
}

Value integer_output(const Call& call, Value gated, const Settings& settings) {
  Encoding unprojected = call.intermediate(4);
  unprojected.dtype = call[hidden].dtype();
  const Value output =
      encode(scale_by(gated, static_cast<float>(0x1p-30 / unprojected.scale())), unprojected);
  if (!call.has(projection_weights)) return output;
  const Weights weights = matrix_at(call, projection_weights);
  const Encoding out = call.in(hidden);
  const Value sums = integer_sums(output, unprojected, weights, call.optional(projection_bias));
  return clip_to(
      encode(scale_by(sums, weights.encoding.scale() * unprojected.scale() / out.scale()), out),
      std::floor(std::min(settings.projection_clip / call.out().scale(),
                          static_cast<float>(out.highest()))));
}

/// Gates are 16-bit fractions, and the cell has a scale that is a power of two.
Value integer_step(Call& call, const Values& driven, const Settings& settings) {
  const float cell_scale = call.in(cell).scale();
  const int cell_whole =
      15 + static_cast<int>(std::clamp(std::round(std::log2(cell_scale)), -99.0F, 99.0F));
  if (call[cell].dtype() != DType::i16 || cell_whole < 0 || cell_whole > 6) {
    fail("the cell must be i16, with a scale from 2^-15 to 2^-9");
  }
  Value memory = convert(call[cell], DType::i32);
  const auto gate = [&](int which) {
    Value sum = saturate(convert(driven[output_gate - which], DType::i32) +
                             integer_term(call, which, hidden, recurrent_weights, {}),
                         DType::i16);
    if (has_peephole(call, which)) {
      const size_t k = of(peepholes, which);
      const auto factor = static_cast<float>(std::ldexp(1.0, cell_whole - 15) * call.in(k).scale() /
                                             gate_scale(call, which));
      sum = saturate(sum + scale_by(memory * convert(call[k], DType::i32), factor), DType::i16);
    }
    return Fixed{is_normalized(call) ? integer_normalize(call, which, sum) : sum, 3, 16};
  };
  const Value kept = logistic(gate(forget_gate)).raw;
  const Value admitted = is_coupled(call) ? 32767 - kept : logistic(gate(input_gate)).raw;
  const Value added = rounding_shift(admitted * tanh(gate(cell_gate)).raw, 15 + cell_whole);
  memory = clip_to(saturate(rounding_shift(memory * kept, 15) + added, DType::i16),
                   std::floor(std::min(settings.cell_clip / cell_scale, 32767.0F)));
  call.inputs[cell] = convert(memory, DType::i16);
  const Value gated = logistic(gate(output_gate)).raw * tanh(Fixed{memory, cell_whole, 16}).raw;
  return call.inputs[hidden] = integer_output(call, gated, settings);
}

template <class Options>
Value build(Call& call, std::optional<int> time_axis) {
  const auto& options = call.options<Options>();
  const Settings settings{options.activation(),
                          options.cell_clip(),
                          options.projection_clip(),
                          {options.asymmetric_inputs()}};
  const bool is_integer = call.is_quantized();
  if (is_integer && size_of(call.op.intermediates()) != 5) {
    fail("of the integer LSTMs, only those with 16-bit gates are supported");
  }
  // The input's share of each gate does not depend on the state, so all steps get theirs at once.
  Values driven;
  for (int gate = output_gate; gate >= (is_coupled(call) ? forget_gate : input_gate); --gate) {
    const Value bias = is_normalized(call) ? Value() : call[of(biases, gate)];
    driven.push_back(
        is_integer
            ? clamp_to(integer_term(call, gate, 0, input_weights, bias), {DType::i16})
            : float_sums(call[0], matrix_at(call, of(input_weights, gate)), bias, settings.hybrid));
  }
  const Shape hidden_shape = call[hidden].shape();
  const Shape cell_shape = call[cell].shape();
  const Index batch = call[0].extent(time_axis == 0 ? 1 : 0);
  for (const Input state : {hidden, cell}) {
    call.inputs[state] =
        reshape(call[state], {batch, ops::missing_extent(call[state].shape(), {batch})});
  }
  const Value outputs =
      run_layer(call, driven, time_axis, {hidden, cell}, [&](Call& c, const Values& parts) {
        return is_integer ? integer_step(c, parts, settings) : float_step(c, parts, settings);
      });
  call.inputs[hidden] = reshape(call[hidden], hidden_shape);
  call.inputs[cell] = reshape(call[cell], cell_shape);
  return outputs;
}

Value single(Call& call) {
  if (call.options<schema::LSTMOptions>().kernel_type() != 0)
    fail("the basic kernel is not supported");
  return build<schema::LSTMOptions>(call, std::nullopt);
}

Value sequence(Call& call) {
  using Options = schema::UnidirectionalSequenceLSTMOptions;
  if (call.options<Options>().diagonal_recurrence())
    fail("diagonal recurrent weights are not supported");
  require_rank(call[0], 3, "the input");
  return build<Options>(call, call.options<Options>().time_major() ? 0 : 1);
}

}  // namespace lstm
}  // namespace

Operators recurrent_operators() {
  return {
      {"LSTM", lstm::single},
      {"RNN", [](Call& c) { return simple_rnn<schema::RNNOptions>(c, std::nullopt); }},
      {"SVDF", svdf},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", lstm::sequence},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn},
  };
}

}  // namespace ingot::tflite
