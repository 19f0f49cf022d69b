/* The layout of a .bundle file, for the writer and the loader alike.
 *
 * Everything is little-endian and naturally aligned, with no hidden padding, so a bundle is read
 * where it lies. Reserved fields are written as zero. docs/bundle-format.md is the specification.
 *
 *   header | section table | sections, in table order | signature and its checksum, if signed
 */
#ifndef INGOT_FORMAT_H
#define INGOT_FORMAT_H

#include <stdint.h>

#define INGOT_MAGIC_LOW 0x474e4989u  /* "\x89ING" */
#define INGOT_MAGIC_HIGH 0x0a0d544fu /* "OT\r\n": a transfer in text mode breaks it */
#define INGOT_FORMAT_VERSION 1

#define INGOT_MAX_ARGUMENTS 64
#define INGOT_MAX_REPEAT_DEPTH 4
#define INGOT_MAX_EXPRESSION_DEPTH 16
#define INGOT_MAX_VARIANT_SECTIONS 16
#define INGOT_CPU_FEATURE_WORDS 8

/* ---- The container. Checksums are XXH32 with a seed of zero. ---- */

typedef struct ingot_format_header {
  uint32_t magic[2];
  uint32_t version;
  uint32_t checksum;      /* from the next field to the end of the section table */
  uint64_t content_bytes; /* the whole file, less the signature and its checksum */
  uint32_t section_count;
  uint32_t signature_bytes; /* zero when unsigned */
} ingot_format_header;

enum {
  INGOT_SECTION_MANIFEST = 1, /* always section 0, and never compressed */
  INGOT_SECTION_CODE = 2,
  INGOT_SECTION_CONSTANTS = 3,
  INGOT_SECTION_STATE = 4,
  INGOT_SECTION_CHECKS = 5, /* each check's message, ending in NUL; never compressed */
  /* A loader refuses a kind that it does not know, unless this bit is set in it. */
  INGOT_SECTION_OPTIONAL = 0x8000,
  INGOT_SECTION_NOTES = 0x8001, /* JSON for tools: provenance, kernel names and costs */
  INGOT_SECTION_CUBIN = 0x8002  /* a CUDA variant's PTX, assembled for its level */
};

enum { INGOT_COMPRESSION_NONE = 0, INGOT_COMPRESSION_ZSTD = 1 };

typedef struct ingot_format_section {
  uint64_t offset;
  uint64_t stored_bytes;
  uint64_t bytes;    /* once decompressed */
  uint32_t checksum; /* of the stored bytes and the padding before them */
  uint16_t kind;
  uint8_t compression;
  uint8_t alignment_log2; /* what the contents need in memory */
} ingot_format_section;

/* ---- The manifest: one ingot_format_range a table (byte offset, record count), then the tables.
 * A `name` is an offset into the strings; every other range counts records of another table. ----
 */

typedef struct ingot_format_range {
  uint32_t first;
  uint32_t count;
} ingot_format_range;

enum {
  INGOT_TABLE_STRINGS, /* char; UTF-8, each ending in NUL */
  INGOT_TABLE_INDICES, /* uint32_t */
  INGOT_TABLE_METADATA,
  INGOT_TABLE_DIMENSIONS,
  INGOT_TABLE_OPERATIONS,
  INGOT_TABLE_EXTENTS,
  INGOT_TABLE_TENSORS,
  INGOT_TABLE_STATES, /* ingot_format_tensor */
  INGOT_TABLE_ENTRIES,
  INGOT_TABLE_REQUIREMENTS,
  INGOT_TABLE_KERNELS,
  INGOT_TABLE_ARGUMENTS,
  INGOT_TABLE_COMMANDS,
  INGOT_TABLE_PLANS,
  INGOT_TABLE_VARIANTS,
  INGOT_TABLE_COUNT
};

typedef struct ingot_format_metadata {
  uint32_t name;
  uint32_t value; /* a string */
} ingot_format_metadata;

