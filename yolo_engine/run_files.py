"""The files by which a training run's folder stands for a model. docs/training.md describes them."""

import re
from pathlib import Path

from yolo_engine.files import PathLike

CFG, NAMES, SPLITS, BEST = "model.cfg", "model.names", "splits.json", "best.weights"

_WEIGHTS = re.compile(r"(.+_|)(best|last|final)\.weights")  # Darknet's command lines put `BASE_` before each name


def beside(weights: PathLike | None, name: str) -> Path | None:
    """The file `name` of the run that wrote `weights`, if a run did and the file is there."""
    for path in () if weights is None else (Path(weights), Path(weights).resolve()):  # a link leads to the run
        if (written := _WEIGHTS.fullmatch(path.name)) and (file := path.with_name(written[1] + name)).is_file():
            return file
    return None


def model_name(cfg: Path) -> str:
    """What to call the model: by its cfg or, as the cfg of every run has one name, by the run's folder."""
    return cfg.parent.resolve().name if best_weights(cfg) else cfg.stem


def best_weights(cfg: Path) -> Path | None:
    """The weights that go with `cfg`, if that is a run's own."""
    best = cfg.with_name(BEST)
    return best if cfg.name == CFG and best.is_file() else None
