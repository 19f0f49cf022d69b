// A matmul's rows as a dense matrix of its instruction's A, so that the inner loop is the same for
// every window, stride and layout.
#include <algorithm>
#include <bit>

#include "passes/schedule/cpu/instruction_choice.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/matmul.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

class Im2colWriter {
 public:
  Im2colWriter(KernelWriter& writer, const Matmul& matmul)
      : w_(writer),
        b_(writer.b),
        p_(matmul),
        c_(matmul.contraction),
        dtype_(matmul.instruction.a),
        lanes_(lanes_of(writer.problem.target, dtype_)),
        source_(writer.problem.locate(c_.rows.node, c_.rows.access)) {
    if (source_ && (!source_->guards.empty() || !w_.pad(*source_->placement))) source_.reset();
  }

  Value write(const Indices& point, const Index& first, const Index& count) {
    const auto point_of = [&](const Index& row) {
      Indices at = point;
      set_position(b_, at, c_.domain, p_.m, row);
      return at;
    };
    // Loads reach beyond the last row, which may be here or in a row pipeline's ring just before.
    b_.kernel().scratch_bytes = int64_t{2} * w_.problem.target.cpu.vector_bytes;
    if (is_dense() && source_dtype() == dtype_) return source_at(point_of(first));

    const Value scratch = b_.builtin(instruction::Builtin::Kind::scratch);
    b_.kernel().scratch_bytes += p_.tiles_per_task * p_.tile.rows * p_.row_bytes();
    if (is_dense()) {
      const Value from = source_at(point_of(first));
      b_.loop(0, ceil_div(count * c_.size(p_.k), lanes_),
              [&](const Index& i) { copy(from, scratch, i * lanes_, lanes_); });
    } else {
      b_.loop(0, count, [&](const Index& row) {
        gather(point_of(first + row), b_.advance(scratch, row * p_.row_bytes()));
      });
    }
    return scratch;
  }

 private:
  /// The elements after a row, which meet weights of zero.
  int overhang() const { return static_cast<int>(p_.depth() - c_.size(p_.k)); }

  bool is_dense() const {
    std::vector<int> all = p_.m;
    all.insert(all.end(), p_.k.begin(), p_.k.end());
    return has_fixed_lines(extents_of(c_.domain, p_.m)) &&
           contiguous_count(all) == std::ssize(all) &&
           (overhang() == 0 || (p_.m.empty() && !is_float(dtype_)));
  }

  /// How many of the last of `axes` lie in memory as one run.
  int contiguous_count(const std::vector<int>& axes) const {
    int64_t run = 1;
    int count = 0;
    for (auto i = axes.rbegin(); source_ && i != axes.rend(); ++i, ++count) {
      if (source_->offset.stride({Variable::Kind::axis, *i}) != run) break;
      run *= c_.domain[*i].high();
    }
    return count;
  }

  Value source_at(const Indices& point) {
    const Index offset = source_->offset.substitute(Variable::Kind::axis, point);
    return b_.advance(w_.pointer(source_->placement->buffer), offset * bytes(source_dtype()));
  }
  DType source_dtype() const { return source_->placement->layout.dtype; }

  void store(Value to, const Index& position, Value elements) {
    b_.store(b_.advance(to, position * bytes(dtype_)), to_a(w_, p_.instruction, elements));
  }

  void copy(Value from, Value to, const Index& position, int lanes) {
    store(to, position,
          b_.load({source_dtype(), lanes}, b_.advance(from, position * bytes(source_dtype()))));
  }

  /// A run at a time. Its last piece may reach beyond its end, and the next run overwrites that.
  void gather(Indices point, Value row) {
    const int contiguous = contiguous_count(p_.k);
    const std::vector<int> inner(p_.k.end() - std::max(contiguous, 1), p_.k.end());
    const std::vector<int> outer(p_.k.begin(), p_.k.end() - std::ssize(inner));
    const Shape extents = extents_of(c_.domain, outer);
    const int64_t run = c_.size(inner);
    constexpr int64_t most_pieces = 24;
    const int64_t unroll = contiguous > 0 ? most_pieces : 1;
    loop_nest(b_, extents, {}, unroll / ceil_div(run, lanes_),
              [&](const Indices& k, const Values&) {
                for (size_t i = 0; i < outer.size(); ++i) point[outer[i]] = k[i];
                const Value to = b_.advance(row, flatten(k, bounds(extents)) * run * bytes(dtype_));
                const auto piece = [&](const Index& first, int count) {
                  if (contiguous > 0)
                    return copy(source_at(point), to, first,
                                static_cast<int>(std::bit_ceil<unsigned>(count)));
                  Indices at = point;
                  set_position(at, c_.domain, inner, first + Builder::lane(count));
                  store(to, first, w_.read(c_.rows.node, c_.rows.access.at(at), count));
                };
                loop_nest(b_, {run / lanes_}, {}, unroll, [&](const Indices& i, const Values&) {
                  piece(i[0] * lanes_, lanes_);
                  return Values{};
                });
                if (run % lanes_ != 0) piece(run / lanes_ * lanes_, static_cast<int>(run % lanes_));
                return Values{};
              });
    // A weight of zero does not cancel a NaN.
    if (is_float(dtype_) && overhang() > 0)
      store(row, c_.size(p_.k), b_.literal({dtype_, 0}, overhang()));
  }

  KernelWriter& w_;
  Builder& b_;
  const Matmul& p_;
  const Contraction& c_;
  DType dtype_;
  int lanes_;
  std::optional<Location> source_;  // if the rows can be read freely, and a little beyond
};

}  // namespace

Value write_im2col(KernelWriter& writer, const Matmul& matmul, const Indices& point,
                   const Index& first, const Index& count) {
  return Im2colWriter(writer, matmul).write(point, first, count);
}

}  // namespace ingot::cpu
