/* Turns a plan into a CUDA graph with every repeat unrolled, and keeps its pointers up to date. */
#include <stdlib.h>
#include <string.h>

#include "loader/backends/cuda/cuda_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

#define CUDA_MAX_NODES 65536

/* A node's parameters, with the values that they point to. */
typedef struct node_parameters {
  cuda_kernel_node node;
  cuda_address addresses[INGOT_MAX_ARGUMENTS];
  void* pointers[INGOT_MAX_ARGUMENTS + INGOT_MAX_REPEAT_DEPTH];
} node_parameters;

static const cuda_api* api_of(const ingot_context* context) {
  return &((const cuda_model*)context->model->device_)->api;
}

static const cuda_binding* binding_of(const cuda_graph* graph,
                                      const ingot_format_argument* argument) {
  if (argument->space == INGOT_SPACE_INPUT) return graph->bindings + argument->index;
  if (argument->space != INGOT_SPACE_OUTPUT) return NULL;
  return graph->bindings + graph->input_count + argument->index;
}

static cuda_address base_of(const ingot_context* context, const cuda_graph* graph,
                            const ingot_format_argument* argument) {
  const cuda_model* device = context->model->device_;
  const cuda_context* cuda = context->device_;
  switch (argument->space) {
    case INGOT_SPACE_CONSTANTS: return device->constants[argument->index];
    case INGOT_SPACE_STATE: return cuda->state;
    case INGOT_SPACE_ARENA: return cuda->arena;
    case INGOT_SPACE_DIMENSIONS: return cuda->dimensions;
    case INGOT_SPACE_STATUS: return cuda->status_address;
    default: return binding_of(graph, argument)->address;
  }
}

static void describe_node(const ingot_context* context, const cuda_graph* graph, cuda_node* node,
                          node_parameters* out) {
  const ingot_model* model = context->model;
  const ingot_format_kernel* kernel = ingot_kernel(model, node->launch);
  const ingot_format_argument* arguments = ingot_arguments(&model->bundle, node->launch);
  const uint32_t count = node->launch->arguments.count;
  for (uint32_t i = 0; i < count; ++i) {
    out->addresses[i] = base_of(context, graph, arguments + i) + ingot_offset(arguments + i);
    out->pointers[i] = out->addresses + i;
  }
  for (uint32_t i = 0; i < kernel->scalar_count; ++i) out->pointers[count + i] = node->trips + i;
  out->node.function = ((const cuda_model*)model->device_)->functions[node->launch->operand];
  for (int axis = 0; axis < 3; ++axis) {
    out->node.grid[axis] = kernel->grid[axis];
    out->node.block[axis] = kernel->block[axis];
  }
  out->node.shared_bytes = kernel->shared_bytes;
  out->node.parameters = out->pointers;
  out->node.extra = NULL;
}

/* A stretch is the nodes between two fences, which are consecutive commands. */
typedef struct graph_builder {
  const ingot_context* context;
  cuda_graph* graph;
  ingot_cursor cursor;
  size_t stretch; /* the first node of the current one */
  void** fence;   /* the last nodes of the stretch before */
  size_t fence_count;
  void** predecessors;
} graph_builder;

static void close_stretch(graph_builder* builder) {
  const cuda_graph* graph = builder->graph;
  builder->fence_count = 0;
  for (; builder->stretch < graph->node_count; ++builder->stretch) {
    const cuda_node* node = graph->nodes + builder->stretch;
    if (!node->has_successor) builder->fence[builder->fence_count++] = node->handle;
  }
}

static size_t find_predecessors(graph_builder* builder, const cuda_node* node) {
  const ingot_format_range* range = &node->launch->dependencies;
  const uint32_t* commands =
      INGOT_RECORDS(&builder->context->model->bundle, uint32_t, INDICES) + range->first;
  const size_t position = (size_t)(node - builder->graph->nodes);
  const size_t before = position - builder->stretch;
  size_t count = 0;
  for (uint32_t i = 0; i < range->count && count < before; ++i) {
    const size_t distance = (size_t)(node->launch - builder->cursor.first) - commands[i];
    if (distance > before) continue; /* the fence covers it */
    cuda_node* predecessor = builder->graph->nodes + position - distance;
    predecessor->has_successor = 1;
    builder->predecessors[count++] = predecessor->handle;
  }
  if (count) return count;
  for (; count < builder->fence_count; ++count)
    builder->predecessors[count] = builder->fence[count];
  return count;
}

