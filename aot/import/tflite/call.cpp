#include "aot/import/tflite/call.h"

#include <array>

namespace ingot::tflite {
namespace {

const schema::Tensor& tensor_of(const Call& call, const flatbuffers::Vector<int32_t>* list,
                                size_t k, const char* what) {
  if (std::cmp_greater_equal(k, size_of(list)) || list->Get(k) < 0)
    fail("{} {} is missing", what, k);
  return *element(call.subgraph.tensors(), list->Get(k), "tensor");
}

}  // namespace

Value Call::operator[](size_t k) const {
  if (!has(k)) fail("input {} is missing", k);
  return inputs[k];
}

Indices Call::indices(size_t k) const {
  std::optional<Indices> values = folder.indices((*this)[k].id());
  if (values) return *std::move(values);
  std::string names;
  for (const int port : folder.inputs_behind(inputs[k].id())) {
    names += fmt::format(" '{}'", graph.inputs[port].name);
  }
  fail("input {} decides a shape, so it must be whole numbers that are known when compiling{}", k,
       names.empty() ? "" : "; it depends on" + names + ", which --bind can fix");
}

Dims Call::integers(size_t k) const {
  Dims values;
  for (const Index& index : indices(k)) values.push_back(ops::fixed(index));
  return values;
}

int64_t Call::integer(size_t k) const {
  const Dims values = integers(k);
  if (values.size() != 1) fail("input {} must be one number, not {}", k, values.size());
  return values[0];
}

Encoding Call::in(size_t k) const { return encoding_of(tensor_of(*this, op.inputs(), k, "input")); }

Encoding Call::out(size_t k) const {
  return encoding_of(tensor_of(*this, op.outputs(), k, "output"));
}

Encoding Call::intermediate(size_t k) const {
  return encoding_of(tensor_of(*this, op.intermediates(), k, "intermediate"));
}

const schema::Tensor& Call::output_tensor() const {
  return tensor_of(*this, op.outputs(), 0, "output");
}

bool Call::is_quantized() const { return in().is_quantized() && bits(in().dtype) <= 16; }

const void* Call::options(schema::Options type) const {
  if (op.options_type() == type && op.options() != nullptr) return op.options();
  // A table without fields: a four-byte vtable, then the distance back to it.
  alignas(4) static constexpr std::array<uint8_t, 8> empty_table{4, 0, 4, 0, 4, 0, 0, 0};
  return &empty_table[4];
}

}  // namespace ingot::tflite
