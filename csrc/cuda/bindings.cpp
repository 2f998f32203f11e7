// yolo_engine.ops._cuda. It takes addresses, and trusts yolo_engine/ops/cuda.py that they are those of live tensors.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <string_view>

#include "kernels.h"

namespace py = pybind11;

namespace yolo::gpu {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

template <class T = void>
T* pointer(py::handle address) {
  return reinterpret_cast<T*>(address.cast<uintptr_t>());
}

// From (address, dtype, shape, strides).
Tensor tensor_of(const py::tuple& view, size_t dimensions) {
  const py::tuple shape = view[2], strides = view[3];
  require(shape.size() == dimensions, "a tensor has the wrong rank");
  Tensor tensor{pointer(view[0]), static_cast<Dtype>(view[1].cast<int32_t>()), {}, {}};
  for (size_t i = 0; i < dimensions; ++i) tensor.shape[i] = shape[i].cast<int64_t>(), tensor.strides[i] = strides[i].cast<int64_t>();
  return tensor;
}

// From their bytes, or from their address on the device.
template <class Record>
Records<Record> records_of(py::handle records, int64_t count) {
  if (!py::isinstance<py::bytes>(records)) return {pointer(records), true};
  const auto bytes = records.cast<std::string_view>();
  require(bytes.size() == count * sizeof(Record), "each image needs one record");
  return {bytes.data(), false};
}

// Calls `make(bytes)` for a tensor, which `owner` keeps until the work is queued. torch hands freed memory only to
// later work on the same stream, so it need live no longer.
Allocate allocator(py::handle make, py::object& owner) {
  return [make, &owner](size_t bytes) {
    const py::gil_scoped_acquire acquired;
    owner = make(bytes);
    return pointer(owner.attr("data_ptr")());
  };
}

void bind_box_iou(const py::tuple& a, const py::tuple& b, py::handle out, py::handle stream) {
  const Tensor rows = tensor_of(a, 3), columns = tensor_of(b, 3);
  require(rows.shape[0] == columns.shape[0] && rows.shape[2] == 4 && columns.shape[2] == 4, "the shapes differ");
  box_iou(rows, columns, pointer(out), pointer(stream));
}

uint32_t bind_nms(const py::tuple& boxes, const py::tuple& scores, const std::optional<py::tuple>& class_ids,
                  double threshold, double beta, uint32_t limit, py::handle kept, py::handle workspace, py::handle stream) {
  const NmsJob job{tensor_of(boxes, 2), tensor_of(scores, 1), class_ids ? tensor_of(*class_ids, 1) : Tensor{},
                   threshold, beta, limit, pointer<int64_t>(kept)};
  const int64_t count = job.scores.shape[0];
  require(job.boxes.shape[0] == count && job.boxes.shape[1] == 4, "the lengths differ");
  require(!class_ids || (job.class_ids.shape[0] == count && job.class_ids.dtype == Dtype::kInt64), "wrong class ids");
  require(count <= INT32_MAX, "the limit is 2,147,483,647 boxes");
  const Stream queue = pointer(stream);
  py::object owner;
  const py::gil_scoped_release released;
  return nms(job, allocator(workspace, owner), queue);
}

void bind_postprocess(const std::vector<py::tuple>& inputs, const std::vector<std::string_view>& heads,
                      std::pair<int32_t, int32_t> size, py::handle image_sizes, bool letterbox, float conf, float iou,
                      float beta, bool agnostic, uint32_t limit, bool best_class, bool best_in_cell, bool clip,
                      py::handle thresholds, const py::list& found, int64_t rows, py::handle workspace,
                      py::handle stream) {
  require(inputs.size() == heads.size() && !heads.empty(), "each head needs one input");
  PostprocessJob job{{}, {}, {size.first, size.second}, {}, {conf, iou}, pointer<Thresholds>(thresholds), beta,
                     best_class, best_in_cell, letterbox, agnostic, clip, limit,
                     {pointer(found[0]), pointer<float>(found[1]), pointer<int64_t>(found[2]), pointer<int64_t>(found[3]), rows}};
  require(reinterpret_cast<uintptr_t>(job.found.boxes) % 16 == 0, "the boxes must be aligned to 16 bytes");
  for (size_t i = 0; i < heads.size(); ++i) {
    require(heads[i].size() == sizeof(Head), "not a packed head");
    const Head& head = *static_cast<Head*>(memcpy(&job.heads.emplace_back(), heads[i].data(), sizeof(Head)));
    const Tensor& input = job.inputs.emplace_back(tensor_of(inputs[i], 4));
    require(head.accepts(input.shape[1], input.shape[2], input.shape[3]), "a head's input has the wrong shape");
    require(input.shape[0] == job.inputs[0].shape[0] && input.dtype == job.inputs[0].dtype && input.dtype < Dtype::kFloat64,
            "the heads' inputs differ in batch or type");
  }
  job.image_sizes = records_of<Size>(image_sizes, job.inputs[0].shape[0]);
  py::object owner;
  postprocess(job, allocator(workspace, owner), pointer(stream));
}

void bind_preprocess(py::handle images, const py::tuple& out, bool letterbox, py::handle stream) {
  const Tensor batch = tensor_of(out, 4);
  require(batch.dtype == Dtype::kFloat32, "the output has the wrong type");
  preprocess(records_of<Image>(images, batch.shape[0]), batch, letterbox, pointer(stream));
}

}  // namespace
}  // namespace yolo::gpu

PYBIND11_MODULE(_cuda, module) {
  module.def("probe", yolo::gpu::probe);
  module.def("box_iou", yolo::gpu::bind_box_iou);
  module.def("nms", yolo::gpu::bind_nms);
  module.def("postprocess", yolo::gpu::bind_postprocess);
  module.def("preprocess", yolo::gpu::bind_preprocess);
}
