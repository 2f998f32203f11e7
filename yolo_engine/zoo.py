"""The bundled models, and how a cfg's weights and class names are found or downloaded."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from yolo_engine import run_files
from yolo_engine.darknet import BUNDLED, Architecture
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, atomic_path
from yolo_engine.ops.types import Size
from yolo_engine.progress import progress_bar


@dataclass(frozen=True)
class BundledModel:
    """The network in the bundled cfg/NAME.cfg. With no URL, its weights are shipped in weights/ or do not exist."""

    name: str
    dataset: str  # its class names are in cfg/DATASET.names
    payload_bytes: int | None = None  # of the published file, after its header
    urls: tuple[str, ...] = ()  # tried in order
    checksum: str | None = None  # ALGORITHM:HEX
    lost: bool = False  # its file is reported gone from `urls`, which are still tried

    @property
    def cfg(self) -> Path:
        return BUNDLED / "cfg" / f"{self.name}.cfg"

    @property
    def filename(self) -> str:
        return f"{self.name}.weights"


_PJREDDIE = ("https://data.pjreddie.com/files/", "https://pjreddie.com/media/files/")
_ARCHIVE = "https://web.archive.org/web/20170124044651id_/http://pjreddie.com/media/files/"
_HANK = "https://github.com/hank-ai/darknet/releases/download/v2.0/"
_ALEXEY = "https://github.com/AlexeyAB/darknet/releases/download/yolov4/"
_ALEXEY_PRE = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre/"


def _published(
    name: str, dataset: str, payload_bytes: int, hosts: tuple[str, ...], checksum: str | None = None, file: str = ""
) -> BundledModel:
    return BundledModel(
        name, dataset, payload_bytes, tuple(f"{host}{file or name}.weights" for host in hosts), checksum
    )


# fmt: off
MODELS = (
    _published("yolov1", "voc", 777_018_872, (_ARCHIVE,),
               "sha256:624895936c71a41b967fd851a8fbc0fd5c88bcb9f8346b9834ad2cf605826319"),
    _published("yolov1-b3", "voc", 789_312_972, _PJREDDIE, file="yolov1/yolov1"),
    replace(_published("yolov1-tiny", "voc", 108_399_800, _PJREDDIE, file="yolov1/tiny-yolov1"), lost=True),
    _published("yolov2", "coco", 203_934_244, (_HANK, *_PJREDDIE),
               "sha256:d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f"),
    _published("yolov2-voc", "voc", 202_704_244, _PJREDDIE),
    _published("yolov2-tiny", "coco", 44_948_580, _PJREDDIE, "md5:04904b18f0e0835d8e1d6e75d3fa93fe"),
    _published("yolov2-tiny-voc", "voc", 63_471_540, _PJREDDIE, "sha1:24b4bd049fc4fa5f5e95f684a8967e65c625dff9"),
    _published("yolov3", "coco", 248_007_028, (_HANK, *_PJREDDIE),
               "sha256:523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297"),
    _published("yolov3-tiny", "coco", 35_434_936, (_HANK, *_PJREDDIE),
               "sha256:dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c"),
    _published("yolov4", "coco", 257_717_620, (_ALEXEY,),
               "sha256:e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562"),
    _published("yolov4-tiny", "coco", 24_251_256, (_ALEXEY, _HANK, _ALEXEY_PRE),
               "sha1:451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb"),
    _published("yolov7-tiny", "coco", 24_967_540, (_ALEXEY,)),
    BundledModel("yolov1-paper", "voc"),
    BundledModel("yolov1-nano", "voc"),
    BundledModel("yolov2-nano", "voc"),
)
# fmt: on

_NO_DOWNLOAD = (
    "A small YOLOv1 comes with the package and needs no download:\n  python -m yolo_engine detect yolov1-nano"
)
_HEADER_BYTES = (16, 20)
_HTTP_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; yolo-engine)"}  # pjreddie.com turns away Python's default
_TIMEOUTS = (3, 15)  # seconds to connect, and of silence after that


def identify(architecture: Architecture) -> BundledModel | None:
    """The bundled model that is the same network, whatever the cfg is called."""
    for model in MODELS:
        possible = model.payload_bytes in (None, architecture.payload_bytes) and model.cfg.is_file()
        if possible and architecture.same_network(Architecture.from_cfg(model.cfg)):
            return model
    return None


def find_architecture(cfg: PathLike, weights: PathLike | None = None, size: Size | None = None) -> Architecture:
    """The network of `cfg`, unless `weights` come from a run that refitted its heads, which then need the run's cfg."""
    asked = Architecture.from_cfg(cfg, size)
    own = run_files.beside(weights, run_files.CFG)
    if own is None or own.samefile(asked.path):
        return asked
    trained = Architecture.from_cfg(own)
    if asked.same_network(trained) or not asked.same_but_for_heads(trained):
        return asked
    notice(f"{weights} was trained with other classes or anchors than {asked.path} has, so using {own}")
    return trained.resized(*size) if size else trained


def find_names(architecture: Architecture, weights: PathLike | None = None) -> Path | None:
    """The names of the run that wrote `weights`, or else NAME.names for NAME.cfg, from where weights are looked for.

    Failing both, a network equal to a bundled one gets that model's names,
    and one with NAME.tree the NAME.names beside that.
    """
    folders = [*_local_folders(architecture.path), cache_folder()]
    if found := run_files.beside(weights, run_files.NAMES) or _first_file(folders, f"{architecture.path.stem}.names"):
        return found
    if (tree := architecture.tree) and tree.path:
        return _first_file([tree.path.parent], f"{tree.path.stem}.names")
    model = identify(architecture)
    return BUNDLED / "cfg" / f"{model.dataset}.names" if model else None


