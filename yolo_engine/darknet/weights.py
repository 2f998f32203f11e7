"""The .weights file: a header, then float32 arrays to which only the cfg gives a meaning."""

import math
import struct
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_engine.darknet.architecture import Architecture
from yolo_engine.darknet.layers.base import Arrays, Layer
from yolo_engine.darknet.layers.learned import BatchNorm, Connected, Convolution
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.writing import Kind, check_output, output_path

WEIGHTS = Kind("weights", rb"\A(?:.\0\0\0){2}")  # a version's two small numbers
_BACKBONE = Kind("a backbone", WEIGHTS.signature + rb".{4}\0{4}")  # it has seen no images
_FORMATS = {16: "<iiiI", 20: "<iiiQ"}
_MAX_CLASSES = 2000  # in a file for other classes; the more are allowed, the likelier a match by chance
_EPSILON = 1e-5  # which batch norm adds to a variance
_MAX_SEEN = 2**48  # a greater count is a float, read as the upper half of a header that has none


@dataclass(frozen=True)
class Header:
    """A file's first bytes, and the dialect that its length showed. The default is what AlexeyAB's Darknet writes."""

    major: int = 0
    minor: int = 2
    revision: int = 5
    seen: int = 0  # images trained on
    size: int = 20  # bytes: 16 if `seen` takes four
    betas: bool = True  # [batchnorm] layers store a beta, which pjreddie's Darknet leaves out


class Layout(NamedTuple):
    """What a file holds for a network."""

    header: Header
    offsets: dict[int, int]  # layer index: the byte where its arrays start, for each layer that can be loaded


def check_weights(architecture: Architecture, path: PathLike, *, partial: bool = False) -> Layout:
    """Account for every byte of a file, reading little but its header, or raise `InputError`.

    With `partial` it may also be a backbone, which ends where a layer ends, or the same network for another number
    of classes, whose layers fit except for the one before each head.
    """
    try:
        with Path(path).open("rb") as file:
            start, length = file.read(256), file.seek(0, 2)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'weights must be a file, not a pipe'}") from None
    headers = list(_headers(start))
    for fit, header in product((_whole, _backbone, _other_classes) if partial else (_whole,), headers):
        if (offsets := fit(architecture, header, length)) is not None:
            if header.size < headers[0].size and start[16:20] == bytes(4) and _shifted(architecture, path, offsets):
                continue
            return Layout(header, offsets)
    raise InputError(f"{path}: {_diagnose(architecture, start, length, partial)}")


def read_weights(
    architecture: Architecture, path: PathLike, layout: Layout, target: Callable[[int, str], np.ndarray]
) -> Iterator[tuple[int, str, np.ndarray]]:
    """Yield (layer index, name, array) for each array of `layout`, in file order.

    Each is read straight into `target(index, name)`, a contiguous float32 array of its shape. One that holds NaN,
    infinity or a negative variance raises `InputError`, since the network could give no answer.
    """
    with Path(path).open("rb") as file:
        for index, offset in layout.offsets.items():
            layer = architecture.layers[index]
            file.seek(offset)
            stored = _stored(layer, layout.header)
            for name in layer.arrays:
                array = target(index, name)
                if name not in stored:
                    array.fill(0)
                elif file.readinto(array.data) != array.nbytes:
                    raise InputError(f"{path}: the file shrank while it was read; try again")
                if not _is_sound(name, array):
                    cause = "training diverged, or the file is damaged or made for another cfg; use other weights"
                    raise InputError(f"{path}: {layer} holds NaN, infinity or a negative variance: {cause}")
                if _transposed(layer, name, layout.header):
                    array[...] = array.reshape(-1, len(array)).T.reshape(array.shape)
                yield index, name, array


