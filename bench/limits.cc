// What this machine can do at best, on all its threads. `limits` prints its
// float32 operations a second, and `limits BYTES` the seconds that it takes to
// read half of so many bytes and write the other half.

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// The median of a tenth of a second's calls.
template <class Work>
double Seconds(const Work& work) {
  std::vector<double> times;
  for (const double end = omp_get_wtime() + 0.1; omp_get_wtime() < end;) {
    const double start = omp_get_wtime();
    work();
    times.push_back(omp_get_wtime() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double OperationsEachSecond() {
  constexpr int kSums = 12, kSteps = 100000;
  volatile float half = 0.5;
  const double seconds = Seconds([&] {
#pragma omp parallel
    {
      const Vector x = Vector{} + half;
      Vector sums[kSums];
      for (Vector& sum : sums) sum = Vector{} + half;
      for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
        for (Vector& sum : sums) sum = sum * x + x;
      }
      Vector total = {};
      for (const Vector& sum : sums) total += sum;
      asm volatile("" : : "m"(total));  // So that it is computed.
    }
  });
  return 2.0 * kLanes * kSums * kSteps * omp_get_max_threads() / seconds;
}

double CopySeconds(int64_t bytes) {
  const int64_t each = bytes / 2 / omp_get_max_threads() + 1;
  const int64_t repeats = 1 + (1 << 22) / each;
  std::vector<char> memory(2 * each * omp_get_max_threads(), 1);
  const double seconds = Seconds([&] {
#pragma omp parallel
    for (int64_t i = 0; i < repeats; ++i) {
      char* volatile own = &memory[2 * each * omp_get_thread_num()];
      std::memcpy(own + each, own, each);
    }
  });
  return seconds / static_cast<double>(repeats);
}

}  // namespace

int main(int count, char** arguments) {
  std::printf("%g\n", count > 1 ? CopySeconds(std::stoll(arguments[1]))
                                : OperationsEachSecond());
}
