// A mixed-radix FFT whose butterflies are matrix products, so every target's best kernels run it.
#include "aot/import/ops/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "aot/import/ops/linear.h"
#include "aot/import/ops/movement.h"

namespace ingot::ops {
namespace {

using Complex = std::complex<double>;

/// Up to here one product is faster than two with a pass over memory between them.
constexpr int64_t longest_direct = 64;
/// A prime up to here is cheaper as a product than as a convolution.
constexpr int64_t largest_radix = 127;

/// exp(2πi × steps / period). Quarter turns are exact, so that real bins have no imaginary noise.
Complex root_of_unity(int64_t steps, int64_t period) {
  steps = ((steps % period) + period) % period;
  constexpr std::array<Complex, 4> quarters{{{1, 0}, {0, 1}, {-1, 0}, {0, -1}}};
  if (4 * steps % period == 0) return quarters[4 * steps / period];
  return std::polar(
      1.0, 2 * std::numbers::pi * static_cast<double>(steps) / static_cast<double>(period));
}

/// A constant [rows, columns, 2] beside `x`.
template <class Function>
Value complex_table(Value x, int64_t rows, int64_t columns, const Function& element) {
  TensorBuffer table(x.dtype(), {2, rows, columns});
  for (int64_t i = 0; i < rows * columns; ++i) {
    const Complex value = element(i / columns, i % columns);
    table.set(i, Scalar::of(x.dtype(), value.real()));
    table.set((rows * columns) + i, Scalar::of(x.dtype(), value.imag()));
  }
  return move_axis(constant(x.graph(), table.tensor()), 0, 2);
}

/// Of real or complex `x` and complex `y`.
Value complex_product(Value x, Value y) {
  if (x.size(-1) == 1) return x * y;
  const Value signs = constant(x.graph(), Tensor::of(x.dtype(), {2}, std::vector<double>{-1, 1}));
  return x * slice(y, -1, 0, 1) + flip(x, -1) * slice(y, -1, 1, 1) * signs;
}

/// Gives the last `count` axes other extents.
Value reshape_last(Value x, int count, const Shape& extents) {
  Shape shape = x.shape();
  shape.resize(shape.size() - count);
  shape.insert(shape.end(), extents.begin(), extents.end());
  return reshape(x, shape);
}

Value pad_positions(Value x, int64_t length) {
  if (x.size(-2) == length) return x;
  Indices after(x.rank());
  after[x.axis(-2)] = length - x.size(-2);
  return pad(x, Indices(x.rank()), after);
}

/// The first `bins` sums of x[n] × exp(sign × 2πi nk / length), with one part or both.
struct Sums {
  int64_t length;
  int sign;
  int64_t bins;
  int64_t parts = 2;
  double lean = 0;  // for real terms: the imaginary part of the first sum, over its real part
};

Value compute(Value x, const Sums& sums);

Value by_matrix(Value x, const Sums& sums) {
  const int64_t given = x.size(-1);
  const int64_t columns = sums.parts * sums.bins;
  TensorBuffer matrix(x.dtype(), {x.size(-2), given, columns});
  for (int64_t row = 0; row < x.size(-2) * given; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t bin = column % sums.bins;
      const Complex factor =
          root_of_unity(sums.sign * (row / given) * bin, sums.length) *
          (row % given == 0 ? Complex(1, bin == 0 ? sums.lean : 0) : Complex(0, 1));
      matrix.set((row * columns) + column,
                 Scalar::of(x.dtype(), column < sums.bins ? factor.real() : factor.imag()));
    }
  }
  // The real parts come before the imaginary ones, so that twiddles multiply whole vectors.
  const Value planes = einsum("...nd,ndk->...k", {x, constant(x.graph(), matrix.tensor())});
  return move_axis(reshape_last(planes, 1, {sums.parts, sums.bins}), -2, -1);
}

/// One step of Cooley and Tukey's decimation in frequency.
Value by_factors(Value x, const Sums& sums, int64_t radix) {
  const int64_t rest = sums.length / radix;
  const int64_t rows = ceil_div(x.size(-2), rest);
  x = reshape_last(pad_positions(x, rows * rest), 2, {rows, rest, x.size(-1)});
  x = by_matrix(move_axis(x, -3, -2), {radix, sums.sign, radix, 2, sums.lean});
  x = complex_product(x, complex_table(x, rest, radix, [&](int64_t n, int64_t k) {
                        return root_of_unity(sums.sign * n * k, sums.length);
                      }));
  const int64_t bins = ceil_div(sums.bins, radix);
  x = compute(move_axis(x, -3, -2), {rest, sums.sign, bins, sums.parts});
  return slice(reshape_last(move_axis(x, -3, -2), 3, {bins * radix, sums.parts}), -2, 0, sums.bins);
}

/// Bluestein's algorithm: as 2nk = n² + k² - (k - n)², the sums are a convolution with a chirp,
/// which transforms of any greater length can do.
Value by_convolution(Value x, const Sums& sums) {
  const auto chirp = [&](int64_t n) { return root_of_unity(sums.sign * n * n, 2 * sums.length); };
  const auto times_chirp = [&](Value y) {
    return complex_product(
        y,
        pick(complex_table(y, 1, y.size(-2), [&](int64_t, int64_t n) { return chirp(n); }), 0, 0));
  };
  const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(x.size(-2) + sums.bins - 1));
  const Value filter = complex_table(x, 1, length, [&](int64_t, int64_t n) {
    return std::conj(chirp(n < sums.bins ? n : length - n)) / static_cast<double>(length);
  });
  const Sums forward{length, -1, length};
  const Value spectrum =
      complex_product(compute(times_chirp(x), forward), compute(pick(filter, 0, 0), forward));
  return slice(times_chirp(compute(spectrum, {length, 1, sums.bins})), -1, 0, sums.parts);
}