/* A bundle for several devices has this dimension, and these two names in its metadata. */
#define INGOT_DEVICE_DIMENSION "ingot.device"
#define INGOT_SHARD_AXES "ingot.shard_axes"
#define INGOT_SHARD_ROWS "ingot.shard_rows"
#define INGOT_MAX_DEVICES 64

typedef struct ingot_format_dimension {
  uint32_t name;
  int32_t min;
  int32_t max;
} ingot_format_dimension;

enum {
  INGOT_PUSH_CONSTANT,
  INGOT_PUSH_DIMENSION,
  INGOT_ADD,
  INGOT_MULTIPLY,
  INGOT_FLOOR_DIVIDE,
  INGOT_MODULO,
  INGOT_MIN,
  INGOT_MAX
};

/* One step of a postfix program over 32-bit integers. Only the pushes use `value`. */
typedef struct ingot_format_operation {
  uint32_t code;
  int32_t value;
} ingot_format_operation;

typedef struct ingot_format_extent {
  ingot_format_range operations; /* none when the extent is always `bound` */
  uint32_t bound;
} ingot_format_extent;

typedef struct ingot_format_tensor {
  uint32_t name;
  uint16_t dtype; /* an ingot_dtype */
  uint16_t element_bytes;
  ingot_format_range extents;
  uint64_t max_bytes;
  float scale; /* zero unless quantized */
  int32_t zero_point;
} ingot_format_tensor;

typedef struct ingot_format_entry {
  uint32_t name;
  ingot_format_range inputs; /* tensors */
  ingot_format_range outputs;
  uint32_t dimensions; /* a bit for each that needs a value although no shape may use it */
} ingot_format_entry;

/* What each word of ingot_cpu.features holds, by architecture. */
enum {
  INGOT_X86_LEAF1_ECX = 0,
  INGOT_X86_LEAF7_EBX = 1,
  INGOT_X86_LEAF7_ECX = 2,
  INGOT_X86_LEAF7_EDX = 3,
  INGOT_X86_LEAF7_1_EAX = 4,
  INGOT_X86_EXTENDED_ECX = 5,
  INGOT_X86_XCR0 = 6,
  INGOT_X86_LEAF7_1_EDX = 7,
  INGOT_HWCAP = 0, /* on Arm and RISC-V, numbered as Linux's AT_HWCAP and AT_HWCAP2 */
  INGOT_HWCAP2 = 1,
  INGOT_CORTEX_M = 2 /* the bits below */
};

enum {
  INGOT_CORTEX_M_THUMB2 = 1,
  INGOT_CORTEX_M_DSP = 2,
  INGOT_CORTEX_M_FLOAT = 4,
  INGOT_CORTEX_M_DOUBLE = 8,
  INGOT_CORTEX_M_MVE = 16,
  INGOT_CORTEX_M_MVE_FLOAT = 32,
  INGOT_CORTEX_M_V8 = 64,
  INGOT_CORTEX_M_FLOAT_V5 = 128
};

/* Met when every bit of `mask` is set in that word. The name is for messages. */
typedef struct ingot_format_requirement {
  uint32_t name;
  uint32_t word;
  uint32_t mask;
} ingot_format_requirement;

enum { INGOT_KERNEL_OVERLAPS = 1 /* built for programmatic dependent launch */ };

typedef struct ingot_format_kernel {
  uint32_t name;         /* the GPU function's */
  uint32_t offset;       /* in the CPU image, without the Thumb bit */
  uint32_t grid[3];      /* on the CPU, grid[0] is the tile count */
  uint32_t shared_bytes; /* on a microcontroller, the stack that the kernel takes */
  uint16_t block[3];
  uint8_t scalar_count;
  uint8_t flags;
} ingot_format_kernel;

enum {
  INGOT_SPACE_CONSTANTS, /* `index` is a position in the variant's list of sections */
  INGOT_SPACE_STATE,
  INGOT_SPACE_ARENA,
  INGOT_SPACE_INPUT, /* `index` says which */
  INGOT_SPACE_OUTPUT,
  INGOT_SPACE_DIMENSIONS, /* one int32_t a dimension */
  INGOT_SPACE_IMAGE,      /* OpenCL only: `index` says which of the variant's */
  INGOT_SPACE_STATUS      /* one uint32_t, which a failed check sets to its number, from 1 */
};

