// The plain generator, and with it the only one for scatters and scans.
#include <algorithm>
#include <cmath>
#include <optional>

#include "passes/schedule/sort.h"
#include "passes/schedule/writer/generator.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot {
namespace {

/// Runs `body` in parallel along some axes of a domain. Its point is 0 along the others.
void in_parallel(KernelWriter& w, const Shape& domain, std::vector<int> parallel, int64_t work,
                 const PointBody& body) {
  const Problem& problem = w.problem;
  const Index written = problem.offsets({}).back();
  std::ranges::sort(parallel, {},
                    [&](int i) { return std::pair(-std::abs(step_along(written, i)), i); });
  const auto for_each_point = problem.target.is_gpu() ? gpu::for_each_point : cpu::for_each_point;
  for_each_point(w, extents_of(domain, parallel), work, [&](const Indices& coordinates) {
    Indices point(domain.size());
    for (size_t i = 0; i < parallel.size(); ++i) point[parallel[i]] = coordinates[i];
    body(point);
  });
}

std::vector<int> axes_except(const Shape& domain, const std::vector<int>& left_out) {
  std::vector<int> others;
  for (int i = 0; i < std::ssize(domain); ++i) {
    if (std::ranges::count(left_out, i) == 0) others.push_back(i);
  }
  return others;
}

Indices with(Indices point, int axis, const Index& coordinate) {
  point[axis] = coordinate;
  return point;
}

/// Where an update lands.
Access target_of(KernelWriter& w, const node::Scatter& scatter, const Indices& point) {
  return scatter.access.at(point).substitute([&](const Variable& v) {
    if (v.kind != Variable::Kind::loaded) return std::optional<Index>();
    return std::optional(w.clamped(w.read(w.problem.root().operands[2 + v.id], {point}), v));
  });
}

/// A compensated scatter-add. Any update may be an element's last, so each is carried at once, and
/// what the element could not hold waits in a workspace.
class Residuals {
 public:
  /// Whether `updates` that meet in one element would lose digits without it.
  static bool are_needed(const Node& root, int64_t updates) {
    return root.as<node::Scatter>()->combine == Op::add && is_float(root.dtype) && updates > 1 &&
           (is_storage_only(root.dtype) || Summation::of(root.dtype, updates).is_blocked());
  }

  explicit Residuals(KernelWriter& writer)
      : w_(writer),
        root_(writer.problem.root()),
        dtype_(root_.dtype == DType::f64 ? DType::f64 : DType::f32),
        memory_(writer.workspace(element_count(root_.shape) * bytes(dtype_))) {}

  void clear(const Indices& element) { w_.b.store(place(element), w_.b.literal({dtype_, 0})); }

  /// Gives the element's new value.
  Value add(const Indices& element, Value update) {
    Builder& b = w_.b;
    const Value waiting = b.load({dtype_}, place(element));
    const Value partial = b.compute(Op::add, {waiting, w_.convert(update, dtype_)});
    const Value before = w_.convert(w_.read_back(element), dtype_);
    const CompensatedSums sum = CompensatedSums{{partial}, {before}}.carried(w_);
    const Value stored = w_.convert(sum.totals[0], root_.dtype);
    Value left = sum.partials[0];
    if (root_.dtype != dtype_) {
      const Value cut = b.compute(Op::subtract, {sum.totals[0], w_.convert(stored, dtype_)});
      const Value is_finite =
          b.compute(Op::less, {b.compute(Op::abs, {cut}), b.like(cut, INFINITY)});
      left = b.compute(Op::select, {is_finite, b.compute(Op::add, {left, cut}), left});
    }
    b.store(place(element), left);
    return stored;
  }

 private:
  Value place(const Indices& element) {
    return w_.b.advance(memory_, flatten(element, bounds(root_.shape)) * bytes(dtype_));
  }

