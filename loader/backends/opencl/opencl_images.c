/* Images for the OpenCL back end. The model holds those with weights, and each context its own
 * working ones. The core does not look at their records, so they are checked here. */
#include <math.h>
#include <stdlib.h>

#include "loader/backends/opencl/opencl_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

/* Calls `visit` for each argument of the variant, until it returns zero. */
static int opencl_all_arguments(const ingot_model* model, uint32_t value,
                                int (*visit)(const ingot_format_argument*, uint32_t)) {
  for (uint32_t entry = 0; entry < model->bundle.entry_count; ++entry) {
    const ingot_format_range* range = &ingot_plan(model, entry)->commands;
    const ingot_format_command* command =
        INGOT_RECORDS(&model->bundle, ingot_format_command, COMMANDS) + range->first;
    for (uint32_t i = 0; i < range->count; ++i, ++command) {
      for (uint32_t k = 0; k < command->arguments.count; ++k) {
        if (!visit(ingot_arguments(&model->bundle, command) + k, value)) return 0;
      }
    }
  }
  return 1;
}

static int opencl_names_known_image(const ingot_format_argument* argument, uint32_t count) {
  return argument->space != INGOT_SPACE_IMAGE || argument->index < count;
}

static int opencl_avoids_slot(const ingot_format_argument* argument, uint32_t slot) {
  return argument->space != INGOT_SPACE_CONSTANTS || argument->index != slot;
}

int ingot_opencl_needs_buffer(const ingot_model* model, uint32_t slot) {
  return !opencl_all_arguments(model, slot, opencl_avoids_slot);
}

static int opencl_image_is_valid(const ingot_model* model, const ingot_format_image* image) {
  const ingot_format_argument* contents = &image->contents;
  if (!image->width || !image->height || (image->width | image->height) >> 24 ||
      (image->channel_bytes != 2 && image->channel_bytes != 4)) {
    return 0;
  }
  if (contents->space != INGOT_SPACE_CONSTANTS) return contents->space == INGOT_SPACE_ARENA;
  return contents->index >= INGOT_SLOT_CONSTANTS &&
         contents->index < model->variant_->sections.count &&
         ingot_offset(contents) + opencl_image_bytes(image) <=
             ingot_slot(&model->bundle, model->variant_, contents->index)->bytes;
}

static int opencl_find_records(const ingot_model* model, opencl_model* opencl) {
  const ingot_format_variant* variant = model->variant_;
  if (variant->flags & INGOT_VARIANT_IMAGES) {
    const uint32_t start = variant->sections.first + variant->sections.count;
    const uint32_t room = ingot_table(&model->bundle, INGOT_TABLE_INDICES)->count - start;
    const uint32_t* words = INGOT_RECORDS(&model->bundle, uint32_t, INDICES) + start;
    if (!room || *words > (room - 1) / (sizeof(ingot_format_image) / sizeof *words)) return 0;
    opencl->image_count = *words;
    opencl->image_records = (const ingot_format_image*)(words + 1);
  }
  for (uint32_t i = 0; i < opencl->image_count; ++i) {
    if (!opencl_image_is_valid(model, opencl->image_records + i)) return 0;
  }
  return opencl_all_arguments(model, opencl->image_count, opencl_names_known_image);
}

ingot_status ingot_opencl_find_images(const ingot_model* model, ingot_error* error) {
  if (opencl_find_records(model, model->device_)) return INGOT_OK;
  return ingot_fail(error, INGOT_ERROR_DAMAGED, "damaged bundle: bad images");
}

ingot_status ingot_opencl_make_images(const ingot_model* model, int space, void*** images,
                                      ingot_error* error) {
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  *images = (void**)calloc(opencl->image_count + (size_t)1, sizeof **images);
  if (!*images) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  for (uint32_t i = 0; i < opencl->image_count; ++i) {
    const ingot_format_image* image = opencl->image_records + i;
    if (image->contents.space != space) continue;
    const uint32_t format[] = {OPENCL_RGBA, image->channel_bytes == 2 ? OPENCL_HALF : OPENCL_FLOAT};
    const opencl_image_shape shape = {
        .type = OPENCL_IMAGE_2D, .width = image->width, .height = image->height};
    const uint8_t* rows = NULL;
    if (space == INGOT_SPACE_CONSTANTS) {
      rows = model->sections_[image->contents.index] + ingot_offset(&image->contents);
    }
    OPENCL_MAKE((*images)[i], clCreateImage, model->native_context,
                rows ? OPENCL_READ_ONLY | OPENCL_COPY_HOST_MEMORY : OPENCL_READ_WRITE, format,
                &shape, rows);
  }
  return INGOT_OK;
}

void ingot_opencl_free_images(const opencl_model* opencl, void** images) {
  for (uint32_t i = 0; images && i < opencl->image_count; ++i) {
    if (images[i]) opencl->api.clReleaseMemObject(images[i]);
  }
  free((void*)images);
}

ingot_status ingot_opencl_poison_images(const ingot_context* context, void* const* images,
                                        ingot_error* error) {
  const opencl_model* opencl = context->model->device_;
  const opencl_api* api = &opencl->api;
  const float colour[] = {NAN, NAN, NAN, NAN};
  const size_t origin[] = {0, 0, 0};
  for (uint32_t i = 0; i < opencl->image_count; ++i) {
    if (!images[i]) continue;
    const size_t region[] = {opencl->image_records[i].width, opencl->image_records[i].height, 1};
    OPENCL_TRY(clEnqueueFillImage, context->stream, images[i], colour, origin, region, 0, NULL,
               NULL);
  }
  return INGOT_OK;
}

INGOT_END_FOREIGN_CALLS