def weights_at_hand(architecture: Architecture) -> Path | None:
    """A run's best weights, or NAME.weights for NAME.cfg: beside it, in weights/, or in the cache.

    Failing that, a network equal to a bundled one gets that model's weights, if they are in one of those places.
    """
    cfg = architecture.path
    filename, folders = f"{cfg.stem}.weights", list(_local_folders(cfg))
    # Under a bundled model's name the cache holds that model, which this cfg need not be.
    own = folders if _is_bundled_name(cfg.stem) else [*folders, cache_folder()]
    if found := run_files.best_weights(cfg) or _first_file(own, filename):
        return found
    model = identify(architecture)
    found = _first_file([*folders, BUNDLED / "weights", cache_folder()], model.filename) if model else None
    if model and found:
        _notice_stand_in(cfg, model)
    return found


def find_weights(architecture: Architecture) -> Path:
    """The `weights_at_hand`, or else a download if the network equals a bundled one."""
    if found := weights_at_hand(architecture):
        return found
    cfg, model = architecture.path, identify(architecture)
    if model is None:
        why = f" It differs from the bundled {cfg.stem}, so that model's weights are not used."
        problem = f"found no {cfg.stem}.weights beside it or in weights/.{why * _is_bundled_name(cfg.stem)}"
        raise InputError(f"{cfg}: {problem} Give the file with --weights.")
    _notice_stand_in(cfg, model)
    return download(model)


def _is_bundled_name(name: str) -> bool:
    return any(model.name == name for model in MODELS)


def _notice_stand_in(cfg: Path, model: BundledModel) -> None:
    if model.name != cfg.stem:
        same = f"it is the same network as {model.name}, so using that model's weights"
        notice(f"{cfg}: found no {cfg.stem}.weights; {same}")


def cache_folder() -> Path:
    """Where downloads are kept: YOLO_ENGINE_CACHE, or else yolo_engine in the user's cache folder."""
    return Path(os.environ.get("YOLO_ENGINE_CACHE") or platformdirs.user_cache_dir("yolo_engine")).expanduser()


def _local_folders(cfg: Path) -> Iterator[Path]:
    yield cfg.parent
    yield Path("weights")
    if cfg.absolute().parent.name == "cfg":
        yield cfg.absolute().parent.with_name("weights")


def _first_file(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def download(model: BundledModel) -> Path:
    """Fetch published weights into the cache, from the first host whose file has the right size and checksum."""
    if not model.urls:
        raise InputError(f"{model.name} has no published weights; train it, or give a file with --weights")
    target, mirror = cache_folder() / model.filename, os.environ.get("YOLO_ENGINE_MIRROR")
    urls = [f"{mirror.rstrip('/')}/{model.filename}"] if mirror else model.urls
    offline = os.environ.get("YOLO_ENGINE_OFFLINE", "") not in ("", "0")
    failures = []
    for url in urls:
        shown = re.sub(r"//[^/]*@", "//", url, count=1)  # a mirror's password stays out of logs
        if not offline:
            notice(f"downloading {shown} to {target}")
        problem = "not tried, as YOLO_ENGINE_OFFLINE is set" if offline else _try_fetch(model, url, target)
        if problem is None:
            return target
        failures.append(f"  {shown} ({problem})\n")
    raise InputError(
        f"could not download the weights of {model.name} from\n{''.join(failures)}"
        f"Fetch the file some other way and save it as {target}, or give it with --weights.\n{_NO_DOWNLOAD}"
    )


def _try_fetch(model: BundledModel, url: str, target: Path) -> str | None:
    """Return what went wrong at this host, if anything. A fault of the local disk is raised: no mirror would help."""
    import requests

    try:
        with atomic_path(target) as draft:
            _fetch(model, url, draft)
    except requests.HTTPError as error:
        return f"HTTP {getattr(error.response, 'status_code', 'error')}"
    except requests.exceptions.SSLError:
        return "no secure connection"
    except requests.ConnectionError, requests.Timeout:
        return "no answer"
    except requests.RequestException as error:
        return "not an http(s) address" if isinstance(error, ValueError) else "the transfer broke off"
    except InputError as error:
        return str(error)
    return None


def _fetch(model: BundledModel, url: str, draft: Path) -> None:
    """Write the host's answer to `draft`, and raise `InputError` unless it has the right size and checksum."""
    import requests
    from rich.progress import DownloadColumn, TransferSpeedColumn

    shorter, longer = ((model.payload_bytes or 0) + header for header in _HEADER_BYTES)
    with (
        requests.get(url, headers=_HTTP_HEADERS, timeout=_TIMEOUTS, stream=True) as response,
        progress_bar(DownloadColumn(), TransferSpeedColumn()) as bar,
        draft.open("w+b") as file,
    ):
        response.raise_for_status()
        task = bar.add_task(model.filename, total=longer)
        for chunk in response.iter_content(1 << 18):
            bar.advance(task, file.write(chunk))
            if file.tell() > longer:
                raise InputError(f"sent more than {longer:,} bytes")
        if file.tell() not in (shorter, longer):
            raise InputError(f"sent {file.tell():,} bytes, not {shorter:,} or {longer:,}")
        if model.checksum:
            algorithm, digest = model.checksum.split(":")
            file.seek(0)
            if hashlib.file_digest(file, algorithm).hexdigest() != digest:
                raise InputError(f"wrong {algorithm} checksum")
