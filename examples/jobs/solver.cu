// Allocation in the loop: an implicit solver allocates and frees its two work arrays in every time step.
//
// There are 50 time steps, each with an inner loop of 8 to 12 Jacobi sweeps. With `cured`, the arrays are allocated
// once.
#include "stopwatch.h"

constexpr int kCells = 64 << 20;
constexpr int kBlocks = kCells / 256;

__global__ void first_guess(const float *field, float *guess) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  guess[i] = field[i];
}

__global__ void jacobi_sweep(const float *field, const float *guess, float *better) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  better[i] = (field[i] + guess[(i + kCells - 1) % kCells] + guess[(i + 1) % kCells]) / 3;
}

__global__ void accept_solution(float *field, const float *solution) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  field[i] = solution[i] + (i % 1024 == 0 ? 1.0f : 0.0f);
}

int main(int argc, char **argv) {
  bool cured = has_argument(argc, argv, "cured");
  take_turn();
  Stopwatch watch(3);
  float *field = device_zeros<float>(kCells);
  float *guess = nullptr;
  float *better = nullptr;

  for (int step = 0; step < 50; step++) {
    watch.start_step_on(0);
    if (step == 0 || !cured) {
      CHECK(cudaMalloc(&guess, kCells * sizeof(float)));
      CHECK(cudaMalloc(&better, kCells * sizeof(float)));
    }
    first_guess<<<kBlocks, 256>>>(field, guess);
    int sweeps = 8 + std::rand() % 5;
    for (int sweep = 0; sweep < sweeps; sweep++) {
      jacobi_sweep<<<kBlocks, 256>>>(field, guess, better);
      std::swap(guess, better);
    }
    accept_solution<<<kBlocks, 256>>>(field, guess);
    if (!cured) {
      CHECK(cudaFree(guess));
      CHECK(cudaFree(better));
    }
  }

  CHECK(cudaDeviceSynchronize());
  watch.report();
}