  KernelWriter& w_;
  const Node& root_;
  DType dtype_;
  Value memory_;
};

/// The outermost axis of a scatter's slices, if its updates are long ones that may meet. A CPU's
/// task then takes a run of that axis through each slice in turn, rather than one element through
/// all.
std::optional<int> slice_axis(const Problem& problem, const std::vector<int>& serial) {
  const Shape& domain = problem.group.domain;
  if (problem.target.is_gpu() || serial.empty()) return std::nullopt;
  for (int i = serial.back() + 1; i < std::ssize(domain); ++i) {
    if (domain[i].high() > 1) return i;
  }
  return std::nullopt;
}

void write_scatter(KernelWriter& w, const node::Scatter& scatter) {
  const Group& group = w.problem.group;
  const NodeIds& operands = w.problem.root().operands;
  constexpr int64_t run = 16;
  std::vector<int> serial = axes_except(group.domain, independent_axes(w.problem.graph, group));
  const int64_t meeting = element_count(extents_of(group.domain, serial));
  const std::optional<int> cut = slice_axis(w.problem, serial);
  Shape tasks = group.domain;
  Shape each = group.domain;
  std::vector<int> parallel = axes_except(group.domain, serial);
  if (cut) {
    tasks[*cut] = ceil_div(tasks[*cut], run);
    std::erase_if(parallel, [&](int i) { return i > *cut; });
    for (int i = *cut; i < std::ssize(each); ++i) serial.push_back(i);
  }
  std::optional<Residuals> residuals;
  if (Residuals::are_needed(w.problem.root(), meeting)) residuals.emplace(w);

  const auto for_each_update = [&](const Indices& first, const auto& body) {
    if (cut) each[*cut] = min(group.domain[*cut] - first[*cut] * run, run);
    loop_nest(w.b, extents_of(each, serial), {}, 1, [&](const Indices& coordinates, const Values&) {
      Indices point = first;
      for (size_t i = 0; i < serial.size(); ++i)
        point[serial[i]] = first[serial[i]] * run + coordinates[i];
      for (const Element& element : group.reductions) {
        w.define(element.node, Reduction(w, element).run({point}, 1)[0]);
      }
      const Access target = target_of(w, scatter, point);
      w.b.when(w.b.holds(target.guards), [&] { body(point, target.coordinates); });
      return Values{};
    });
  };
  const int64_t work = element_count(group.domain) /
                       std::max<int64_t>(element_count(extents_of(tasks, parallel)), 1);
  in_parallel(w, tasks, parallel, work, [&](const Indices& first) {
    if (residuals) {
      for_each_update(first, [&](const Indices&, const Indices& to) { residuals->clear(to); });
    }
    for_each_update(first, [&](const Indices& point, const Indices& to) {
      Value value = w.read(operands[1], {point});
      if (residuals) {
        value = residuals->add(to, value);
      } else if (scatter.combine) {
        value = w.apply(*scatter.combine, {w.read_back(to), value});
      }
      w.write(to, value);
    });
  });
}

void write_scan(KernelWriter& w, const node::Scan& scan) {
  Builder& b = w.b;
  const Node& root = w.problem.root();
  const Index& length = root.shape[scan.axis];
  const Summation summation =
      scan.op == Op::add ? Summation::of(root.dtype, length.high()) : Summation();
  in_parallel(
      w, root.shape, axes_except(root.shape, {scan.axis}), length.high(), [&](const Indices& row) {
        // Each result is the running value, plus the total of the blocks before if there is one.
        const auto run = [&](const Index& begin, const Index& end, const Values& first,
                             Value total) {
          return b.loop(begin, end, first, [&](const Index& i, const Values& so_far) {
            const Indices point = with(row, scan.axis, i);
            const Value next = w.apply(scan.op, {so_far[0], w.read(root.operands[0], {point})});
            w.write(point, total ? w.apply(Op::add, {total, next}) : next);
            return Values{next};
          });
        };
        const Value nothing = b.literal(identity(scan.op, root.dtype));
        if (!summation.is_blocked()) return void(run(0, length, {nothing}, {}));
        const int64_t count = summation.period(1);
        b.loop(0, ceil_div(length, count), {nothing, nothing},
               [&](const Index& block, const Values& all) {
                 CompensatedSums sum = CompensatedSums::of(all);
                 sum.partials = run(block * count, min((block + 1) * count, length), sum.partials,
                                    sum.totals[0]);
                 return sum.carried(w).all();
               });
      });
}

}  // namespace

void write_generic(KernelWriter& writer) {
  const Problem& problem = writer.problem;
  const Node& root = problem.root();
  if (problem.is_serial()) {
    if (const auto* scatter = root.as<node::Scatter>()) return write_scatter(writer, *scatter);
    if (const auto* scan = root.as<node::Scan>()) return write_scan(writer, *scan);
    return write_sort(writer);
  }
  int64_t work = element_count(extents_of(problem.group.domain, problem.group.column_axes));
  for (const Element& reduction : problem.group.reductions) {
    work += element_count(reduced_extents(problem.graph[reduction.node]));
  }
  in_parallel(writer, problem.group.domain, problem.row_axes(),
              work * (1 + std::ssize(problem.group.members)),
              [&](const Indices& point) { write_row(writer, point); });
}

}  // namespace ingot