def verify_values(architecture: Architecture, path: PathLike, layout: Layout) -> None:
    """Refuse what `read_weights` would, holding one array at a time."""

    def scratch(index: int, name: str) -> np.ndarray:
        return np.empty(architecture.layers[index].arrays[name], np.float32)

    deque(read_weights(architecture, path, layout, scratch), maxlen=0)


def write_weights(
    architecture: Architecture, path: PathLike, header: Header, source: Callable[[int, str], np.ndarray]
) -> None:
    """Write `source(layer index, name)` for every array. The file appears only once it is whole."""
    with output_path(path, WEIGHTS, [architecture.path]) as draft, draft.open("wb") as file:
        file.write(struct.pack(_FORMATS[header.size], header.major, header.minor, header.revision, header.seen))
        for layer in architecture.layers:
            for name, shape in _stored(layer, header).items():
                array = source(layer.index, name).reshape(shape[0], -1)
                file.write(np.ascontiguousarray(array.T if _transposed(layer, name, header) else array, "<f4").data)


def cut_weights(architecture: Architecture, path: PathLike, out: PathLike, layers: int) -> None:
    """Copy the first `layers` layers of a file as a backbone that has seen no images, like Darknet's `partial`."""
    if not 0 < layers <= len(architecture.layers):
        raise InputError(f"{architecture.path} has {len(architecture.layers)} layers, so {layers} cannot be kept")
    check_output(out, _BACKBONE, [architecture.path, path])
    header, offsets = check_weights(architecture, path, partial=True)
    kept = {index: span for index, span in _spans(architecture, header).items() if index < layers}
    if missing := kept.keys() - offsets.keys():
        raise InputError(f"{path} does not hold {architecture.layers[min(missing)]}; keep fewer layers")
    verify_values(architecture, path, Layout(header, {index: offsets[index] for index in kept}))
    with Path(path).open("rb") as source, output_path(out, _BACKBONE) as draft, draft.open("wb") as file:
        file.write(struct.pack(_FORMATS[header.size], header.major, header.minor, header.revision, 0))
        for index, span in kept.items():
            source.seek(offsets[index])
            file.write(source.read(len(span)))


def _is_sound(name: str, array: np.ndarray) -> bool:
    """`min` and `max` keep a NaN, and need no temporary array."""
    floor = -_EPSILON if name == "variance" else -math.inf
    return bool(floor < array.min() and array.max() < math.inf)


def _stored(layer: Layer, header: Header) -> Arrays:
    omitted = "bias" if isinstance(layer, BatchNorm) and not header.betas else None
    return {name: shape for name, shape in layer.arrays.items() if name != omitted}


def _transposed(layer: Layer, name: str, header: Header) -> bool:
    if isinstance(layer, Connected):
        return name == "kernel" and max(header.major, header.minor) > 1000
    return name == "kernel" and isinstance(layer, Convolution) and layer.flipped


def _headers(start: bytes) -> Iterator[Header]:
    """Each way to read a header, the one that its version declares first. Some Darknet builds contradict theirs."""
    if len(start) < 16:
        return
    major, minor = struct.unpack_from("<ii", start)
    wide = 10 * major + minor >= 2 and max(major, minor) < 1000
    for betas, size in product((True, False), (20, 16) if wide else (16, 20)):
        if len(start) >= size and 0 <= min(major, minor) <= max(major, minor) < 2**16:
            _, _, revision, seen = struct.unpack_from(_FORMATS[size], start)
            if wide or seen < _MAX_SEEN:
                yield Header(major, minor, revision, seen, size, betas)


def _shifted(architecture: Architecture, path: PathLike, offsets: Mapping[int, int]) -> bool:
    """Whether a variance starts with a negative value, which must be the last of the means before it.

    That tells a file that has lost its last four bytes from one whose header is four bytes short.
    """
    for index, offset in offsets.items():
        layer = architecture.layers[index]
        variance = offset + 3 * 4 * layer.shape.channels  # after the biases, scales and means
        if isinstance(layer, Convolution) and layer.normalize and np.fromfile(path, "<f4", 1, offset=variance)[0] < 0:
            return True
    return False


