"""What the shared suite does not reach in the CUDA kernels. Each test runs emulated, and on a GPU if there is one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.ops.samples import HEADS, random_boxes, raw_input, scene
from tests.ops.test_postprocess import assert_same
from yolo_engine import InputError, ops
from yolo_engine.ops import Head, reference

YOLO = HEADS["yolo"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_host(found):
    return ops.BoxBatch._make(part.cpu().numpy() for part in found)


@pytest.mark.parametrize("classes", [1, 3, 40, 10_000])
@pytest.mark.parametrize("count", [255, 256, 257, 511, 512, 513, 1025, 3000])
def test_nms_around_the_edges_of_tiles_and_sorted_runs(gpu_kernels, count, classes):
    boxes, scores, _ = scene(count, count, canvas=6 * count**0.5)
    arguments = boxes, scores, np.random.default_rng(0).integers(classes, size=count), 0.3
    np.testing.assert_array_equal(gpu_kernels.batched_nms(*arguments), reference.batched_nms(*arguments))


@pytest.mark.parametrize("lengths", [(256, 256, 256), (255, 258, 1), (1, 1023, 300), (700, 68, 700)])
def test_classes_that_begin_and_end_at_tile_edges(gpu_kernels, lengths):
    boxes, scores, _ = scene(0, sum(lengths), canvas=100)
    arguments = boxes, scores, np.repeat(np.arange(3), lengths), 0.3
    np.testing.assert_array_equal(gpu_kernels.batched_nms(*arguments), reference.batched_nms(*arguments))


def test_a_chain_in_which_each_box_depends_on_the_one_before(gpu_kernels):
    left = np.arange(1100, dtype=np.float32)[:, None] * 3
    boxes = left * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 10, 10])
    assert gpu_kernels.nms(boxes, -left.ravel(), 0.5).tolist() == list(range(0, 1100, 2))


def test_many_boxes(gpu_kernels):
    """The CPU kernels, which are held to the reference, are the judge: the reference would take minutes."""
    count = 400_000 if gpu_kernels.device == "cuda" else 12_000
    boxes, scores, classes = scene(0, count, canvas=12 * count**0.5)
    np.testing.assert_array_equal(gpu_kernels.nms(boxes, scores, 0.3), ops.nms(boxes, scores, 0.3))
    arguments = boxes, scores, classes, 0.3
    np.testing.assert_array_equal(gpu_kernels.batched_nms(*arguments), ops.batched_nms(*arguments))


@pytest.mark.parametrize("options", [{}, {"agnostic": True, "diou_beta": 0.6}, {"iou": 1.0}, {"best_class": True}])
def test_every_box_and_class_may_pass_beside_an_image_with_none(gpu_kernels, options):
    raw = raw_input(np.random.default_rng(0), YOLO, 2, 12, 12)
    raw[0] = np.nan
    arguments = [raw], [YOLO], (192, 192)
    assert gpu_kernels.decode(*arguments, conf=0).counts.tolist() == [0, 12 * 12 * 3 * 11]
    assert_same(gpu_kernels.postprocess(*arguments, conf=0, **options), ops.postprocess(*arguments, conf=0, **options))


def test_more_heads_than_one_launch_takes_with_different_classes(gpu_kernels):
    rng, heads = np.random.default_rng(0), list(HEADS.values())
    arguments = [raw_input(rng, head).round(1) for head in heads], heads, (112, 80)
    assert_same(gpu_kernels.postprocess(*arguments), reference.postprocess(*arguments))


def test_more_images_than_one_launch_describes(gpu_kernels):
    rng, head = np.random.default_rng(0), HEADS["yolo-scaled"]
    arguments = [raw_input(rng, head, 481, 1, 2)], [head], (32, 16), [(9 + i, 7) for i in range(481)]
    assert_same(gpu_kernels.decode(*arguments), ops.decode(*arguments))
    images = [rng.integers(0, 256, (2, 1 + i, 3), np.uint8) for i in range(97)]
    np.testing.assert_array_equal(gpu_kernels.preprocess(images, (3, 2)), reference.preprocess(images, (3, 2)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int32])
def test_other_types_are_read_as_the_reference_reads_them(gpu_kernels, dtype):
    boxes, scores, classes = (torch.tensor(array, device=gpu_kernels.device) for array in scene(0, 300))
    boxes, scores = boxes.to(dtype).T.contiguous().T, (scores * 9).to(dtype)
    assert torch.equal(ops.box_iou(boxes, boxes[::3].float()), reference.box_iou(boxes, boxes[::3].float()))
    arguments = boxes, scores, classes.to(dtype), 0.3
    assert torch.equal(ops.batched_nms(*arguments), reference.batched_nms(*arguments))
    raw = torch.tensor(raw_input(np.random.default_rng(0), YOLO), device=gpu_kernels.device)
    for outputs in ([raw.to(dtype)] * 2, [raw.to(dtype), raw]):
        arguments = outputs, [YOLO, YOLO], (112, 80)
        assert_same(on_host(ops.postprocess(*arguments)), on_host(reference.postprocess(*arguments)))


def test_a_list_keeps_its_precision_and_a_lazily_negated_tensor_its_sign(gpu_kernels):
    boxes = torch.tensor([[0.0, 0, 1, 1]] * 2, device=gpu_kernels.device)
    assert ops.nms(boxes, [1, 1 + 1e-12], 0.5).tolist() == [1]
    assert ops.nms(boxes, torch.tensor([2j, 1j], device=boxes.device).conj().imag, 0.5).tolist() == [1]


def test_offsets_beyond_32_bits(gpu_kernels, tmp_path):
    size = 2**33 + 2**20
    if gpu_kernels.device == "cpu":
        memory = torch.from_numpy(np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=size))
    elif torch.cuda.mem_get_info()[0] > size + 2**30:
        memory = torch.empty(size, dtype=torch.uint8, device="cuda")
    else:
        pytest.skip("needs 9 GB of GPU memory")

    def spread(array, axis):
        """The last index of `axis` lies 2**32 elements from the first."""
        tensor = torch.tensor(array)
        strides = list(tensor.stride())
        strides[axis] = 2**32 // (array.shape[axis] - 1)
        return memory.view(tensor.dtype).as_strided(array.shape, strides).copy_(tensor)

    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 9, canvas=30, dtype=np.float16), np.arange(9.0, dtype=np.float32)
    np.testing.assert_array_equal(gpu_kernels.box_iou(spread(boxes, 0), boxes), reference.box_iou(boxes, boxes))
    np.testing.assert_array_equal(gpu_kernels.nms(spread(boxes, 0), scores, 0.2), reference.nms(boxes, scores, 0.2))
    raw, image = raw_input(rng, YOLO, 3).astype(np.float16), rng.integers(0, 256, (5, 9, 3), np.uint8)
    for axis in range(3):
        assert_same(gpu_kernels.decode([spread(raw, axis)], [YOLO], (9, 9)), reference.decode([raw], [YOLO], (9, 9)))
        resized = gpu_kernels.preprocess([spread(image, axis)], (7, 7))
        np.testing.assert_array_equal(resized, reference.preprocess([image], (7, 7)))


def test_the_result_has_room_for_the_worst_case_and_no_more(gpu_kernels):
    arguments = [raw_input(np.random.default_rng(0), YOLO)], [YOLO], (112, 80)
    assert gpu_kernels.postprocess(*arguments).scores.shape == (2, 5 * 7 * 3 * 11)
    assert gpu_kernels.postprocess(*arguments, best_class=True).scores.shape == (2, 5 * 7 * 3)
    assert gpu_kernels.postprocess(*arguments, max_detections=4).scores.shape == (2, 4)


def test_mistakes_are_named(gpu_kernels):
    boxes, scores, classes = scene(0, 9)
    raw = raw_input(np.random.default_rng(0), YOLO)
    for call, message in [
        (lambda: gpu_kernels.box_iou(boxes[:, :3], boxes), r"got \[9, 3\]"),
        (lambda: gpu_kernels.nms(boxes, scores[1:], 0.5), r"got \[9, 4\] and \[8\]"),
        (lambda: gpu_kernels.nms(boxes * 1j, scores, 0.5), "real numbers"),
        (lambda: gpu_kernels.batched_nms(boxes, scores, classes[1:], 0.5), "one class id for each"),
        (lambda: gpu_kernels.postprocess([raw[:, 1:]], [YOLO], (64, 64)), r"reads \[B, 48, H, W\]"),
        (lambda: gpu_kernels.postprocess([raw], [YOLO], (64, 64), [(9, 9), (0, 9)]), "width and a height"),
        (lambda: gpu_kernels.preprocess([raw[0]], (8, 8)), "uint8"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_too_many_candidates_are_refused_before_any_workspace_is_taken(gpu_kernels):
    head = Head("yolo", 80, ((1.0, 1.0),))
    raw = torch.zeros(1, device=gpu_kernels.device).expand(1, 85, 2**13, 2**13)
    with pytest.raises(ValueError, match="the limit is"):
        ops.postprocess([raw], [head], (64, 64), max_detections=9)


@needs_gpu
def test_postprocess_runs_on_the_current_stream_and_inside_a_graph():
    rng = np.random.default_rng(0)
    first, second = raw_input(rng, YOLO, 2, 12, 12), raw_input(rng, YOLO, 2, 12, 12)
    raw, rest, graph = torch.tensor(first, device="cuda"), ([YOLO], (96, 96), [(9, 7), (7, 9)]), torch.cuda.CUDAGraph()
    ops.postprocess([raw], *rest)
    with torch.cuda.graph(graph):  # a wait, or a launch on another stream, would fail here
        found = ops.postprocess([raw], *rest)
    for values in (second, first):
        raw.copy_(torch.tensor(values))
        graph.replay()
        assert_same(on_host(found), reference.postprocess([values], *rest))


@needs_gpu
def test_threads_with_streams_of_their_own_each_ask_for_the_whole_gpu():
    def keep(seed):
        boxes, scores, _ = scene(seed, 40_000, canvas=2000)
        with torch.cuda.stream(torch.cuda.Stream()):
            late, *sent = (torch.tensor(array, device="cuda") for array in (0 * boxes, boxes, scores))
            torch.cuda._sleep(10_000_000)  # a kernel on any other stream would now find zeros
            kept = ops.nms(late.copy_(sent[0]), sent[1], 0.3).tolist()
        return kept == ops.nms(boxes, scores, 0.3).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(keep, range(8)))


@needs_gpu
def test_an_iou_matrix_of_more_than_32_bits_of_cells():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB of GPU memory")
    boxes = torch.tensor(random_boxes(np.random.default_rng(0), 66_000), device="cuda")
    assert torch.equal(ops.box_iou(boxes, boxes)[-3:], reference.box_iou(boxes[-3:], boxes))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_on_another_gpu_than_the_current_one():
    boxes, scores, _ = (torch.tensor(array, device="cuda:1") for array in scene(0, 600))
    assert torch.equal(ops.nms(boxes, scores, 0.3), reference.nms(boxes, scores, 0.3))
    assert torch.cuda.current_device() == 0
