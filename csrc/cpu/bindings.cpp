// yolo_engine.ops._cpu. The Python front ends explain users' mistakes; the checks here keep memory safe.
#ifdef _OPENMP
#include <omp.h>
#endif

#include <cstdlib>
#include <optional>
#include <string_view>
#include <thread>

#include "arrays.h"
#include "net/bindings.h"
#include "train/bindings.h"

namespace yolo {

#define YOLO_DECLARE(isa) namespace isa { extern const Kernels table; }
#if defined(__x86_64__)
YOLO_DECLARE(baseline) YOLO_DECLARE(avx2) YOLO_DECLARE(avx512)
#elif defined(__aarch64__)
YOLO_DECLARE(neon)
#else
YOLO_DECLARE(baseline)
#endif

namespace {

// What this processor can run, best first.
std::vector<const Kernels*> supported() {
#if defined(__x86_64__)
  std::vector<const Kernels*> tables;
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                        __builtin_cpu_supports("bmi2");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    tables.push_back(&avx512::table);
  }
  if (has_avx2) tables.push_back(&avx2::table);
  tables.push_back(&baseline::table);
  return tables;
#elif defined(__aarch64__)
  return {&neon::table};
#else
  return {&baseline::table};
#endif
}

const Kernels* kernels = supported().front();

template <class T>
const Box<T>* boxes_of(const py::array& array, int dimensions) {
  const T* data = contiguous<T>(array, dimensions);
  require(array.shape(dimensions - 1) == 4, "a box has four corners");
  return reinterpret_cast<const Box<T>*>(data);
}

int64_t float_stride(const py::array& array, int axis) { return array.strides(axis) / int64_t{sizeof(float)}; }

// Runs kernel(threads) without the GIL. Threads, and the Python call that counts them, are only for large jobs.
template <class Kernel>
auto run(bool large, const py::handle& count_threads, Kernel kernel) {
  const int threads = large ? clamp(count_threads().cast<int>(), 1, 1024) : 1;
  const py::gil_scoped_release released;
  return kernel(threads);
}

template <class T>
py::array box_iou_as(void (*kernel)(const IouJob<T>&, int), const py::array& a, const py::array& b,
                     py::handle threads) {
  IouJob<T> job{boxes_of<T>(a, 3), boxes_of<T>(b, 3), nullptr, a.shape(0), a.shape(1), b.shape(1)};
  require(a.shape(0) == b.shape(0), "the batches differ in size");
  py::array_t<T> out({job.batches, job.rows, job.columns});
  job.out = out.mutable_data();
  run(out.size() >= 200'000, threads, [&](int count) { kernel(job, count); });
  return std::move(out);
}

py::array box_iou(const py::array& a, const py::array& b, py::handle threads) {
  return holds<float>(a, 3) ? box_iou_as(kernels->box_iou32, a, b, threads)
                            : box_iou_as(kernels->box_iou64, a, b, threads);
}

template <class T>
py::object nms_as(std::vector<uint32_t> (*kernel)(const NmsJob<T>&, int), py::handle corners, py::handle values,
                  py::handle ids, double threshold, double beta, uint32_t limit, py::handle threads) {
  constexpr int kPacked = py::array::c_style;
  const bool per_class = !ids.is_none();
  if (!holds<T>(values, 1, kPacked) || (per_class && !holds<int64_t>(ids, 1, kPacked))) return py::none();
  const auto boxes = py::reinterpret_borrow<py::array>(corners), scores = py::reinterpret_borrow<py::array>(values);
  const auto class_ids = py::reinterpret_borrow<py::array>(per_class ? ids : values);
  const py::ssize_t count = scores.shape(0);
  if (boxes.shape(0) != count || boxes.shape(1) != 4 || class_ids.shape(0) != count) return py::none();
  require(count <= INT32_MAX, "the limit is 2,147,483,647 boxes");

  const NmsJob<T> job{static_cast<const Box<T>*>(boxes.data()), static_cast<const T*>(scores.data()),
                      per_class ? static_cast<const int64_t*>(class_ids.data()) : nullptr,
                      static_cast<uint32_t>(count), {threshold_as<T>(threshold), static_cast<T>(beta)}, limit};
  const auto kept = run(per_class && count >= 20'000, threads, [&](int team) { return kernel(job, team); });
  py::array_t<int64_t> out(kept.size());
  std::copy(kept.begin(), kept.end(), out.mutable_data());
  return std::move(out);
}

// None unless the arguments are contiguous arrays of fitting types and shapes.
py::object nms(py::handle boxes, py::handle scores, py::handle class_ids, double threshold, double beta, uint32_t limit,
               py::handle threads) {
  if (holds<float>(boxes, 2, py::array::c_style)) {
    return nms_as(kernels->nms32, boxes, scores, class_ids, threshold, beta, limit, threads);
  }
  if (holds<double>(boxes, 2, py::array::c_style)) {
    return nms_as(kernels->nms64, boxes, scores, class_ids, threshold, beta, limit, threads);
  }
  return py::none();
}

py::tuple padded(const std::vector<std::vector<Detection>>& found) {
  size_t most = 0;
  for (const auto& image : found) most = greater(most, image.size());
  py::array_t<float> boxes({found.size(), most, size_t{4}}), scores({found.size(), most});
  py::array_t<int64_t> class_ids({found.size(), most}), counts(found.size());
  auto* box = reinterpret_cast<Box<float>*>(boxes.mutable_data());
  float* score = scores.mutable_data();
  int64_t *class_id = class_ids.mutable_data(), *count = counts.mutable_data();
  for (const auto& image : found) {
    *count++ = static_cast<int64_t>(image.size());
    for (size_t i = 0; i < most; ++i) {
      const Detection one = i < image.size() ? image[i] : Detection{};
      *box++ = one.box, *score++ = one.score, *class_id++ = one.class_id;
    }
  }
  return py::make_tuple(boxes, scores, class_ids, counts);
}

// `table` is the nodes and then the map.
void attach_tree(Head& head, std::string_view table) {
  Tree& tree = head.tree;
  const int32_t count = head.classes;
  require(tree.mapped >= 0 && table.size() == count * sizeof(TreeNode) + tree.mapped * sizeof(int32_t), "not a packed tree");
  tree.nodes = reinterpret_cast<const TreeNode*>(table.data());
  const auto within = [](int32_t value, int32_t low, int32_t high) { return (low <= value) & (value < high); };
  int sound = within(tree.last_roots, 0, count);
  for (int32_t i = 0; i < count; ++i) {
    const TreeNode& node = tree.nodes[i];
    sound &= within(node.parent, -1, i) & within(node.first, 0, i + 1) & within(node.end, i + 1, count + 1) &
             within(node.earlier, -1, i) & within(node.children, -1, count);
  }
  for (int32_t i = 0; i < tree.mapped; ++i) sound &= within(reinterpret_cast<const int32_t*>(tree.nodes + count)[i], 0, count);
  require(sound, "not a packed tree");
}

// None unless each head has an aligned float32 input [B, C, H, W] that fits it, and each image a size.
py::object postprocess(const py::list& outputs, const py::list& heads, std::pair<int64_t, int64_t> size,
                       const std::optional<std::vector<std::pair<int64_t, int64_t>>>& image_sizes, bool letterbox,
                       float conf, float iou, float beta, bool agnostic, uint32_t limit, bool best_class,
                       bool best_in_cell, bool clip, py::handle threads) {
  if (outputs.size() != heads.size() || heads.empty() || !holds<float>(outputs[0], 4)) return py::none();
  const py::ssize_t images = py::reinterpret_borrow<py::array>(outputs[0]).shape(0);
  if (image_sizes && image_sizes->size() != static_cast<size_t>(images)) return py::none();
  PostprocessJob job{
      std::vector<Head>(heads.size()), {}, {}, {conf, best_class, best_in_cell}, {iou, beta}, agnostic, clip, limit};
  job.inputs.reserve(heads.size()), job.frames.reserve(images);
  const Size input = checked_size(size.first, size.second);
  for (py::ssize_t i = 0; i < images; ++i) {
    job.frames.emplace_back(image_sizes ? checked_size((*image_sizes)[i].first, (*image_sizes)[i].second) : input,
                            input, letterbox);
  }
  double candidates = 0;
  for (size_t i = 0; i < heads.size(); ++i) {
    const std::string_view packed = py::bytes(heads[i]);
    require(packed.size() >= sizeof(Head), "not a packed head");
    Head& head = *static_cast<Head*>(memcpy(&job.heads[i], packed.data(), sizeof(Head)));
    if (!holds<float>(outputs[i], 4)) return py::none();
    const auto raw = py::reinterpret_borrow<py::array>(outputs[i]);
    if (raw.shape(0) != images || !head.accepts(raw.shape(1), raw.shape(2), raw.shape(3))) return py::none();
    if (head.scoring == Head::kTree) attach_tree(head, packed.substr(sizeof(Head)));
    job.inputs.push_back(
        head_input(head, static_cast<const float*>(raw.data()), raw.shape(2), raw.shape(3),
                   {float_stride(raw, 0), float_stride(raw, 1), float_stride(raw, 2), float_stride(raw, 3)}));
    candidates += 1.0 * job.inputs[i].rows * job.inputs[i].columns * head.slots * head.candidates();
  }
  require(candidates <= INT32_MAX, "the limit is 2,147,483,647 candidates in an image");
  return padded(run(images >= 4, threads, [&](int count) { return kernels->postprocess(job, count); }));
}

// The last three axes of `out`.
Canvas canvas_of(py::array& out, int dimensions) {
  require(holds<float>(out, dimensions), "the output has the wrong type or rank");
  const int c = dimensions - 3;
  return {static_cast<float*>(out.mutable_data()), checked_size(out.shape(c + 2), out.shape(c + 1)),
          float_stride(out, c), float_stride(out, c + 1), float_stride(out, c + 2)};
}

void preprocess(const std::vector<py::array>& arrays, py::array out, bool letterbox, py::handle threads) {
  const Canvas first = canvas_of(out, 4);
  require(static_cast<size_t>(out.shape(0)) == arrays.size(), "the output needs one entry for each image");
  std::vector<Image> images;
  std::vector<Canvas> canvases(arrays.size(), first);
  for (size_t i = 0; i < arrays.size(); ++i) {
    images.push_back(image_of(arrays[i], out.shape(1)));
    canvases[i].data += static_cast<int64_t>(i) * float_stride(out, 0);
  }
  run(out.size() >= 1'000'000, threads, [&](int count) { kernels->preprocess(images, canvases, letterbox, count); });
}

void augment(const py::array& array, std::array<float, 4> window, py::array out, bool flip, float hue, float saturation,
             float exposure, const std::optional<std::vector<float>>& fill) {
  const Canvas canvas = canvas_of(out, 3);
  const Image image = image_of(array, out.shape(0));
  require(!fill || fill->size() == static_cast<size_t>(image.channels), "fill needs one value for each channel");
  const Augmentation change{bit_cast<Box<float>>(window), flip, hue, saturation, exposure,
                            fill ? fill->data() : nullptr};
  run(false, {}, [&](int) { kernels->augment(image, change, canvas); });
}

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const Kernels* table : supported()) names.push_back(table->name);
  return names;
}

void select(std::string_view name) {
  for (const Kernels* table : supported()) {
    if (name == table->name) return void(kernels = table);
  }
  throw py::value_error("this processor has no such instruction set");
}

}  // namespace
}  // namespace yolo

PYBIND11_MODULE(_cpu, module) {
  module.def("box_iou", yolo::box_iou);
  module.def("nms", yolo::nms);
  module.def("postprocess", yolo::postprocess);
  module.def("preprocess", yolo::preprocess);
  module.def("augment", yolo::augment);
  module.def("instruction_sets", yolo::instruction_sets);
  module.def("select", yolo::select);
  yolo::net::bind(module, yolo::kernels);
  yolo::train::bind(module, yolo::kernels);
#ifdef _OPENMP
  module.def("default_threads", [] { return omp_get_max_threads(); });
#else
  module.def("default_threads", [] {  // the native runtime has threads of its own
    const char* const allowed = std::getenv("OMP_NUM_THREADS");
    return yolo::greater(1, allowed ? std::atoi(allowed) : static_cast<int>(std::thread::hardware_concurrency()));
  });
#endif
}
