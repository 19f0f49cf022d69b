/* The helpers that back ends share. */
#include "loader/backends/backend.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* CPU code is always copied: it then runs from a file system mounted noexec, and cannot change
 * after it has been checked. */
ingot_status ingot_place_sections(ingot_model* model, ingot_error* error) {
  const ingot_bundle* bundle = &model->bundle;
  const int on_cpu = model->backend == INGOT_BACKEND_CPU;
  for (uint32_t slot = 0; slot < model->variant_->sections.count; ++slot) {
    const ingot_format_section* section = ingot_slot(bundle, model->variant_, slot);
    const size_t bytes = (size_t)section->bytes;
    const size_t alignment = on_cpu ? (size_t)1 << section->alignment_log2 : 1;
    const int is_executable = on_cpu && slot == INGOT_SLOT_CODE;
    const uint8_t* stored = bundle->bytes_ + section->offset;
    model->sections_[slot] = stored;
    if (!section->compression && !is_executable && (uintptr_t)stored % alignment == 0) continue;

    const size_t room = bytes + alignment;
    uint8_t* memory = ingot_map(room);
    if (!memory) return ingot_fail(error, INGOT_ERROR_MEMORY, "cannot allocate %z bytes", room);
    model->host_->copies[slot] = memory;
    model->host_->copy_bytes[slot] = room;
    uint8_t* copy = memory + (0 - (uintptr_t)memory) % alignment;
    model->sections_[slot] = copy;
    if (section->compression) {
      const ingot_status status = ingot_decompress(bundle, section, copy, error);
      if (status) return status;
    } else {
      memcpy(copy, stored, bytes);
    }
    const ingot_status status = ingot_protect(memory, room, is_executable, error);
    if (status) return status;
    if (is_executable) __builtin___clear_cache((char*)copy, (char*)copy + bytes);
  }
  return INGOT_OK;
}

static int contains_in_any_case(const char* text, const char* part) {
  for (; *text; ++text) {
    size_t i = 0;
    while (part[i] && tolower((unsigned char)text[i]) == tolower((unsigned char)part[i])) ++i;
    if (!part[i]) return 1;
  }
  return 0;
}

int ingot_device_matches(const char* wanted, uint32_t number, const char* name) {
  if (!wanted || !*wanted) return 1;
  /* Longer numbers, such as 4090 or 630, are names. */
  const size_t digits = strspn(wanted, "0123456789");
  if (!wanted[digits] && digits <= 2) return strtoul(wanted, NULL, 10) == number;
  return contains_in_any_case(name, wanted);
}

size_t ingot_call_bytes(const ingot_call* call, ingot_role role, uint32_t index) {
  ingot_tensor_info info;
  return ingot_current_tensor(call->context, call->entry, role, index, &info, NULL) ? 0
                                                                                    : info.bytes;
}

uint64_t* ingot_profile_counter(const ingot_context* context, const ingot_format_command* launch) {
  return context->profile_ +
         (launch - INGOT_RECORDS(&context->model->bundle, ingot_format_command, COMMANDS));
}
