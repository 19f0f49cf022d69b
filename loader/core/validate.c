/* Proves that every reference in a manifest is in bounds, so that nothing else has to check. */
#include "loader/core/core.h"

static const uint8_t record_sizes[INGOT_TABLE_COUNT] = {
    [INGOT_TABLE_STRINGS] = 1,
    [INGOT_TABLE_INDICES] = sizeof(uint32_t),
    [INGOT_TABLE_METADATA] = sizeof(ingot_format_metadata),
    [INGOT_TABLE_DIMENSIONS] = sizeof(ingot_format_dimension),
    [INGOT_TABLE_OPERATIONS] = sizeof(ingot_format_operation),
    [INGOT_TABLE_EXTENTS] = sizeof(ingot_format_extent),
    [INGOT_TABLE_TENSORS] = sizeof(ingot_format_tensor),
    [INGOT_TABLE_STATES] = sizeof(ingot_format_tensor),
    [INGOT_TABLE_ENTRIES] = sizeof(ingot_format_entry),
    [INGOT_TABLE_REQUIREMENTS] = sizeof(ingot_format_requirement),
    [INGOT_TABLE_KERNELS] = sizeof(ingot_format_kernel),
    [INGOT_TABLE_ARGUMENTS] = sizeof(ingot_format_argument),
    [INGOT_TABLE_COMMANDS] = sizeof(ingot_format_command),
    [INGOT_TABLE_PLANS] = sizeof(ingot_format_plan),
    [INGOT_TABLE_VARIANTS] = sizeof(ingot_format_variant),
};

/* A field that refers to another table: one offset into the strings, or else a range. */
typedef struct reference {
  uint8_t table;
  uint8_t field;
  uint8_t target;
  uint8_t longest; /* zero for no limit */
} reference;

