// The transforms for the interpolation points 0, ±1 and ∞, and for squares of 4 also ±2.
#include "passes/schedule/cpu/winograd.h"

namespace ingot::cpu {
namespace {

struct Arithmetic {
  KernelWriter& w;

  Value sum(Value x, Value y) const { return w.apply(Op::add, {x, y}); }
  Value difference(Value x, Value y) const { return w.apply(Op::subtract, {x, y}); }
  /// x + factor × y
  Value plus(Value x, double factor, Value y) const {
    return w.apply(Op::fma, {w.b.like(y, factor), y, x});
  }
};

std::array<double, 6> transform_taps(double a, double b, double c, int size) {
  if (size == 2) return {a, (a + b + c) / 2, (a - b + c) / 2, c};
  constexpr double sixth = 1.0 / 6;
  const double outer = ((a / 4) + c) * sixth;
  return {a / 4,
          -(a + b + c) * sixth,
          -(a - b + c) * sixth,
          outer + (b * sixth / 2),
          outer - (b * sixth / 2),
          c};
}

}  // namespace

Values transform_inputs(KernelWriter& writer, const Values& line) {
  const Arithmetic f{writer};
  const Values& d = line;
  if (d.size() == 4) {
    return {f.difference(d[0], d[2]), f.sum(d[1], d[2]), f.difference(d[2], d[1]),
            f.difference(d[1], d[3])};
  }
  const Value even = f.plus(d[4], -4, d[2]);
  const Value odd = f.plus(d[3], -4, d[1]);
  const Value far_even = f.difference(d[4], d[2]);
  const Value far_odd = f.difference(d[3], d[1]);
  return {f.plus(f.plus(d[4], -5, d[2]), 4, d[0]),
          f.sum(even, odd),
          f.difference(even, odd),
          f.plus(far_even, 2, far_odd),
          f.plus(far_even, -2, far_odd),
          f.plus(f.plus(d[5], -5, d[3]), 4, d[1])};
}

Values transform_products(KernelWriter& writer, const Values& line) {
  const Arithmetic f{writer};
  const Values& m = line;
  const Value even = f.sum(m[1], m[2]);
  const Value odd = f.difference(m[1], m[2]);
  if (m.size() == 4) return {f.sum(m[0], even), f.difference(odd, m[3])};
  const Value far_even = f.sum(m[3], m[4]);
  const Value far_odd = f.difference(m[3], m[4]);
  return {f.sum(f.sum(m[0], even), far_even), f.plus(odd, 2, far_odd), f.plus(even, 4, far_even),
          f.sum(f.plus(odd, 8, far_odd), m[5])};
}

Tensor transform_weights(const Tensor& weights, int size) {
  const int64_t side = size + 2;
  const int64_t panels = weights.shape[2];
  const int64_t each = weights.size() / (9 * panels);
  const auto* taps = reinterpret_cast<const float*>(weights.data);
  TensorBuffer result(DType::f32, {panels, side * side, each});
  for (int64_t panel = 0; panel < panels; ++panel) {
    float* points = result.as<float>().data() + (panel * side * side * each);
    for (int64_t i = 0; i < each; ++i) {
      const auto tap = [&](int64_t y, int64_t x) {
        return taps[(((((y * 3) + x) * panels) + panel) * each) + i];
      };
      std::array<std::array<double, 6>, 3> rows{};
      for (int y = 0; y < 3; ++y) rows[y] = transform_taps(tap(y, 0), tap(y, 1), tap(y, 2), size);
      for (int64_t x = 0; x < side; ++x) {
        const std::array<double, 6> column =
            transform_taps(rows[0][x], rows[1][x], rows[2][x], size);
        for (int64_t y = 0; y < side; ++y)
          points[(((y * side) + x) * each) + i] = static_cast<float>(column[y]);
      }
    }
  }
  return result.tensor();
}

}  // namespace ingot::cpu
