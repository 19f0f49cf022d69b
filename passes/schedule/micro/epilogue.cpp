#include "passes/schedule/micro/epilogue.h"

#include <algorithm>

namespace ingot::micro {

int word_lanes(const Target& target) { return std::max(1, target.cpu.vector_bytes / 4); }

Epilogue::Epilogue(KernelWriter& writer, std::vector<int> channel_axes)
    : w_(writer),
      b_(writer.b),
      channel_axes_(std::move(channel_axes)),
      channel_dims_(bounds(extents_of(writer.problem.group.domain, channel_axes_))),
      lanes_(word_lanes(writer.problem.target)),
      rescales_(find_rescales(writer.problem, channel_axes_)) {
  using Channel = Rescale::Channel;
  // The scalar multiply wants its operand doubled, and a vector shifts right by a negative count.
  const bool is_scalar = lanes_ == 1;
  for (const Rescale& rescale : rescales_) {
    fields_.push_back({add_field(rescale, &Channel::bias, is_scalar ? 2 : 1),
                       add_field(rescale, &Channel::multiplier, 1),
                       add_field(rescale, &Channel::addend, 1),
                       add_field(rescale, &Channel::shift, is_scalar ? 1 : -1)});
  }
  for (const Fields& fields : fields_) {
    for (const Field& field : {fields.multiplier, fields.addend}) {
      if (is_scalar && field.column < 0) numbers_.push_back(field.number);
    }
  }
  if (!columns_.empty() || !numbers_.empty()) pack_table();
}

Epilogue::Field Epilogue::add_field(const Rescale& rescale, int64_t Rescale::Channel::* member,
                                    int64_t factor) {
  Dims values;
  for (const Rescale::Channel& channel : rescale.channels)
    values.push_back(channel.*member * factor);
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return {.number = values[0]};
  columns_.push_back(std::move(values));
  return {static_cast<int>(columns_.size()) - 1};
}

/// After the numbers, as [register of channels, column, lane].
void Epilogue::pack_table() {
  const int64_t run = channel_dims_.back();
  Dims words = numbers_;
  for (int64_t start = 0; start < element_count(channel_dims_); start += run) {
    for (int64_t first = 0; first < run; first += lanes_) {
      for (const Dims& column : columns_) {
        for (int64_t i = first; i < first + lanes_; ++i)
          words.push_back(i < run ? column[start + i] : 0);
      }
    }
  }
  const Dims shape{std::ssize(words)};
  table_ = w_.constant(
      {Tensor::of_integers(DType::i32, shape, words), shape, {axes(to_shape(shape))}, DType::i32});
}

void Epilogue::select_channels(const Indices& point) {
  Dims dims = channel_dims_;
  dims.back() = round_up(dims.back(), lanes_);
  const Index first = flatten(extents_of(point, channel_axes_), dims) * std::ssize(columns_);
  for (auto& [bias, multiplier, addend, shift] : fields_) {
    for (Field* field : {&bias, &multiplier, &addend, &shift}) {
      if (field->column < 0) continue;
      const Index word = first + int64_t{field->column} * lanes_ + std::ssize(numbers_);
      field->loaded = b_.load({DType::i32, lanes_}, b_.advance(table_, word * 4));
    }
  }
}

Value Epilogue::value_of(const Field& field) {
  if (field.column >= 0) return field.loaded;
  return b_.literal(Scalar::of_integer(DType::i32, field.number), lanes_);
}

/// Given a literal, LLVM makes five instructions of a long multiplication.
Value Epilogue::in_register(const Field& field) {
  if (field.column >= 0) return field.loaded;
  const int64_t word = std::ranges::find(numbers_, field.number) - numbers_.begin();
  return b_.load({DType::i32}, b_.advance(table_, word * 4));
}

Value Epilogue::apply(const Rescale& rescale, const Fields& fields, Value input, int zero_bits) {
  const auto with = [&](Op op, Value x, double number) {
    return b_.compute(op, {x, b_.like(x, number)});
  };
  const bool is_scalar = lanes_ == 1;
  if (is_scalar)
    input = zero_bits > 0 ? with(Op::shift_right, input, zero_bits - 1)
                          : with(Op::shift_left, input, 1);
  const Value x = b_.compute(Op::add, {input, value_of(fields.bias)});
  const Value multiplier = is_scalar ? in_register(fields.multiplier) : value_of(fields.multiplier);
  Value addend = is_scalar ? in_register(fields.addend) : value_of(fields.addend);
  if (rescale.ties_away) addend = b_.compute(Op::add, {addend, with(Op::shift_right, x, 31)});
  const Value shift = value_of(fields.shift);
  if (!is_scalar) {
    const Value high = b_.emit(instruction::MultiplyHigh{}, {x, multiplier}, {b_.type(x)})[0];
    return b_.compute(Op::shift_right,
                      {b_.compute(Op::add, {high, addend}), b_.compute(Op::negate, {shift})});
  }
  // In this form, all but the last shift is one SMMLAR.
  const auto wide = [&](Value word) { return b_.convert(word, DType::i64); };
  const Value product = b_.compute(Op::multiply, {wide(x), wide(multiplier)});
  const Value rest = with(Op::bit_or, with(Op::shift_left, wide(addend), 32), 0x1p31);
  const Value high = with(Op::shift_right, b_.compute(Op::add, {product, rest}), 32);
  return b_.compute(Op::shift_right, {b_.convert(high, DType::i32), shift});
}

void Epilogue::store(Value sums, Indices point, int zero_bits) {
  Index& channel = point[channel_axes_.back()];
  channel = channel + Builder::lane(lanes_);
  Indices guards;
  add_guard(guards, channel_dims_.back() - 1 - channel);
  const Value plain =
      zero_bits > 0 ? b_.compute(Op::shift_right, {sums, b_.like(sums, zero_bits)}) : sums;
  w_.define(w_.problem.group.reductions[0].node, plain);
  for (size_t i = 0; i < rescales_.size(); ++i) {
    const Rescale& rescale = rescales_[i];
    const Access place{Access{rescale.coordinates}.at(point).coordinates, guards, {DType::i32}};
    const Value input = w_.read(rescale.input, place, lanes_);
    w_.define(rescale.result, input == plain ? apply(rescale, fields_[i], sums, zero_bits)
                                             : apply(rescale, fields_[i], input, 0));
  }
  w_.store(point, lanes_, guards);
}

}  // namespace ingot::micro
