#include "ir/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "ir/elements.h"
#include "ir/error.h"
#include "ir/walk.h"

namespace ingot {
namespace {

/// The tensor without its repetitions.
Tensor stored_part(Tensor tensor) {
  for (int k = 0; k < tensor.rank(); ++k) {
    if (tensor.strides[k] == 0) tensor.shape[k] = std::min<int64_t>(tensor.shape[k], 1);
  }
  return tensor;
}

Tensor from_values(DType from, const void* values, size_t count, DType dtype, Dims shape) {
  expect(std::cmp_equal(count, element_count(shape)), "there is one value for each element");
  TensorBuffer result(dtype, std::move(shape));
  convert_elements(from, static_cast<const std::byte*>(values), dtype, result.data(),
                   static_cast<int64_t>(count));
  return result.tensor();
}

template <class Element>
std::vector<Element> to_values(const Tensor& tensor, DType dtype) {
  std::vector<Element> values(tensor.size());
  Reader(convert(tensor, dtype)).read(reinterpret_cast<std::byte*>(values.data()), tensor.size());
  return values;
}

/// The access over exactly these extents, which may be smaller than its variables' ranges.
Access narrowed(const Access& access, const Dims& shape) {
  return access.at(axes(to_shape(shape)));
}

}  // namespace

Tensor Tensor::borrow(DType dtype, Dims shape, const void* data,
                      std::shared_ptr<const void> owner) {
  Dims strides = row_major_strides(shape);
  return {dtype, std::move(shape), std::move(strides), static_cast<const std::byte*>(data),
          std::move(owner)};
}

Tensor Tensor::copy(DType dtype, Dims shape, const void* data) {
  const int64_t count = element_count(shape);
  return from_values(dtype, data, count, dtype, std::move(shape));
}

Tensor Tensor::splat(Scalar value, Dims shape) {
  const auto storage = std::make_shared<const uint64_t>(value.bits);
  Dims strides(shape.size(), 0);
  return {value.dtype, std::move(shape), std::move(strides),
          reinterpret_cast<const std::byte*>(storage.get()), storage};
}

Tensor Tensor::of(DType dtype, Dims shape, std::span<const double> values) {
  return from_values(DType::f64, values.data(), values.size(), dtype, std::move(shape));
}

Tensor Tensor::of_integers(DType dtype, Dims shape, std::span<const int64_t> values) {
  return from_values(DType::i64, values.data(), values.size(), dtype, std::move(shape));
}

int64_t Tensor::stored_size() const { return stored_part(*this).size(); }

bool Tensor::is_dense() const {
  if (size() == 0) return true;
  int64_t stride = 1;
  for (int k = rank() - 1; k >= 0; --k) {
    if (shape[k] != 1 && strides[k] != stride) return false;
    stride *= shape[k];
  }
  return true;
}

std::optional<Scalar> Tensor::as_splat() const {
  if (stored_size() != 1) return std::nullopt;
  return at(0);
}

Scalar Tensor::at(int64_t position) const {
  expect(position >= 0 && position < size(), "a position lies inside its tensor");
  int64_t offset = 0;
  for (int k = rank() - 1; k >= 0; --k) {
    offset += position % shape[k] * strides[k];
    position /= shape[k];
  }
  Scalar value{dtype};
  std::memcpy(&value.bits, data + (offset * bytes(dtype)), bytes(dtype));
  if (dtype == DType::boolean) value.bits = value.bits != 0 ? 1 : 0;
  return value;
}

std::vector<double> Tensor::to_doubles() const { return to_values<double>(*this, DType::f64); }

std::vector<int64_t> Tensor::to_integers() const { return to_values<int64_t>(*this, DType::i64); }

Tensor Tensor::dense() const {
  if (is_dense() && reinterpret_cast<uintptr_t>(data) % bytes(dtype) == 0) {
    return borrow(dtype, shape, data, owner);
  }
  TensorBuffer result(dtype, shape);
  Reader(*this).read(result.data(), size());
  return result.tensor();
}

TensorBuffer::TensorBuffer(DType dtype, Dims shape)
    // Large blocks from calloc are zero without being written to.
    : data_(static_cast<std::byte*>(
          std::calloc(std::max<int64_t>(element_count(shape), 1), bytes(dtype)))) {
  if (data_ == nullptr) throw std::bad_alloc();
  const std::shared_ptr<void> owner(data_, [](void* memory) { std::free(memory); });
  tensor_ = Tensor::borrow(dtype, std::move(shape), data_, owner);
}

void TensorBuffer::set(int64_t position, Scalar value) {
  expect(value.dtype == tensor_.dtype, "an element has its tensor's dtype");
  expect(position >= 0 && position < tensor_.size(), "a position lies inside its tensor");
  std::memcpy(data_ + (position * bytes(value.dtype)), &value.bits, bytes(value.dtype));
}

std::optional<Tensor> lazy_view(const Tensor& source, const Dims& shape, const Access& access) {
  if (element_count(shape) == 0) return TensorBuffer(source.dtype, shape).tensor();
  const Access exact = narrowed(access, shape);
  const Scalar fill{source.dtype, access.fill.bits};
  const auto never_holds = [](const Index& guard) { return guard.high() < 0; };
  if (source.size() == 0 || std::ranges::any_of(exact.guards, never_holds) ||
      (!exact.guards.empty() && source.as_splat() == fill)) {
    return Tensor::splat(fill, shape);
  }
  if (!exact.guards.empty()) return std::nullopt;

  const Index offset = address(exact, source.strides);
  Dims strides(shape.size(), 0);
  for (const Term& term : offset.terms()) {
    const Atom& atom = *term.atom;
    if (atom.kind != Atom::Kind::variable || atom.variable.kind != Variable::Kind::axis) {
      return std::nullopt;
    }
    strides.at(atom.variable.id) = term.coefficient;
  }
  return Tensor{source.dtype, shape, std::move(strides),
                source.data + (offset.constant() * bytes(source.dtype)), source.owner};
}

Tensor view(const Tensor& source, const Dims& shape, const Access& access) {
  if (std::optional<Tensor> lazy = lazy_view(source, shape, access)) return *std::move(lazy);
  const Access exact = narrowed(access, shape);
  const Access flat{{address(exact, source.strides)}, exact.guards, {}};
  Dims stored = shape;
  for (int k = 0; k < std::ssize(shape); ++k) {
    if (!flat.uses({Variable::Kind::axis, k, 0, shape[k] - 1})) stored[k] = 1;
  }
  TensorBuffer result(source.dtype, stored);
  Reader(source, stored, exact).read(result.data(), element_count(stored));
  return broadcast(result.tensor(), shape);
}

Tensor convert(const Tensor& source, DType dtype) {
  if (source.dtype == dtype) return source;
  constexpr int64_t chunk = 4096;
  const Tensor stored = stored_part(source);
  TensorBuffer result(dtype, stored.shape);
  Reader reader(stored);
  for (int64_t done = 0, size = stored.size(); done < size; done += chunk) {
    const int64_t count = std::min(chunk, size - done);
    convert_elements(source.dtype, reader.read(count), dtype, result.data() + (done * bytes(dtype)),
                     count);
  }
  return broadcast(result.tensor(), source.shape);
}

}  // namespace ingot
