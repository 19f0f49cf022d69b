#include "ir/walk.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "ir/elements.h"
#include "ir/error.h"

namespace ingot {
namespace {

constexpr int64_t longest_block = 2048;
/// Shorter runs are copied faster an element at a time.
constexpr int64_t least_run = 8;

Access plain_access(const Dims& shape) {
  if (element_count(shape) == 0) return {Indices(shape.size()), {}, {}};
  return {axes(to_shape(shape)), {}, {}};
}

int64_t quotient(int64_t value, int64_t divisor) {
  const auto power = static_cast<uint64_t>(divisor);
  return std::has_single_bit(power) ? value >> std::countr_zero(power) : floor_div(value, divisor);
}

}  // namespace

Index address(const Access& access, const Dims& strides) {
  expect(access.coordinates.size() == strides.size(), "an access has its operand's rank");
  Index sum;
  for (size_t k = 0; k < strides.size(); ++k) sum = sum + access.coordinates[k] * strides[k];
  return sum;
}

Tensor broadcast(Tensor tensor, const Dims& shape) {
  for (int k = 0; k < tensor.rank(); ++k) {
    if (tensor.shape[k] != shape[k]) tensor.strides[k] = 0;
  }
  tensor.shape = shape;
  return tensor;
}

Walk::Walk(Dims space, const Index& value, const Indices& guards, std::span<const Tensor> indices)
    : space_(std::move(space)) {
  if (space_.empty()) space_.push_back(1);
  if (element_count(space_) == 0) return;
  for (const Tensor& index : indices) indices_.push_back(convert(index, DType::i64));

  split_ = static_cast<int>(space_.size()) - 1;
  while (split_ > 0 && row_length_ * space_[split_] <= longest_block) {
    row_length_ *= space_[split_--];
  }
  rows_ = std::min(space_[split_], longest_block / row_length_);

  value_ = add_sum(value);
  for (const Index& guard : guards) guards_.push_back(add_sum(guard));
  find_runs();
}

void Walk::find_runs() {
  const std::vector<int64_t>& table = sums_[value_].table;
  if (!sums_[value_].mixed.empty() || table.size() < 2) return;
  repeats_ = table[1] == table[0];
  run_length_ = std::ssize(table);
  for (int64_t i = 1; i < std::ssize(table) && run_length_ > 1; ++i) {
    if (table[i] - table[i - 1] != (repeats_ ? 0 : 1)) run_length_ = std::gcd(run_length_, i);
  }
}

int Walk::add_sum(const Index& index) {
  Sum sum;
  sum.base = sum.constant = index.constant();
  sum.table.resize(rows_ * row_length_);
  for (const Term& term : index.terms()) {
    const Atom& atom = *term.atom;
    if (atom.kind == Atom::Kind::variable && atom.variable.kind == Variable::Kind::axis) {
      add_axis(sum, atom.variable.id, term.coefficient);
    } else {
      add_function(sum, atom, term.coefficient);
    }
  }
  sum.least = *std::ranges::min_element(sum.table);
  sums_.push_back(std::move(sum));
  return static_cast<int>(sums_.size()) - 1;
}

void Walk::add_axis(Sum& sum, int number, int64_t coefficient) const {
  expect(number < std::ssize(space_), "an expression uses only the axes that there are");
  const int64_t within = number > split_ ? space_[number] : (number == split_ ? rows_ : 1);
  if (within < space_[number]) sum.outer_axes.push_back({coefficient, number});
  if (within == 1) return;
  sum.is_uniform = false;
  const int64_t repeats = element_count(std::span(space_).subspan(number + 1));
  for (auto entry = sum.table.begin(); entry != sum.table.end();) {
    for (int64_t coordinate = 0; coordinate < within; ++coordinate) {
      for (int64_t i = 0; i < repeats; ++i) *entry++ += coordinate * coefficient;
    }
  }
}

void Walk::add_function(Sum& sum, const Atom& atom, int64_t coefficient) {
  Function function{atom.kind, atom.variable, 0, 0, {}};
  if (atom.kind == Atom::Kind::variable) {
    expect(atom.variable.kind == Variable::Kind::loaded && atom.variable.id < std::ssize(indices_),
           "every variable has a value");
    const Tensor& index = indices_[atom.variable.id];
    function.left = function.right = add_sum(address(plain_access(index.shape), index.strides));
  } else {
    function.left = add_sum(atom.left);
    function.right = add_sum(atom.right);
  }
  const Sum& left = sums_[function.left];
  const Sum& right = sums_[function.right];
  const bool is_uniform = left.is_uniform && right.is_uniform;
  function.values.resize(is_uniform ? 1 : sum.table.size());
  sum.is_uniform = sum.is_uniform && is_uniform;
  if (!is_uniform && left.is_fixed() && right.is_fixed()) {
    compute(function);
    for (size_t i = 0; i < sum.table.size(); ++i) sum.table[i] += coefficient * function.values[i];
    return;
  }
  (is_uniform ? sum.outer : sum.mixed)
      .push_back({coefficient, static_cast<int>(functions_.size())});
  functions_.push_back(std::move(function));
}

void Walk::compute(Function& function) const {
  const int64_t base = sums_[function.left].base;
  const int64_t* offsets = sums_[function.left].offsets();
  const int64_t right = sums_[function.right].base;
  const int64_t* right_offsets = sums_[function.right].offsets();
  // The last block along an axis may be short, and nothing may be loaded from beyond it.
  const int64_t size = std::ssize(function.values);
  const int64_t count = position_.empty() ? size : std::min(size, length_);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t left = base + offsets[i];
    int64_t& value = function.values[i];
    switch (function.kind) {
      case Atom::Kind::divide: value = quotient(left, right); break;
      case Atom::Kind::modulo: value = left - (quotient(left, right) * right); break;
      case Atom::Kind::product: value = left * (right + right_offsets[i]); break;
      case Atom::Kind::quotient:
        value = floor_div(left, std::max<int64_t>(right + right_offsets[i], 1));
        break;
      case Atom::Kind::min: value = std::min(left, right + right_offsets[i]); break;
      case Atom::Kind::max: value = std::max(left, right + right_offsets[i]); break;
      case Atom::Kind::variable:
        value = std::clamp(load_element<int64_t>(indices_[function.variable.id].data, left),
                           function.variable.low, function.variable.high);
    }
  }
}

