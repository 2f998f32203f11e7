// The training kernels in yolo_engine.ops._cpu. Tensors arrive as [B, C, H, W] views of channels-last memory.
#include "bindings.h"

#include <optional>
#include <string_view>

#include "kernels.h"

namespace yolo::train {

#define YOLO_DECLARE(isa)     \
  namespace isa {             \
  extern const Kernels table; \
  }
#if defined(__x86_64__)
YOLO_DECLARE(baseline)
YOLO_DECLARE(avx2)
YOLO_DECLARE(avx512)
const Kernels* const kTables[] = {&baseline::table, &avx2::table, &avx512::table};
#elif defined(__aarch64__)
YOLO_DECLARE(neon)
const Kernels* const kTables[] = {&neon::table};
#else
YOLO_DECLARE(baseline)
const Kernels* const kTables[] = {&baseline::table};
#endif

namespace {

using MaybeArray = std::optional<py::array>;

const Kernels& twin_of(const yolo::Kernels* selected) {
  for (const Kernels* table : kTables) {
    if (std::string_view(table->name) == selected->name) return *table;
  }
  return *kTables[0];
}

Tensor input(const py::array& array) {
  require(holds<float>(array, 4) && array.size() > 0, "a tensor is float32 [B, C, H, W], and not empty");
  const py::ssize_t *shape = array.shape(), *strides = array.strides();
  const py::ssize_t pixel = shape[3] > 1   ? strides[3]
                            : shape[2] > 1 ? strides[2]
                            : shape[0] > 1 ? strides[0]
                                           : 4 * shape[1];
  const py::ssize_t wanted[] = {shape[2] * shape[3] * pixel, 4, shape[3] * pixel, pixel};
  for (int axis = 0; axis < 4; ++axis) {
    require(shape[axis] <= 1 << 24 && (shape[axis] == 1 || strides[axis] == wanted[axis]),
            "a tensor is not channels-last");
  }
  require(pixel >= 4 * shape[1], "a tensor's pixels overlap");
  return {static_cast<float*>(const_cast<void*>(array.data())),
          pixel / 4,
          int(shape[0]),
          int(shape[2]),
          int(shape[3]),
          int(shape[1])};
}

Tensor output(const py::array& array) {
  const Tensor tensor = input(array);
  require(array.writeable() && tensor.stride == tensor.channels, "an output is writable, and has no gaps");
  return tensor;
}

Tensor like(const Tensor& model, const Tensor& tensor) {
  require(tensor.images == model.images && tensor.height == model.height && tensor.width == model.width &&
              tensor.channels == model.channels,
          "two tensors differ in shape");
  return tensor;
}

const float* values(const py::array& array, int64_t count) {
  require(array.size() == count, "an array has the wrong size");
  return contiguous<float>(array, static_cast<int>(array.ndim()));
}

float* writable(const py::array& array, int64_t count) {
  require(array.writeable(), "an output is read-only");
  return const_cast<float*>(values(array, count));
}

template <class Job>
void run(void (*pass)(const Job&, int), const Job& job, int threads) {
  const py::gil_scoped_release released;
  pass(job, job.x.pixels() * job.x.channels < 16'384 ? 1 : clamp(threads, 1, 1024));
}

// Completes the job from `weights`, [filters, size, size, channels / groups], and returns the passes that can do it.
const Passes<Convolution>& prepare(const Kernels& kernels, std::string_view method, const py::array& weights,
                                   Convolution& job) {
  const Tensor &x = job.x, &y = job.y;
  require(weights.ndim() == 4 && weights.shape(1) <= 5 && (job.stride == 1 || job.stride == 2),
          "no kernel has this size and stride");
  job.size = static_cast<int>(weights.shape(1));
  like({nullptr, 0, x.images, (x.height - 1) / job.stride + 1, (x.width - 1) / job.stride + 1, y.channels}, y);
  job.weights = values(weights, int64_t{y.channels} * job.size * job.size * (method == "depthwise" ? 1 : x.channels));
  if (method == "depthwise" && x.channels == y.channels && (job.size == 3 || job.size == 5)) return kernels.depthwise;
  if (method == "pointwise" && job.size == 1 && job.stride == 1) return kernels.pointwise;
  require(method == "winograd" && job.size == 3 && job.stride == 1 && (x.channels | y.channels) % 16 == 0,
          "this method cannot do this convolution");
  return kernels.winograd;
}

// The scale, the bias, the batch's mean and variance as [2, C], epsilon and the slope.
using NormSettings = std::tuple<py::array, py::array, py::array, float, float>;

Norm norm_job(const Tensor& x, const Tensor& y, const NormSettings& settings) {
  const auto& [scale, bias, statistics, epsilon, slope] = settings;
  float* const mean = writable(statistics, 2 * x.channels);
  return {
      x,       like(x, y), {},   values(scale, x.channels), values(bias, x.channels), mean, mean + x.channels, nullptr,
      nullptr, epsilon,    slope};
}

}  // namespace

void bind(py::module_& module, const yolo::Kernels* const& selected) {
#ifdef _OPENMP
  module.attr("has_openmp") = true;
#else
  module.attr("has_openmp") = false;
#endif
  module.def("convolve", [&selected](std::string_view method, const py::array& x, const py::array& weights, int stride,
                                     const py::array& y, int threads) {
    Convolution job{input(x), output(y), {}, nullptr, nullptr, 0, stride};
    run(prepare(twin_of(selected), method, weights, job).forward, job, threads);
  });
  module.def("convolve_backward",
             [&selected](std::string_view method, const py::array& x, const py::array& weights, int stride,
                         const py::array& dy, const MaybeArray& dx, const MaybeArray& d_weights, int threads) {
               Convolution job{input(x),
                               input(dy),
                               dx ? like(input(x), output(*dx)) : Tensor{},
                               nullptr,
                               d_weights ? writable(*d_weights, weights.size()) : nullptr,
                               0,
                               stride};
               run(prepare(twin_of(selected), method, weights, job).backward, job, threads);
             });
  module.def("normalize",
             [&selected](const py::array& x, const NormSettings& settings, const py::array& y, int threads) {
               run(twin_of(selected).norm.forward, norm_job(input(x), output(y), settings), threads);
             });
  module.def("normalize_backward",
             [&selected](const py::array& x, const NormSettings& settings, const py::array& dy, const py::array& dx,
                         const py::array& d_scale, const py::array& d_bias, int threads) {
               Norm job = norm_job(input(x), input(dy), settings);
               job.dx = like(job.x, output(dx)), job.d_scale = writable(d_scale, job.x.channels),
               job.d_bias = writable(d_bias, job.x.channels);
               run(twin_of(selected).norm.backward, job, threads);
             });
  module.def("dropout",
             [&selected](const py::array& x, float probability, uint64_t seed, const py::array& y, int threads) {
               require(0 <= probability && probability <= 1, "a probability is from 0 to 1");
               const Tensor from = input(x), to = like(from, output(y));
               const py::gil_scoped_release released;
               twin_of(selected).dropout(from, to, probability, seed, clamp(threads, 1, 1024));
             });
}

}  // namespace yolo::train
