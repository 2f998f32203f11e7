"""A compiled model: one file that holds ncnn's arrays and, after them, a description in JSON."""

import json
import math
import mmap
import os
import struct
import tempfile
import threading
import weakref
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import ncnn
import numpy as np

from yolo_engine.runtimes.compiled.graph import INPUT, Node, Unsupported, in_order, write_graph
from yolo_engine.runtimes.compiled.rewrites import prepared_bytes

_ENDING = struct.Struct("<QI")  # the length of the arrays, and the CRC-32 of all that comes before
_BLOCK = 1 << 18
_LIVE_OUTPUTS = 6  # a run's memory, in units of its largest layer output
# On by default wherever the processor has them.
_LOWER_PRECISION = "use_fp16_arithmetic use_fp16_packed use_fp16_storage use_bf16_packed use_bf16_storage"


def write_model(outputs: Sequence[Node], path: Path) -> None:
    """Write the graph that ends in `outputs`."""
    nodes = in_order(outputs)
    arrays = [array for node in nodes for array in (node.kernel, *node.arrays) if array is not None]
    with path.open("w+b") as file:
        text, names = write_graph(outputs, file)
        length = file.tell()
        description = {
            "graph": text,
            "outputs": names,
            "finite": all(np.isfinite([array.min(), array.max()]).all() for array in arrays),
            "prepared_bytes": prepared_bytes(nodes),
            "run_bytes": 4 * _LIVE_OUTPUTS * max(math.prod(node.shape) for node in nodes),
        }
        file.write(json.dumps(description).encode())
        file.write(_ENDING.pack(length, _checksum(file, file.tell())))


def _checksum(file: BinaryIO, count: int) -> int:
    """Of the first `count` bytes, after which the file then stands."""
    checksum = file.seek(0)
    for start in range(0, count, _BLOCK):
        checksum = zlib.crc32(file.read(min(_BLOCK, count - start)), checksum)
    return checksum


class Model:
    """Keeps its file open, so that the file may be moved or deleted. A damaged file raises `ValueError`."""

    def __init__(self, path: Path) -> None:
        self._file = file = path.open("rb", buffering=0)
        weakref.finalize(self, file.close)
        self._lock = threading.Lock()
        self._pools: dict[int, Any] = {}  # the idle ones, by the thread that last used each
        self._nets: dict[int, Any] = {}
        end = file.seek(0, os.SEEK_END) - _ENDING.size
        checksum = _checksum(file, end)
        length, stored = _ENDING.unpack(file.read()) if end > 0 else (0, None)
        if stored != checksum or length > end:
            raise ValueError(f"{path} is damaged")
        file.seek(length)
        description = json.loads(file.read(end - length))
        self._graph: str = description["graph"]
        self.outputs: list[str] = description["outputs"]
        self.finite: bool = description["finite"]
        self.prepared_bytes: int = description["prepared_bytes"]
        self.run_bytes: int = description["run_bytes"]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for another process, carries the whole file."""
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return _from_bytes, (contents[:],)

    def run(self, image: np.ndarray, threads: int) -> list[np.ndarray]:
        """From contiguous float32 [C, H, W] to each output as [1, C, H, W]. Several threads may call it at once."""
        net, pool, outputs = self._net(threads), self._take_pool(), []
        extractor, values = net.create_extractor(), ncnn.Mat(image).clone(pool)  # layers rely on aligned, padded memory
        try:
            extractor.set_blob_allocator(pool)
            extractor.set_workspace_allocator(pool)
            extractor.input(INPUT, values)
            for name in self.outputs:
                if failed := extractor.extract(name, values):
                    raise MemoryError() if failed == -100 else Unsupported(f"ncnn could not compute {name}")
                outputs.append(np.array(values)[None])
            return outputs
        finally:  # nothing may outlive the pool
            values.release()
            extractor.clear()
            with self._lock:
                self._pools[threading.get_ident()] = pool

    def _take_pool(self) -> Any:
        """Memory for one run: if it is idle, the pool that this thread had last, which is in its core's cache."""
        with self._lock:
            if self._pools:
                return self._pools.pop(threading.get_ident(), None) or self._pools.popitem()[1]
        pool = ncnn.PoolAllocator()
        pool.set_size_compare_ratio(0)  # any block that is large enough will do
        return pool

    def unload(self) -> None:
        """Free the memory. The next run loads the kernels again."""
        self._nets, self._pools = {}, {}

    def _net(self, threads: int) -> Any:
        """ncnn lays its kernels out for one number of threads, so each number has a net of its own."""
        with self._lock:
            if threads not in self._nets:
                net = ncnn.Net()
                net.opt.num_threads = threads
                for option in (*_LOWER_PRECISION.split(), "use_winograd63_convolution"):
                    setattr(net.opt, option, False)
                self._file.seek(0)  # on macOS the path below shares this position
                if net.load_param_mem(self._graph) or net.load_model(f"/dev/fd/{self._file.fileno()}"):
                    raise Unsupported("ncnn could not load it")
                self._nets[threads] = net
            return self._nets[threads]


def _from_bytes(contents: bytes) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(contents)
        return Model(Path(folder, "model"))
