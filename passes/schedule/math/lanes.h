// A kernel's value with C++'s operators, so that numerical code reads like its formulas. Each
// operator is one primitive, and a number beside a value becomes a literal of that value's type.
#pragma once

#include <span>

#include "ir/builder.h"
#include "ir/target.h"

namespace ingot::math {

struct Lanes {
  Builder* builder;
  const Target* target;
  Value value;

  DType dtype() const { return builder->type(value).element; }
  int count() const { return builder->type(value).lanes; }
  std::optional<Scalar> as_literal() const { return builder->as_literal(value); }

  Lanes with(Value other) const { return {builder, target, other}; }
  Lanes literal(Scalar scalar) const { return with(builder->literal(scalar, count())); }
  Lanes number(double x) const { return literal(Scalar::of(dtype(), x)); }
  /// For 64-bit patterns, which a double cannot hold.
  Lanes integer(int64_t x) const { return literal(Scalar::of_integer(dtype(), x)); }

  /// The machine's conversion.
  Lanes to(DType other) const { return with(builder->convert(value, other)); }
  Lanes as(DType other) const { return with(builder->bitcast(value, other)); }
  Lanes signed_bits() const { return as(integer_dtype(bits(dtype()), true)); }
  Lanes unsigned_bits() const { return as(integer_dtype(bits(dtype()), false)); }
};

/// A value, or a number that takes another operand's type.
class Operand {
 public:
  Operand(const Lanes& lanes) : lanes_(lanes) {}
  Operand(double number) : number_(number) {}

  Lanes like(const Lanes& other) const { return lanes_ ? *lanes_ : other.number(number_); }
  const Lanes& or_else(const Operand& other) const { return lanes_ ? *lanes_ : *other.lanes_; }

 private:
  std::optional<Lanes> lanes_;
  double number_ = 0;
};

inline Lanes primitive(Op op, const Lanes& x) { return x.with(x.builder->compute(op, {x.value})); }

inline Lanes primitive(Op op, const Operand& a, const Operand& b) {
  const Lanes& x = a.or_else(b);
  return x.with(x.builder->compute(op, {a.like(x).value, b.like(x).value}));
}

inline Lanes operator+(const Operand& a, const Operand& b) { return primitive(Op::add, a, b); }
inline Lanes operator-(const Operand& a, const Operand& b) { return primitive(Op::subtract, a, b); }
inline Lanes operator*(const Operand& a, const Operand& b) { return primitive(Op::multiply, a, b); }
inline Lanes operator/(const Operand& a, const Operand& b) { return primitive(Op::divide, a, b); }
inline Lanes operator&(const Operand& a, const Operand& b) { return primitive(Op::bit_and, a, b); }
inline Lanes operator|(const Operand& a, const Operand& b) { return primitive(Op::bit_or, a, b); }
inline Lanes operator^(const Operand& a, const Operand& b) { return primitive(Op::bit_xor, a, b); }
inline Lanes operator<<(const Operand& a, const Operand& b) {
  return primitive(Op::shift_left, a, b);
}
inline Lanes operator>>(const Operand& a, const Operand& b) {
  return primitive(Op::shift_right, a, b);
}
inline Lanes operator<(const Operand& a, const Operand& b) { return primitive(Op::less, a, b); }
inline Lanes operator<=(const Operand& a, const Operand& b) {
  return primitive(Op::less_equal, a, b);
}
inline Lanes operator>(const Operand& a, const Operand& b) { return b < a; }
inline Lanes operator>=(const Operand& a, const Operand& b) { return b <= a; }
inline Lanes operator-(const Lanes& x) { return primitive(Op::negate, x); }
inline Lanes operator~(const Lanes& x) { return primitive(Op::bit_not, x); }
inline Lanes equal(const Operand& a, const Operand& b) { return primitive(Op::equal, a, b); }
inline Lanes is_number(const Lanes& x) { return equal(x, x); }
inline Lanes abs(const Lanes& x) { return primitive(Op::abs, x); }

inline Lanes select(const Lanes& condition, const Operand& a, const Operand& b) {
  const Lanes& x = a.or_else(b);
  return x.with(
      x.builder->compute(Op::select, {condition.value, a.like(x).value, b.like(x).value}));
}

/// May round twice, so no formula relies on an exact product.
inline Lanes fma(const Lanes& a, const Operand& b, const Operand& c) {
  return a.with(a.builder->compute(Op::fma, {a.value, b.like(a).value, c.like(a).value}));
}

/// Whether minimum and maximum are primitives, which for floats pass a NaN on. PTX's own put -0
/// below +0, where the evaluator keeps the first of the two.
inline bool has_extremes(const Lanes& x) {
  return !is_float(x.dtype()) ||
         (x.dtype() == DType::f32 && x.target->gpu.sm >= 80 && x.builder->kernel().loose);
}

/// These pass a NaN in `x` on. Their form is that of x86's maximum and minimum instructions.
inline Lanes at_least(const Lanes& x, const Operand& low) {
  return has_extremes(x) ? primitive(Op::max, x, low) : select(x < low, low, x);
}
inline Lanes at_most(const Lanes& x, const Operand& high) {
  return has_extremes(x) ? primitive(Op::min, x, high) : select(x > high, high, x);
}
inline Lanes clamp(const Lanes& x, double low, double high) {
  return at_most(at_least(x, low), high);
}

/// The fields of an f32 or f64.
struct FloatFormat {
  explicit FloatFormat(const Lanes& x)
      : is_double(x.dtype() == DType::f64),
        fraction_bits(is_double ? 52 : 23),
        bias(is_double ? 1023 : 127),
        unit(int64_t{1} << fraction_bits) {}

  bool is_double;
  int fraction_bits;
  int bias;
  int64_t unit;  // the lowest bit of the exponent; also the first float with no fraction
};

inline Lanes is_negative(const Lanes& x) { return x.signed_bits() < 0; }

/// Negates `y` where `x` has its sign bit set.
inline Lanes times_sign(const Lanes& y, const Lanes& x) {
  return (y.unsigned_bits() ^ (x.unsigned_bits() & x.number(-0.0).unsigned_bits())).as(y.dtype());
}

inline Lanes polynomial(const Lanes& x, std::span<const double> coefficients, double scale = 1) {
  Lanes sum = x.number(scale * coefficients.back());
  for (size_t k = coefficients.size() - 1; k-- > 0;) sum = fma(sum, x, scale * coefficients[k]);
  return sum;
}

/// With the coefficients for the type of `x`.
inline Lanes polynomial(const Lanes& x, std::span<const double> for_f32,
                        std::span<const double> for_f64, double scale = 1) {
  return polynomial(x, x.dtype() == DType::f64 ? for_f64 : for_f32, scale);
}

}  // namespace ingot::math