def _spans(architecture: Architecture, header: Header, extra: Mapping[int, int] = {}) -> dict[int, range]:
    """The bytes of each layer that takes any. `extra` gives some layers more."""
    spans, offset = {}, header.size
    for layer in architecture.layers:
        if size := 4 * sum(map(math.prod, _stored(layer, header).values())):
            spans[layer.index] = range(offset, offset := offset + size + extra.get(layer.index, 0))
    return spans


def _end(spans: Mapping[int, range], header: Header) -> int:
    return max((span.stop for span in spans.values()), default=header.size)


def _whole(architecture: Architecture, header: Header, length: int) -> dict[int, int] | None:
    spans = _spans(architecture, header)
    return {index: span.start for index, span in spans.items()} if length == _end(spans, header) else None


def _backbone(architecture: Architecture, header: Header, length: int) -> dict[int, int] | None:
    spans = {index: span for index, span in _spans(architecture, header).items() if span.stop <= length}
    return {index: span.start for index, span in spans.items()} if spans and length == _end(spans, header) else None


def _other_classes(architecture: Architecture, header: Header, length: int) -> dict[int, int] | None:
    classes = _classes_for(architecture, header, length)
    if classes is None:
        return None
    extra = {index: size * (classes - architecture.classes) for index, size in _bytes_a_class(architecture).items()}
    return {index: span.start for index, span in _spans(architecture, header, extra).items() if index not in extra}


def _bytes_a_class(architecture: Architecture) -> dict[int, int]:
    """For the layer before each head, the bytes that one more class would add."""
    sizes = {}
    for layer in architecture.head_layers:
        feeder, outputs = architecture.class_layer(layer)
        if feeder is None:
            return {}
        sizes[feeder.index] = 4 * feeder.floats // feeder.shape.channels * outputs
    return sizes


def _classes_for(architecture: Architecture, header: Header, length: int) -> int | None:
    """The number of classes with which the network would take exactly `length` bytes, if there is one."""
    step = sum(_bytes_a_class(architecture).values())
    if not step:
        return None
    more, rest = divmod(length - _end(_spans(architecture, header), header), step)
    return architecture.classes + more if not rest and 1 <= architecture.classes + more <= _MAX_CLASSES else None


def _diagnose(architecture: Architecture, start: bytes, length: int, partial: bool) -> str:
    """Why a file does not fit."""
    header = next(_headers(start), None)
    spans = _spans(architecture, header or Header())
    expected = _end(spans, header or Header())
    sizes = f"{architecture.path} needs {expected:,} bytes, found {length:,}"
    if header is None:
        return f"{sizes}: {_describe_stranger(start)}"
    if length > expected:
        where = f"{length - expected:,} are left after the last layer"
    else:
        short = [architecture.layers[index] for index, span in spans.items() if span.stop > length]
        where = f"they run out at {short[0] if short else 'the header'}"
    if classes := _classes_for(architecture, header, length):
        cause = f"The size fits this network with {classes} classes, not {architecture.classes}; use the matching cfg"
    elif not partial and _backbone(architecture, header, length):
        cause = "It looks like a backbone, which only training can start from"
    elif length < expected:
        cause = "The file is cut short, or made for another cfg; fetch it again, or use the cfg it was trained with"
    else:
        cause = "The file is made for another cfg; use the cfg it was trained with"
    return f"{sizes}: {where}. {cause}"


def _describe_stranger(start: bytes) -> str:
    if not start:
        return "the file is empty; download it again"
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "this is a web page (HTML), not weights; download the file itself"
    if start.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer; run `git lfs pull`"
    if start.startswith(b"PK"):
        return "this is a zip archive or a PyTorch checkpoint; give a Darknet .weights file"
    return "it has no Darknet header; give a Darknet .weights file"
