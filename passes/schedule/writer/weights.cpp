// Decodes packed weights wherever they are read, so that every generator can take them.
#include "passes/schedule/writer/writer.h"

namespace ingot {

Value KernelWriter::decode(const Request& request, const WeightFormat& format) {
  const Index& row = request.coordinates[0];
  const Index& column = request.coordinates[1];
  const int buffer = problem.placements[request.node.number].buffer;
  // The last strip is padded, so a whole vector of it may be read.
  const Shape padded{format.depth, format.strips() * WeightFormat::strip_width};
  const Indices guards =
      request.speculative ? Access::padded(request.coordinates, padded, {}).guards : Indices{};
  const auto part = [&](DType dtype, const Index& position) {
    const int64_t size = format.strips() * format.strip_bytes() / bytes(dtype);
    return load({buffer, Layout::dense(dtype, {size})}, {position}, request.lanes, guards);
  };
  const Value stored = part(format.element, format.element_at(row, column));
  if (!format.is_quantized()) return convert(stored, DType::f32);

  const Value shift = b.value(row % format.rows_per_element() * format.bits, request.lanes);
  const Value lowered = b.compute(Op::shift_right, {stored, b.convert(shift, DType::u32)});
  const Value step = b.compute(Op::bit_and, {lowered, b.like(lowered, (1 << format.bits) - 1)});
  const Value zero = format.common_zero_point
                         ? b.literal(Scalar::of(DType::f32, *format.common_zero_point))
                         : part(format.zero_point, format.zero_point_at(row, column));
  const Value distance = b.compute(
      Op::subtract, {convert(b.bitcast(step, DType::i32), DType::f32), convert(zero, DType::f32)});
  const Value scale = part(format.scale, format.scale_at(row, column));
  return b.compute(Op::multiply, {distance, convert(scale, DType::f32)});
}

}  // namespace ingot