#define REFERENCE(table, type, field, target, longest) \
  {INGOT_TABLE_##table, offsetof(ingot_format_##type, field), INGOT_TABLE_##target, longest}

static const reference references[] = {
    REFERENCE(METADATA, metadata, name, STRINGS, 0),
    REFERENCE(METADATA, metadata, value, STRINGS, 0),
    REFERENCE(DIMENSIONS, dimension, name, STRINGS, 0),
    REFERENCE(EXTENTS, extent, operations, OPERATIONS, 0),
    REFERENCE(TENSORS, tensor, name, STRINGS, 0),
    REFERENCE(TENSORS, tensor, extents, EXTENTS, INGOT_MAX_RANK),
    REFERENCE(STATES, tensor, name, STRINGS, 0),
    REFERENCE(STATES, tensor, extents, EXTENTS, INGOT_MAX_RANK),
    REFERENCE(ENTRIES, entry, name, STRINGS, 0),
    REFERENCE(ENTRIES, entry, inputs, TENSORS, 0),
    REFERENCE(ENTRIES, entry, outputs, TENSORS, 0),
    REFERENCE(REQUIREMENTS, requirement, name, STRINGS, 0),
    REFERENCE(KERNELS, kernel, name, STRINGS, 0),
    REFERENCE(COMMANDS, command, arguments, ARGUMENTS, INGOT_MAX_ARGUMENTS),
    REFERENCE(COMMANDS, command, dependencies, INDICES, 0),
    REFERENCE(PLANS, plan, commands, COMMANDS, 0),
    REFERENCE(VARIANTS, variant, name, STRINGS, 0),
    REFERENCE(VARIANTS, variant, sections, INDICES, INGOT_MAX_VARIANT_SECTIONS),
    REFERENCE(VARIANTS, variant, requirements, REQUIREMENTS, 0),
    REFERENCE(VARIANTS, variant, kernels, KERNELS, 0),
    REFERENCE(VARIANTS, variant, plans, PLANS, 0),
};

/* Small enough that the sums of a few sizes cannot overflow. */
#define LARGEST_SPACE (SIZE_MAX / 8)

static int tables_are_valid(const ingot_bundle* bundle) {
  const size_t size = (size_t)ingot_sections(bundle)->bytes;
  if (size < INGOT_TABLE_COUNT * sizeof(ingot_format_range)) return 0;
  for (int table = 0; table < INGOT_TABLE_COUNT; ++table) {
    const ingot_format_range* range = ingot_table(bundle, table);
    if (range->first % 8 || range->first > size || range->count >> 26 ||
        (size_t)range->count * record_sizes[table] > size - range->first) {
      return 0;
    }
  }
  const uint32_t text = ingot_table(bundle, INGOT_TABLE_STRINGS)->count;
  return text && !*ingot_string(bundle, text - 1) &&
         ingot_table(bundle, INGOT_TABLE_ENTRIES)->count &&
         ingot_table(bundle, INGOT_TABLE_DIMENSIONS)->count <= INGOT_MAX_DIMENSIONS;
}

static int references_are_valid(const ingot_bundle* bundle) {
  for (size_t i = 0; i < sizeof references / sizeof *references; ++i) {
    const reference* rule = references + i;
    const ingot_format_range* table = ingot_table(bundle, rule->table);
    const uint32_t limit = ingot_table(bundle, rule->target)->count;
    const uint8_t* field = bundle->manifest_ + table->first + rule->field;
    for (uint32_t record = 0; record < table->count; ++record) {
      const uint32_t* words = (const void*)(field + (size_t)record * record_sizes[rule->table]);
      const uint32_t count = rule->target == INGOT_TABLE_STRINGS ? 1 : words[1];
      if (words[0] > limit || count > limit - words[0]) return 0;
      if (rule->longest && count > rule->longest) return 0;
    }
  }
  return 1;
}

static int argument_is_valid(const ingot_bundle* bundle, const ingot_format_variant* variant,
                             const ingot_format_entry* entry, const ingot_format_plan* plan,
                             const ingot_format_argument* argument) {
  uint64_t size = (uint64_t)4 * INGOT_MAX_DIMENSIONS;
  /* That back end checks its images itself. */
  if (argument->space == INGOT_SPACE_IMAGE) return variant->backend == INGOT_BACKEND_OPENCL;
  if (argument->space == INGOT_SPACE_STATUS) return bundle->checks_ && !ingot_offset(argument);
  if (argument->space == INGOT_SPACE_CONSTANTS) {
    if (argument->index < INGOT_SLOT_CONSTANTS || argument->index >= variant->sections.count) {
      return 0;
    }
    size = ingot_slot(bundle, variant, argument->index)->bytes;
  } else if (argument->space == INGOT_SPACE_STATE) {
    size = variant->state_bytes;
  } else if (argument->space == INGOT_SPACE_ARENA) {
    size = plan->arena_bytes;
  } else if (argument->space < INGOT_SPACE_DIMENSIONS) {
    const ingot_format_range* range =
        argument->space == INGOT_SPACE_INPUT ? &entry->inputs : &entry->outputs;
    if (argument->index >= range->count) return 0;
    size = INGOT_RECORDS(bundle, ingot_format_tensor, TENSORS)[range->first + argument->index]
               .max_bytes;
  }
  return argument->space <= INGOT_SPACE_DIMENSIONS && ingot_offset(argument) <= size;
}

static int plan_is_valid(const ingot_bundle* bundle, const ingot_format_variant* variant,
                         const ingot_format_entry* entry, const ingot_format_plan* plan) {
  if ((plan->arena_bytes | plan->scratch_bytes) > LARGEST_SPACE) return 0;
  const ingot_format_command* command =
      INGOT_RECORDS(bundle, ingot_format_command, COMMANDS) + plan->commands.first;
  uint32_t ends[INGOT_MAX_REPEAT_DEPTH + 1];
  uint32_t depth = 0;
  ends[0] = plan->commands.count;
  for (uint32_t i = 0; i < ends[0]; ++i, ++command) {
    const ingot_format_argument* arguments = ingot_arguments(bundle, command);
    for (uint32_t k = 0; k < command->arguments.count; ++k) {
      if (!argument_is_valid(bundle, variant, entry, plan, arguments + k)) return 0;
    }
    for (uint32_t k = 0; k < command->dependencies.count; ++k) {
      if (INGOT_RECORDS(bundle, uint32_t, INDICES)[command->dependencies.first + k] >= i) return 0;
    }
    while (ends[depth] == i) --depth;
    if (command->kind == INGOT_COMMAND_LAUNCH) {
      if (command->operand >= variant->kernels.count) return 0;
      continue;
    }
    if (command->kind != INGOT_COMMAND_REPEAT || depth == INGOT_MAX_REPEAT_DEPTH ||
        command->body >= ends[depth] - i || command->operand > INT32_MAX ||
        (command->arguments.count &&
         (arguments->space != INGOT_SPACE_ARENA || ingot_offset(arguments) == plan->arena_bytes))) {
      return 0;
    }
    ends[++depth] = i + 1 + command->body;
  }
  return 1;
}

INGOT_OUTLINED static int variant_is_valid(const ingot_bundle* bundle,
                                           const ingot_format_variant* variant) {
  const ingot_format_header* header = (const void*)bundle->bytes_;
  if (variant->sections.count < INGOT_SLOT_CONSTANTS || variant->state_bytes > LARGEST_SPACE ||
      variant->plans.count != ingot_table(bundle, INGOT_TABLE_ENTRIES)->count) {
    return 0;
  }
  const uint32_t* slots = INGOT_RECORDS(bundle, uint32_t, INDICES) + variant->sections.first;
  for (uint32_t i = 0; i < variant->sections.count; ++i) {
    if (slots[i] >= header->section_count) return 0;
  }
  if (ingot_sections(bundle)[slots[INGOT_SLOT_STATE]].bytes > variant->state_bytes) return 0;
  const ingot_format_kernel* kernel =
      INGOT_RECORDS(bundle, ingot_format_kernel, KERNELS) + variant->kernels.first;
  for (uint32_t i = 0; i < variant->kernels.count; ++i, ++kernel) {
    if (kernel->offset >= ingot_sections(bundle)[slots[INGOT_SLOT_CODE]].bytes ||
        kernel->scalar_count > INGOT_MAX_REPEAT_DEPTH) {
      return 0;
    }
  }
  const ingot_format_entry* entries = INGOT_RECORDS(bundle, ingot_format_entry, ENTRIES);
  const ingot_format_plan* plans =
      INGOT_RECORDS(bundle, ingot_format_plan, PLANS) + variant->plans.first;
  for (uint32_t i = 0; i < variant->plans.count; ++i) {
    if (!plan_is_valid(bundle, variant, entries + i, plans + i)) return 0;
  }
  return 1;
}

int ingot_manifest_is_valid(const ingot_bundle* bundle) {
  if (!tables_are_valid(bundle) || !references_are_valid(bundle)) return 0;
  const ingot_format_variant* variants = INGOT_RECORDS(bundle, ingot_format_variant, VARIANTS);
  for (uint32_t i = 0; i < ingot_table(bundle, INGOT_TABLE_VARIANTS)->count; ++i) {
    if (!variant_is_valid(bundle, variants + i)) return 0;
  }
  return 1;
}