typedef struct ingot_format_argument {
  uint32_t offset_low;
  uint8_t offset_high;
  uint8_t space;
  uint16_t index;
} ingot_format_argument;

/* An RGBA image2d. */
typedef struct ingot_format_image {
  uint32_t width;
  uint32_t height;
  uint32_t channel_bytes; /* 2 for f16, 4 for f32 */
  /* Its rows, end to end among the constants; or, for working memory, the start of the arena. */
  ingot_format_argument contents;
} ingot_format_image;

/* The places where a kernel reads an image. Only tools use this. */
typedef struct ingot_format_image_reads {
  uint32_t all;
  uint32_t gated;
} ingot_format_image_reads;

enum { INGOT_COMMAND_LAUNCH, INGOT_COMMAND_REPEAT };
enum { INGOT_LAUNCH_BARRIER = 1 /* waits for every earlier launch */ };

typedef struct ingot_format_command {
  uint8_t kind;
  uint8_t flags;
  uint16_t reserved;
  uint32_t operand; /* a launch's kernel, within the variant; a repeat's trip count */
  uint32_t body;    /* how many of the following commands a repeat covers */
  /* A repeat may have one argument: an arena byte that ends it when zero. */
  ingot_format_range arguments;
  ingot_format_range dependencies; /* indices: earlier commands, within the plan */
} ingot_format_command;

/* How one variant runs one entry point. */
typedef struct ingot_format_plan {
  uint64_t arena_bytes;
  uint64_t scratch_bytes; /* for each worker */
  ingot_format_range commands;
} ingot_format_plan;

enum {
  INGOT_ARCHITECTURE_NONE,
  INGOT_ARCHITECTURE_X86_64,
  INGOT_ARCHITECTURE_AARCH64,
  INGOT_ARCHITECTURE_ARM,
  INGOT_ARCHITECTURE_CORTEX_M,
  INGOT_ARCHITECTURE_RISCV64,
  INGOT_ARCHITECTURE_RISCV32
};

enum {
  INGOT_VARIANT_EXACT_LEVEL = 1, /* runs on that compute capability alone, as sm_90a does */
  /* After its list of sections, the indices hold an arena offset for each record of the tensors. */
  INGOT_VARIANT_IO_IN_ARENA = 2,
  /* After its list of sections, the indices hold a count, that many ingot_format_image, and an
   * ingot_format_image_reads for each kernel. */
  INGOT_VARIANT_IMAGES = 4
};

/* Positions in a variant's list of sections. The initial state may be shorter than the state. */
enum { INGOT_SLOT_CODE, INGOT_SLOT_STATE, INGOT_SLOT_CONSTANTS };

typedef struct ingot_format_variant {
  uint32_t name;   /* the target's */
  uint8_t backend; /* an ingot_backend */
  uint8_t architecture;
  uint16_t flags;
  uint32_t level; /* higher is better within a back end; for CUDA, the least compute capability */
  uint32_t cubin; /* the number of that section, or zero */
  uint64_t state_bytes;
  ingot_format_range sections; /* indices */
  ingot_format_range requirements;
  ingot_format_range kernels;
  ingot_format_range plans; /* one an entry point */
} ingot_format_variant;

/* x86-64 kernels follow the System V convention, on Windows too. */
#if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))
#define INGOT_KERNEL_CONVENTION __attribute__((sysv_abi))
#else
#define INGOT_KERNEL_CONVENTION
#endif

/* scalars[d] is the trip number of the enclosing repeat at depth d. */
typedef void INGOT_KERNEL_CONVENTION ingot_cpu_kernel(void* const* arguments,
                                                      const int32_t* scalars, uint32_t tile_begin,
                                                      uint32_t tile_end, void* scratch);

#endif
