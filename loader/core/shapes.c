/* Variable dimensions: evaluates extents, infers dimensions from shapes, and checks tensors. */
#include "loader/core/core.h"

INGOT_OUTLINED static uint32_t combine(uint32_t code, int32_t left, int32_t right) {
  if (code == INGOT_ADD) return (uint32_t)left + (uint32_t)right;
  if (code == INGOT_MULTIPLY) return (uint32_t)left * (uint32_t)right;
  if (code >= INGOT_MIN) return (uint32_t)((left < right) == (code == INGOT_MIN) ? left : right);
  /* For a negative x, floor(x / d) is ~(~x / d). */
  const uint32_t flip = left < 0 ? UINT32_MAX : 0;
  size_t remainder;
  const uint32_t quotient =
      flip ^ (uint32_t)ingot_divide(flip ^ (uint32_t)left, (uint32_t)right, &remainder);
  return code == INGOT_FLOOR_DIVIDE ? quotient : (uint32_t)left - quotient * (uint32_t)right;
}

static ingot_status unknown_dimension(const ingot_bundle* bundle, uint32_t index,
                                      ingot_error* error) {
  return ingot_fail(
      error, INGOT_ERROR_ARGUMENT, "dimension '%s' has no value",
      ingot_string(bundle, INGOT_RECORDS(bundle, ingot_format_dimension, DIMENSIONS)[index].name));
}

static ingot_status evaluate(const ingot_context* context, const ingot_format_extent* extent,
                             int64_t* result, ingot_error* error) {
  const ingot_bundle* bundle = &context->model->bundle;
  const ingot_format_operation* step =
      INGOT_RECORDS(bundle, ingot_format_operation, OPERATIONS) + extent->operations.first;
  const ingot_format_operation* end = step + extent->operations.count;
  int32_t stack[INGOT_MAX_EXPRESSION_DEPTH];
  uint32_t depth = 0;
  for (; step < end; ++step) {
    int32_t value = step->value;
    if (step->code >= INGOT_ADD) {
      if (depth < 2) break;
      depth -= 2;
      value = (int32_t)combine(step->code, stack[depth], stack[depth + 1]);
    } else if (step->code == INGOT_PUSH_DIMENSION) {
      if ((uint32_t)value >= bundle->dimension_count) break;
      if (!(context->known_ >> value & 1)) return unknown_dimension(bundle, (uint32_t)value, error);
      value = context->dimensions_[value];
    }
    if (depth == INGOT_MAX_EXPRESSION_DEPTH) break;
    stack[depth++] = value;
  }
  if (step != end || depth != 1 || (uint32_t)stack[0] > extent->bound) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "the dimensions give an impossible shape");
  }
  *result = (uint32_t)stack[0];
  return INGOT_OK;
}

static const ingot_format_extent* extents_of(const ingot_bundle* bundle,
                                             const ingot_format_tensor* record) {
  return INGOT_RECORDS(bundle, ingot_format_extent, EXTENTS) + record->extents.first;
}

ingot_status ingot_current_tensor(const ingot_context* context, uint32_t entry, ingot_role role,
                                  uint32_t index, ingot_tensor_info* info, ingot_error* error) {
  const ingot_bundle* bundle = &context->model->bundle;
  if (ingot_describe_tensor(bundle, entry, role, index, info)) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "no such %s", "tensor");
  }
  if (!info->variable) return INGOT_OK;
  const ingot_format_tensor* record = ingot_tensor_record(bundle, entry, role, index);
  size_t bytes = record->element_bytes;
  for (uint32_t axis = 0; axis < info->rank; ++axis) {
    if (info->variable >> axis & 1) {
      const ingot_status status =
          evaluate(context, extents_of(bundle, record) + axis, info->shape + axis, error);
      if (status) return status;
    }
    bytes *= (size_t)info->shape[axis];
  }
  if (bytes < info->bytes) info->bytes = bytes;
  return INGOT_OK;
}

INGOT_OUTLINED ingot_status ingot_set_dimension(ingot_context* context, uint32_t index,
                                                int64_t value, ingot_error* error) {
  ingot_dimension_info info;
  if (ingot_describe_dimension(&context->model->bundle, index, &info)) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "no such %s", "dimension");
  }
  if (value < info.min || value > info.max) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "dimension '%s' is %z, outside %u..%u",
                      info.name, (size_t)value, (uint32_t)info.min, (uint32_t)info.max);
  }
  context->dimensions_[index] = (int32_t)value;
  context->known_ |= 1u << index;
  return INGOT_OK;
}

static void explain_shape(ingot_error* error, const char* before, const int64_t* shape,
                          uint32_t rank) {
  ingot_explain(error, "%s [", before);
  for (uint32_t axis = 0; axis < rank; ++axis) {
    ingot_explain(error, axis ? ", %z" : "%z", (size_t)shape[axis]);
  }
  ingot_explain(error, "]");
}

