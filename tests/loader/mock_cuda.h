/* The mock CUDA driver's dials and counters: its symbol `mock_cuda_state`. */
#ifndef INGOT_MOCK_CUDA_H
#define INGOT_MOCK_CUDA_H

typedef struct mock_cuda {
  int level;        /* compute capability */
  int failing_call; /* the value of `calls` at which one fails */
  int refuses_cubins;
  int shared_bytes;   /* the most that a block may opt in to; zero for an H100's */
  int driver_version; /* if set, one too old for any PTX */
  int calls;
  int cubins_offered;
  int ptx_compiled;
  int context_depth;
  int live_objects;
  int allocations;
  int node_updates;
  int programmatic_edges;
  int waits;
  void* last_stream;
  void* mapped; /* the last host memory that kernels may use */
} mock_cuda;

#endif
