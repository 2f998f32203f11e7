// The planner in yolo_engine/runtimes/native answers for the steps' offsets, and for the sizes of the arrays that they
// index.
#include "bindings.h"

#include <optional>
#include <string_view>

#include "program.h"

namespace yolo::net {
namespace {

template <class T>
T unpacked(std::string_view bytes) {
  require(bytes.size() == sizeof(T), "a packed structure has the wrong size");
  T value;
  memcpy(&value, bytes.data(), sizeof value);
  return value;
}

float* writable(py::array& array) {
  contiguous<float>(array, 1);
  return static_cast<float*>(array.mutable_data());
}

// Carries a failure to allocate out of the threads, whose tasks may not throw.
class Starvation {
 public:
  template <class Task>
  void guard(Task task) {
    try {
      task();
    } catch (const std::bad_alloc&) {
      starved_ = true;
    }
  }

  void rethrow() const {
    if (starved_) throw std::bad_alloc();
  }

 private:
  std::atomic<bool> starved_{false};
};

struct BoundProgram {
  const Kernels& kernels;
  Program program;
  View input;
  int64_t arena_floats;

  int64_t workspace_floats(int threads) const { return arena_floats + threads * program.scratch_floats(); }

  // With no picture, the caller has filled the input.
  void run(const py::array& weights, py::array workspace, int threads, const std::optional<py::array>& picture,
           bool letterbox, std::optional<py::array_t<double>> seconds) const {
    require(0 < threads && threads <= 1024 && workspace.size() >= workspace_floats(threads),
            "the workspace is too small");
    require(!seconds || (holds<double>(*seconds, 1, py::array::c_style) &&
                         static_cast<size_t>(seconds->size()) > program.steps.size()),
            "seconds needs an entry for the input and one for each step");
    const Memory memory{contiguous<float>(weights, 1), writable(workspace), writable(workspace) + arena_floats, -1};
    const Image image = picture ? image_of(*picture, input.channels) : Image{};
    const Canvas canvas{memory.row(input, 0), {input.width, input.height}, 1, input.row_stride, input.pixel_stride};
    double* const times = seconds ? seconds->mutable_data() : nullptr;
    Starvation starvation;
    const py::gil_scoped_release released;
    program.run(memory, threads, times, [&](int part, int parts) {
      const int begin = part_start(input.height, parts, part), end = part_start(input.height, parts, part + 1);
      if (image.data) starvation.guard([&] { kernels.fit_rows(image, canvas, letterbox, begin, end); });
    });
    starvation.rethrow();
  }
};

}  // namespace

void bind(py::module_& module, const Kernels* const& selected) {
  py::class_<BoundProgram>(module, "Program")
      .def(py::init([&selected](const std::vector<std::string_view>& packed,
                                const std::vector<std::array<int, 3>>& ranges, std::string_view input,
                                int64_t arena_floats) {
        std::vector<Step> steps;
        std::vector<Stage> stages;
        for (const auto bytes : packed) steps.push_back(unpacked<Step>(bytes));
        for (const auto& [first, count, band] : ranges) {
          require(
              0 <= first && 0 < count && count <= kLongestChain && static_cast<size_t>(first + count) <= steps.size(),
              "not a stage");
          stages.push_back({first, count, band});
        }
        return new BoundProgram{*selected, Program(*selected->steps, steps, stages), unpacked<View>(input),
                                arena_floats};
      }))
      .def("workspace_floats", &BoundProgram::workspace_floats)
      .def("run", &BoundProgram::run);

  module.def("processor", [&selected] {
    return std::tuple(selected->steps->lanes, selected->steps->registers, selected->steps->has_int8());
  });
  module.def("pack", [&selected](std::string_view packed, const py::array& kernel, const std::optional<py::array>& gain,
                                 py::array weights, int threads) {
    const Step step = unpacked<Step>(packed);
    const int64_t filters = step.out.channels, channels = step.kind == Kind::depthwise ? 1 : step.in.channels;
    const int64_t kernel_floats = filters * channels * step.size * step.size;
    require(kernel.size() == kernel_floats && (!gain || gain->size() == filters), "not this step's kernel");
    require(step.weights + packed_depth(step) * panel_width(step) * panel_count(step) <= weights.size(),
            "the weights are too few");
    const float *values = contiguous<float>(kernel, 1), *gains = gain ? contiguous<float>(*gain, 1) : nullptr;
    float* const out = writable(weights) + step.weights;
    const py::gil_scoped_release released;
    threads = kernel_floats < 100'000 ? 1 : clamp(threads, 1, 1024);
    const std::unique_ptr<Share[]> shares(new Share[threads]);
    Starvation starvation;
    run_with_helpers(threads, [&](int thread) {
      share_tasks(shares.get(), threads, thread, panel_count(step), [&](int panel) {
        starvation.guard([&] { selected->steps->pack(step, values, gains, out, panel); });
      });
    });
    starvation.rethrow();
  });
  module.def(
      "spin", [&selected](int64_t rounds) { return selected->steps->spin(rounds); },
      py::call_guard<py::gil_scoped_release>());
}

}  // namespace yolo::net