/// The factor of a length that best divides it into the fewest equal steps. It is 1 if there is no
/// small one.
int64_t choose_radix(int64_t length) {
  constexpr double widest_step = 48;
  const double size = std::log(static_cast<double>(length));
  const double ideal = size / std::ceil(size / std::log(widest_step));
  const auto error = [&](int64_t radix) {
    return std::abs(std::log(static_cast<double>(radix)) - ideal);
  };
  int64_t best = 1;
  for (int64_t radix = 2; radix <= largest_radix; ++radix) {
    if (length % radix == 0 && (best == 1 || error(radix) < error(best))) best = radix;
  }
  return best;
}

Value compute(Value x, const Sums& sums) {
  if (sums.length <= longest_direct) return by_matrix(x, sums);
  const int64_t radix = choose_radix(sums.length);
  if (radix == sums.length) return by_matrix(x, sums);
  return radix == 1 ? by_convolution(x, sums) : by_factors(x, sums, radix);
}

}  // namespace

Value fourier(Value x, const Transform& how) {
  if (how.length < 1 || how.length > longest_transform) {
    fail("a transform of length {} is outside the supported 1 to {}", how.length,
         longest_transform);
  }
  if (!is_float(x.dtype())) fail("a transform takes floats, not {}", to_string(x.dtype()));
  if (x.extent(-1) != 1 && x.extent(-1) != 2)
    fail("the last axis must hold one real or two complex parts");
  const int64_t used = std::min(x.size(-2), how.gives_real() ? how.half() : how.length);
  Value terms = pad_positions(slice(widen(x), -2, 0, used), std::max<int64_t>(used, 1));
  if (how.gives_real()) {
    // Each bin of half a spectrum stands for its mirror image too, unless it is its own.
    const Value bin = unsqueeze(arange(x.graph(), DType::i32, terms.extent(-2)), {1});
    const Value has_image = less(0, bin) & less(bin * 2, static_cast<double>(how.length));
    terms = select(has_image, terms * 2, terms);
  }
  if (how.inverse) terms = terms * (1 / static_cast<double>(how.length));
  // The phase of a negative mean is π in PyTorch, but -π by its exported atan2 if the imaginary
  // part is exactly zero. At these lengths ONNX Runtime's rounding gives π too, as voices need.
  const bool is_noisy_elsewhere =
      !how.inverse && x.size(-1) == 1 && !std::has_single_bit(static_cast<uint64_t>(how.length));
  const Sums sums{how.length, how.inverse ? 1 : -1,
                  how.one_sided && !how.inverse ? how.half() : how.length, how.gives_real() ? 1 : 2,
                  is_noisy_elsewhere ? -0x1p-40 : 0};
  return convert(compute(terms, sums), x.dtype());
}

}  // namespace ingot::ops
