// One parent kernel, which launches four children from the GPU unless NO_CHILDREN is defined.
#include <cstdio>

__device__ int children;

__global__ void child() { atomicAdd(&children, 1); }

__global__ void parent() {
#ifndef NO_CHILDREN
  for (int i = 0; i < 4; i++) child<<<1, 1>>>();
#endif
}

int main() {
  parent<<<1, 1>>>();
  int count = 0;
  if (cudaMemcpyFromSymbol(&count, children, sizeof count) != cudaSuccess) return 1;
  std::printf("%d children\n", count);
}
