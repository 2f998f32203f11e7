#pragma once

#include <cstdint>
#include <exception>

namespace yolo::YOLO_ISA {

// Calls task(0) to task(count - 1), on several threads if asked to and if built with OpenMP.
template <class Task>
void parallel_for(int64_t count, [[maybe_unused]] int threads, Task task) {
#ifdef _OPENMP
  if (threads > 1 && count > 1) {
    std::exception_ptr failure;  // an exception may not leave a parallel region
#pragma omp parallel for num_threads(threads) schedule(guided)
    for (int64_t index = 0; index < count; ++index) {
      try {
        task(index);
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
    return;
  }
#endif
  for (int64_t index = 0; index < count; ++index) task(index);
}

}  // namespace yolo::YOLO_ISA
