"""Finding a cfg: the user's own, a training run's, or one that comes with the package."""

import os
from pathlib import Path

from yolo_engine import run_files
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike

_PACKAGE = Path(__file__).resolve().parents[1]

BUNDLED = _PACKAGE if (_PACKAGE / "cfg").is_dir() else _PACKAGE.parent
"""The folder that holds cfg/ and weights/: the package in a wheel, the repository in a checkout."""


def bundled_cfgs() -> dict[str, Path]:
    """The bundled cfgs by name, in alphabetical order."""
    return dict(sorted((path.stem, path) for path in (BUNDLED / "cfg").glob("*.cfg")))


def find_cfg(path_or_name: PathLike) -> Path:
    """The file meant by a path, a run's folder, or `yolov1`, `yolov1.cfg` or `cfg/yolov1.cfg`, in that order."""
    path = Path(os.path.expanduser(path_or_name))  # noqa: PTH111 (pathlib raises on a file named ~draft.cfg)
    if path.exists() and not path.is_dir():
        return path
    if (path / run_files.CFG).is_file():
        return path / run_files.CFG
    name, bundled = path.name.removesuffix(".cfg"), bundled_cfgs()
    if path.parent in (Path(), Path("cfg")) and name in bundled:
        return bundled[name]
    if (best := path / run_files.BEST).is_file():
        raise InputError(f"{path_or_name} holds no {run_files.CFG}; give the run's cfg, with --weights {best}")
    problem = f"this is a folder with no {run_files.CFG}" if path.is_dir() else "no such file"
    raise InputError(f"{path_or_name}: {problem}; give a .cfg file or one of {', '.join(bundled)}")