static ingot_status add_node(graph_builder* builder, cuda_node* node, ingot_error* error) {
  const cuda_api* api = api_of(builder->context);
  void* graph = builder->graph->graph;
  node_parameters parameters;
  describe_node(builder->context, builder->graph, node, &parameters);
  const size_t count = find_predecessors(builder, node);
  const int overlaps =
      api->cuGraphAddDependencies_v2 &&
      ingot_kernel(builder->context->model, node->launch)->flags & INGOT_KERNEL_OVERLAPS;
  CUDA_TRY(cuGraphAddKernelNode, &node->handle, graph, builder->predecessors, overlaps ? 0 : count,
           &parameters.node);
  /* Programmatic dependent launch; an ordinary edge serves where the driver refuses it. */
  const cuda_edge programmatic = {CUDA_PORT_PROGRAMMATIC, 0, CUDA_EDGE_PROGRAMMATIC, {0}};
  for (size_t i = 0; overlaps && i < count; ++i) {
    void** from = builder->predecessors + i;
    if (api->cuGraphAddDependencies_v2(graph, from, &node->handle, &programmatic, 1))
      CUDA_TRY(cuGraphAddDependencies_v2, graph, from, &node->handle, NULL, 1);
  }
  return INGOT_OK;
}

/* A profiled graph is one chain: event, kernel, event, kernel, event. */
static ingot_status add_timed_node(graph_builder* builder, cuda_node* node, ingot_error* error) {
  const cuda_api* api = api_of(builder->context);
  cuda_graph* graph = builder->graph;
  void** last = builder->predecessors;
  if (node == graph->nodes) {
    CUDA_TRY(cuEventCreate, &graph->start_event, 0);
    CUDA_TRY(cuGraphAddEventRecordNode, last, graph->graph, NULL, 0, graph->start_event);
  }
  node_parameters parameters;
  describe_node(builder->context, graph, node, &parameters);
  CUDA_TRY(cuGraphAddKernelNode, &node->handle, graph->graph, last, 1, &parameters.node);
  CUDA_TRY(cuEventCreate, &node->event, 0);
  CUDA_TRY(cuGraphAddEventRecordNode, last, graph->graph, &node->handle, 1, node->event);
  return INGOT_OK;
}

static ingot_status add_nodes(graph_builder* builder, ingot_error* error) {
  cuda_graph* graph = builder->graph;
  for (;;) {
    if (!ingot_cursor_is_straight(&builder->cursor)) close_stretch(builder);
    const ingot_format_command* launch = ingot_cursor_next(&builder->cursor, NULL);
    if (!launch) return INGOT_OK;
    cuda_node* node = graph->nodes + graph->node_count++;
    node->launch = launch;
    memcpy(node->trips, builder->cursor.trips, sizeof node->trips);
    const ingot_status status = builder->context->profile_ ? add_timed_node(builder, node, error)
                                                           : add_node(builder, node, error);
    if (status) return status;
  }
}

ingot_status ingot_cuda_build_graph(const ingot_context* context, uint32_t entry, cuda_graph* graph,
                                    ingot_error* error) {
  const cuda_api* api = api_of(context);
  ingot_cursor cursor;
  ingot_cursor_start(&cursor, context, entry);
  size_t count = 0;
  while (count <= CUDA_MAX_NODES && ingot_cursor_next(&cursor, NULL)) ++count;
  if (!count || count > CUDA_MAX_NODES) return INGOT_OK;
  ingot_status status;
  CUDA_TRY(cuGraphCreate, &graph->graph, 0);
  graph->nodes = calloc(count, sizeof *graph->nodes);
  void** lists = (void**)calloc(2 * count, sizeof *lists);
  if (graph->nodes && lists) {
    graph_builder builder = {
        .context = context, .graph = graph, .fence = lists, .predecessors = lists + count};
    ingot_cursor_start(&builder.cursor, context, entry);
    status = add_nodes(&builder, error);
  } else {
    status = ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  }
  free((void*)lists);
  if (status) return status;
  CUDA_TRY(cuGraphInstantiateWithFlags, &graph->executable, graph->graph, 0);
  CUDA_TRY(cuGraphUpload, graph->executable, context->stream);
  return INGOT_OK;
}

