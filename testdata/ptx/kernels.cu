// Kernels for the tests of `ingot explain`. kernels.ptx comes from CUDA 13.0's
//   nvcc -ptx -arch=sm_90 kernels.cu
#include <cuda_fp16.h>

// Vector loads, x2 arithmetic, swapped halves, and conversions.
extern "C" __global__ void halves(const uint2* in, float* out) {
  const uint2 words = in[threadIdx.x];
  const half2 a = *reinterpret_cast<const half2*>(&words.x);
  const half2 b = *reinterpret_cast<const half2*>(&words.y);
  const half2 sum = __hfma2(a, __lowhigh2highlow(b), __floats2half2_rn(1.5f, out[1]));
  out[0] = __high2float(sum);
}

// Two blocks of inline assembly whose temporaries have one name.
extern "C" __global__ void scopes(const float* in, float* out) {
  float square, result;
  asm("{ .reg .f32 t; mul.f32 t, %1, %1; mov.f32 %0, t; }" : "=f"(square) : "f"(in[0]));
  asm("{ .reg .f32 t; neg.f32 t, %2; { .reg .f32 t; abs.f32 t, %2; } add.f32 %0, t, %1; }"
      : "=f"(result)
      : "f"(square), "f"(in[1]));
  out[0] = result;
}

// A loop, a butterfly sum over the warp, and a branch.
extern "C" __global__ void row_sum(const float* in, float* out, int count) {
  float sum = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += 32) sum += in[i];
  for (int mask = 16; mask > 0; mask /= 2) sum += __shfl_xor_sync(0xffffffff, sum, mask);
  if (threadIdx.x == 0) out[0] = sum;
}

// Tensor cores, and a call.
__device__ __noinline__ float shifted(float x) { return x + 3; }

extern "C" __global__ void product(const uint4* a, const uint2* b, float* out) {
  const uint4 x = a[threadIdx.x];
  const uint2 y = b[threadIdx.x];
  float d[4] = {};
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y));
  out[0] = shifted(d[2]);
}
