#include "python/binding/array.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include "python/binding/error.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

PyArray_Descr* descriptor(const Port& port) {
  return reinterpret_cast<PyArray_Descr*>(port.dtype.ptr());
}

[[noreturn]] void refuse_dtype(nb::handle value, const Port& port) {
  fail("{} has dtype {}, but the model {} {}", port.label(),
       nb::str(nb::getattr(value, "dtype", nb::str("unknown"))).c_str(),
       port.role == INGOT_INPUT ? "takes" : "gives", nb::str(port.dtype).c_str());
}

/// Takes over a new reference, or throws the error of the call that gave none.
Array from_numpy(PyObject* object, const Port& port) {
  if (object == nullptr) throw nb::python_error();
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  Array result{.owner = nb::steal(object),
               .shape = {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)},
               .data = PyArray_DATA(array),
               .bytes = static_cast<size_t>(PyArray_NBYTES(array))};
  if (!PyArray_EquivTypes(PyArray_DESCR(array), descriptor(port))) refuse_dtype(object, port);
  return result;
}

bool is_dense(const nb::ndarray<nb::ro>& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); array.size() > 1 && axis-- > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) return false;
    stride *= static_cast<int64_t>(array.shape(axis));
  }
  return true;
}

Array from_dlpack(nb::handle value, const Port& port, const Gpu& gpu) {
  const nb::object device = value.attr("__dlpack_device__")();
  const int type = nb::cast<int>(device[0]);
  const bool is_host = type == nb::device::cpu::value || type == nb::device::cuda_host::value;
  if (!is_host) {
    if (type != nb::device::cuda::value)
      fail("{} is neither in host memory nor on a CUDA device", port.label());
    if (const int ordinal = nb::cast<int>(device[1]); ordinal != gpu.ordinal) {
      fail("{} is on CUDA device {}, but the model {}", port.label(), ordinal,
           gpu.ordinal < 0 ? "takes only host memory" : fmt::format("is on {}", gpu.ordinal));
    }
  }
  // The producer makes our stream wait for whatever it has queued.
  const nb::object capsule =
      is_host ? value.attr("__dlpack__")()
              : value.attr("__dlpack__")("stream"_a = reinterpret_cast<uintptr_t>(gpu.stream));
  const auto lease = nb::cast<nb::ndarray<nb::ro>>(capsule);
  if (lease.dtype() != port.dlpack_dtype) refuse_dtype(value, port);
  if (!is_dense(lease)) fail("{} is not contiguous in row-major order", port.label());
  return {.owner = nb::borrow(value),
          .shape = {lease.shape_ptr(), lease.shape_ptr() + lease.ndim()},
          .data = const_cast<void*>(lease.data()),
          .bytes = lease.nbytes(),
          .memory = is_host ? INGOT_HOST : INGOT_DEVICE,
          .lease = lease};
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Array Array::borrow(nb::handle value, const Port& port, const Gpu& gpu) {
  const bool is_numpy = PyArray_Check(value.ptr());
  if (!is_numpy && nb::hasattr(value, "__dlpack__")) return from_dlpack(value, port, gpu);
  if (is_numpy) {
    const auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
    if (PyArray_CHKFLAGS(array, port.role == INGOT_INPUT ? NPY_ARRAY_CARRAY_RO : NPY_ARRAY_CARRAY))
      return from_numpy(value.inc_ref().ptr(), port);
  }
  if (port.role != INGOT_INPUT)
    fail("{} is not a writable array, aligned and contiguous in row-major order", port.label());
  return from_numpy(PyArray_FromAny(value.ptr(), nullptr, 0, 0, NPY_ARRAY_CARRAY_RO, nullptr),
                    port);
}

Array Array::allocate(const Port& port, std::span<const int64_t> shape) {
  port.dtype.inc_ref();  // NumPy takes one over
  return from_numpy(
      PyArray_SimpleNewFromDescr(static_cast<int>(shape.size()), shape.data(), descriptor(port)),
      port);
}

ingot_tensor Array::tensor() const {
  static constexpr int64_t no_extents = 0;  // to the loader, a null shape is an unchecked one
  return {.data = data,
          .bytes = bytes,
          .shape = shape.empty() ? &no_extents : shape.data(),
          .rank = static_cast<uint32_t>(shape.size()),
          .memory = memory};
}

}  // namespace ingot::python