static int uses_moved_binding(const ingot_bundle* bundle, const cuda_graph* graph,
                              const ingot_format_command* launch) {
  for (uint32_t i = 0; i < launch->arguments.count; ++i) {
    const cuda_binding* binding = binding_of(graph, ingot_arguments(bundle, launch) + i);
    if (binding && binding->has_moved) return 1;
  }
  return 0;
}

ingot_status ingot_cuda_rebind(const ingot_context* context, cuda_graph* graph,
                               ingot_error* error) {
  const cuda_api* api = api_of(context);
  int any_moved = 0;
  for (uint32_t i = 0; i < graph->binding_count; ++i) any_moved |= graph->bindings[i].has_moved;
  for (size_t i = 0; any_moved && i < graph->node_count; ++i) {
    cuda_node* node = graph->nodes + i;
    if (!uses_moved_binding(&context->model->bundle, graph, node->launch)) continue;
    node_parameters parameters;
    describe_node(context, graph, node, &parameters);
    CUDA_TRY(cuGraphExecKernelNodeSetParams, graph->executable, node->handle, &parameters.node);
  }
  for (uint32_t i = 0; i < graph->binding_count; ++i) graph->bindings[i].has_moved = 0;
  return INGOT_OK;
}

static int cuda_read_flag(const ingot_context* context, const ingot_format_command* repeat) {
  const cuda_api* api = api_of(context);
  cuda_context* cuda = context->device_;
  if (repeat->operand <= INGOT_SHORT_REPEAT) return 1;
  uint8_t flag = 0;
  const uint64_t offset = ingot_offset(ingot_arguments(&context->model->bundle, repeat));
  int result = api->cuMemcpyDtoHAsync_v2(&flag, cuda->arena + offset, 1, context->stream);
  if (!result) result = api->cuStreamSynchronize(context->stream);
  if (result) cuda->flag_result = result;
  return !result && flag;
}

ingot_status ingot_cuda_launch_each(const ingot_call* call, const cuda_graph* graph,
                                    ingot_error* error) {
  const ingot_context* context = call->context;
  const cuda_api* api = api_of(context);
  cuda_context* cuda = context->device_;
  cuda->flag_result = 0;
  ingot_cursor cursor;
  ingot_cursor_start(&cursor, context, call->entry);
  cuda_node node;
  while ((node.launch = ingot_cursor_next(&cursor, cuda_read_flag))) {
    memcpy(node.trips, cursor.trips, sizeof node.trips);
    node_parameters parameters;
    describe_node(context, graph, &node, &parameters);
    const cuda_kernel_node* kernel = &parameters.node;
    const uint64_t start = context->profile_ ? ingot_nanoseconds() : 0;
    CUDA_TRY(cuLaunchKernel, kernel->function, kernel->grid[0], kernel->grid[1], kernel->grid[2],
             kernel->block[0], kernel->block[1], kernel->block[2], kernel->shared_bytes,
             context->stream, kernel->parameters, NULL);
    if (!context->profile_) continue;
    CUDA_TRY(cuStreamSynchronize, context->stream);
    *ingot_profile_counter(context, node.launch) += ingot_nanoseconds() - start;
  }
  return ingot_cuda_check(api, cuda->flag_result, "reading a loop's flag", error);
}

ingot_status ingot_cuda_add_times(const ingot_context* context, const cuda_graph* graph,
                                  ingot_error* error) {
  const cuda_api* api = api_of(context);
  void* previous = graph->start_event;
  for (size_t i = 0; i < graph->node_count; ++i) {
    const cuda_node* node = graph->nodes + i;
    float milliseconds = 0;
    CUDA_TRY(cuEventElapsedTime, &milliseconds, previous, node->event);
    *ingot_profile_counter(context, node->launch) += (uint64_t)(milliseconds * 1e6);
    previous = node->event;
  }
  return INGOT_OK;
}

void ingot_cuda_destroy_graph(const cuda_api* api, cuda_graph* graph) {
  if (graph->executable) api->cuGraphExecDestroy(graph->executable);
  if (graph->graph) api->cuGraphDestroy(graph->graph);
  if (graph->start_event) api->cuEventDestroy_v2(graph->start_event);
  for (size_t i = 0; i < graph->node_count; ++i) {
    if (graph->nodes[i].event) api->cuEventDestroy_v2(graph->nodes[i].event);
  }
  free(graph->nodes);
  free(graph->bindings);
}

INGOT_END_FOREIGN_CALLS