static int has_shape(const ingot_tensor* tensor, const ingot_tensor_info* info) {
  if (tensor->rank != info->rank) return 0;
  for (uint32_t axis = 0; axis < info->rank; ++axis) {
    if (tensor->shape[axis] != info->shape[axis]) return 0;
  }
  return 1;
}

ingot_status ingot_check_tensors(const ingot_context* context, uint32_t entry, ingot_role role,
                                 const ingot_tensor* tensor, uint32_t count, ingot_error* error) {
  const ingot_model* model = context->model;
  const char* kind = role == INGOT_INPUT ? "input" : "output";
  if (entry >= model->bundle.entry_count) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "no such %s", "entry point");
  }
  const ingot_format_entry* record =
      INGOT_RECORDS(&model->bundle, ingot_format_entry, ENTRIES) + entry;
  for (uint32_t i = 0; i < model->bundle.dimension_count; ++i) {
    if ((record->dimensions & ~context->known_) >> i & 1)
      return unknown_dimension(&model->bundle, i, error);
  }
  const uint32_t needed = role == INGOT_INPUT ? record->inputs.count : record->outputs.count;
  if (count != needed) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "%ss: got %u, need %u", kind, count, needed);
  }
  for (uint32_t i = 0; i < count; ++i, ++tensor) {
    ingot_tensor_info info;
    const ingot_status status = ingot_current_tensor(context, entry, role, i, &info, error);
    if (status) return status;
    /* Bits set here must be clear in the address. Host data for a GPU is copied, so any will do. */
    size_t mask = ingot_tensor_record(&model->bundle, entry, role, i)->element_bytes - 1u;
    if (ingot_backend_of(model) != INGOT_BACKEND_CPU) mask = tensor->memory ? 15 : 0;
    const int is_handle = ingot_backend_of(model) == INGOT_BACKEND_OPENCL;
    const uintptr_t address = (is_handle ? 0 : (uintptr_t)tensor->data) + tensor->offset;
    const int is_exact = role == INGOT_INPUT && !tensor->shape;

    if (tensor->dtype && tensor->dtype != info.dtype) {
      ingot_fail(error, INGOT_ERROR_ARGUMENT, "%s '%s' has dtype %u, not %u", kind, info.name,
                 (uint32_t)tensor->dtype, (uint32_t)info.dtype);
    } else if (tensor->shape && !has_shape(tensor, &info)) {
      ingot_fail(error, INGOT_ERROR_ARGUMENT, "%s '%s' has", kind, info.name);
      explain_shape(error, " shape", tensor->shape, tensor->rank);
      explain_shape(error, ", not", info.shape, info.rank);
    } else if (tensor->bytes < info.bytes || (is_exact && tensor->bytes != info.bytes)) {
      ingot_fail(error, INGOT_ERROR_ARGUMENT, "%s '%s' has %z bytes, not %z", kind, info.name,
                 tensor->bytes, info.bytes);
    } else if (info.bytes && (!tensor->data || address & mask)) {
      ingot_fail(error, INGOT_ERROR_ARGUMENT, "%s is null or misaligned", info.name);
    } else {
      continue;
    }
    return INGOT_ERROR_ARGUMENT;
  }
  return INGOT_OK;
}

ingot_status ingot_prepare(ingot_context* context, uint32_t entry, const ingot_tensor* inputs,
                           uint32_t input_count, ingot_error* error) {
  const ingot_bundle* bundle = &context->model->bundle;
  /* Backwards, so that where inputs disagree the first decides and a later one is blamed. */
  for (uint32_t i = input_count; i-- > 0;) {
    const ingot_format_tensor* record = ingot_tensor_record(bundle, entry, INGOT_INPUT, i);
    if (!record || !inputs[i].shape || inputs[i].rank != record->extents.count) continue;
    for (uint32_t axis = 0; axis < inputs[i].rank; ++axis) {
      const ingot_format_range* program = &extents_of(bundle, record)[axis].operations;
      const ingot_format_operation* step =
          INGOT_RECORDS(bundle, ingot_format_operation, OPERATIONS) + program->first;
      int64_t value = inputs[i].shape[axis];
      /* A multiple, such as 32 k, gives the dimension too. Any rest shows as a wrong shape. */
      const int is_multiple = program->count == 3 && step[2].code == INGOT_MULTIPLY &&
                              step[1].code == INGOT_PUSH_CONSTANT;
      if (is_multiple) value = combine(INGOT_FLOOR_DIVIDE, (int32_t)value, step[1].value);
      if ((is_multiple || program->count == 1) && step->code == INGOT_PUSH_DIMENSION &&
          ingot_set_dimension(context, (uint32_t)step->value, value, error)) {
        return INGOT_ERROR_ARGUMENT;
      }
    }
  }
  return ingot_check_tensors(context, entry, INGOT_INPUT, inputs, input_count, error);
}