void Walk::update(Sum& sum) {
  const auto values = [&](int number) {
    Function& function = functions_[number];
    update(sums_[function.left]);
    if (function.right != function.left) update(sums_[function.right]);
    compute(function);
    return function.values.data();
  };
  sum.base = sum.constant;
  for (const auto& [coefficient, axis] : sum.outer_axes) sum.base += coefficient * position_[axis];
  for (const auto& [coefficient, function] : sum.outer) sum.base += coefficient * *values(function);
  if (!sum.mixed.empty()) sum.current = sum.table;
  for (const auto& [coefficient, function] : sum.mixed) {
    const int64_t* terms = values(function);
    for (int64_t i = 0; i < length_; ++i) sum.current[i] += coefficient * terms[i];
  }
}

bool Walk::advance() {
  if (position_.empty()) {
    position_.resize(split_ + 1);
    return true;
  }
  for (int axis = split_; axis >= 0; --axis) {
    position_[axis] += axis == split_ ? rows_ : 1;
    if (position_[axis] < space_[axis]) return true;
    position_[axis] = 0;
  }
  return false;
}

bool Walk::next() {
  if (sums_.empty() || !advance()) return false;
  length_ = std::min(rows_, space_[split_] - position_[split_]) * row_length_;
  update(sums_[value_]);
  masked_ = false;
  for (const int number : guards_) {
    Sum& guard = sums_[number];
    update(guard);
    if (guard.mixed.empty() && guard.base + guard.least >= 0) continue;
    if (!std::exchange(masked_, true)) mask_.assign(length_, 1);
    const int64_t threshold = -guard.base;
    const int64_t* offsets = guard.offsets();
    uint8_t* mask = mask_.data();
    for (int64_t i = 0, count = length_; i < count; ++i) mask[i] &= offsets[i] >= threshold ? 1 : 0;
  }
  return true;
}

Reader::Reader(Tensor source, const Dims& shape, const Access& access,
               std::span<const Tensor> indices)
    : source_(std::move(source)),
      fill_(access.fill.bits),
      // A gather from nothing has no element to clamp its indices to.
      walk_(shape, address(access, source_.strides),
            source_.size() == 0 ? Indices{-1} : access.guards, indices) {}

Reader::Reader(const Tensor& source) : Reader(source, source.shape, plain_access(source.shape)) {}

template <class Word>
void Reader::copy(std::byte* out, int64_t count) const {
  const std::byte* data = source_.data;
  const int64_t base = walk_.base();
  const int64_t* offsets = walk_.offsets() + used_;
  if (walk_.mask() != nullptr) {
    const uint8_t* mask = walk_.mask() + used_;
    const auto fill = static_cast<Word>(fill_);
    for (int64_t i = 0; i < count; ++i) {
      store_element(out, i, mask[i] != 0 ? load_element<Word>(data, base + offsets[i]) : fill);
    }
  } else if (const int64_t run = walk_.run_length(); run >= least_run) {
    constexpr int64_t size = sizeof(Word);
    for (int64_t i = 0, length = run - (used_ % run); i < count; i += length, length = run) {
      const int64_t end = std::min(i + length, count);
      if (walk_.repeats()) {
        const auto word = load_element<Word>(data, base + offsets[i]);
        for (int64_t k = i; k < end; ++k) store_element(out, k, word);
      } else {
        std::memcpy(out + (i * size), data + ((base + offsets[i]) * size), (end - i) * size);
      }
    }
  } else {
    for (int64_t i = 0; i < count; ++i) {
      store_element(out, i, load_element<Word>(data, base + offsets[i]));
    }
  }
}

void Reader::read(std::byte* out, int64_t count) {
  const int size = bytes(source_.dtype);
  while (count > 0) {
    if (used_ == walk_.length()) {
      expect(walk_.next(), "nothing is read beyond the end of a view");
      used_ = 0;
    }
    const int64_t run = std::min(count, walk_.length() - used_);
    switch (size) {
      case 1: copy<uint8_t>(out, run); break;
      case 2: copy<uint16_t>(out, run); break;
      case 4: copy<uint32_t>(out, run); break;
      default: copy<uint64_t>(out, run);
    }
    used_ += run;
    out += run * size;
    count -= run;
  }
}

const std::byte* Reader::read(int64_t count) {
  buffer_.resize(count * bytes(source_.dtype));
  read(buffer_.data(), count);
  return buffer_.data();
}

}  // namespace ingot
