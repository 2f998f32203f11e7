"""How result files refer to a dataset's images."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from yolo_engine.data import Dataset
from yolo_engine.errors import InputError


def image_stems(dataset: Dataset) -> list[str]:
    """Each image's file name without its suffix or, if two share one, its path below the folder that holds all."""
    stems = [Path(path).stem for path in dataset.paths]
    if len(set(stems)) == len(set(dataset.paths)):
        return stems
    paths = [os.path.abspath(path) for path in dataset.paths]  # noqa: PTH100
    common = os.path.commonpath(paths)
    return [Path(path).relative_to(common).as_posix() for path in paths]


def image_ids(dataset: Dataset) -> Sequence[int | str]:
    """Each image's COCO id: the dataset's own, the number that ends every stem if they all differ, or the stem."""
    if dataset.coco_image_ids is not None:
        return dataset.coco_image_ids
    stems = image_stems(dataset)
    numbers = [int(found[1]) for stem in stems if (found := re.search(r"(?:^|_)([0-9]{1,18})$", stem))]
    return numbers if len(set(numbers)) == len(stems) else stems


def image_lookup(dataset: Dataset, keys: Sequence[int | str]) -> dict[str, int]:
    """Positions by `keys`, or else by stem, or by a stem up to its first dot, which is all that Darknet writes."""
    stems = image_stems(dataset)
    short = [stem.partition(".")[0] for stem in stems]
    uses = Counter(short)
    lookup: dict[str, int] = {stem: index for index, stem in enumerate(short) if uses[stem] == 1}
    for spellings in (stems, map(str, keys)):
        lookup.update(zip(spellings, range(len(stems)), strict=True))
    return lookup


def match_sources(sources: Iterable[str], dataset: Dataset) -> dict[str, int]:
    """Pair paths from any folder or machine with the dataset's images: by stem, then by the longest shared ending."""
    by_stem = defaultdict(list)
    for index, path in enumerate(dataset.paths):
        by_stem[Path(path).stem].append(index)
    claims = defaultdict(list)
    for source in sources:
        written = PurePosixPath(source.replace("\\", "/"))
        rivals = [(_likeness(written, dataset.paths[index]), index) for index in by_stem.get(written.stem, ())]
        if rivals:
            likeness, index = _clear_best(rivals, f"{source} could be more than one of the dataset's images")
            claims[index].append((likeness, source))
    return {
        _clear_best(rivals, f"several sources could be {dataset.paths[index]}")[1]: index
        for index, rivals in claims.items()
    }


def _likeness(written: PurePosixPath, path: str) -> int:
    pairs = zip(reversed(written.parts), reversed(Path(path).parts), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _clear_best[T](rivals: list[tuple[int, T]], problem: str) -> tuple[int, T]:
    *others, best = sorted(rivals, key=lambda rival: rival[0])
    if others and others[-1][0] == best[0]:
        raise InputError(f"{problem}; run `detect` on the dataset's own files, with their folders in the path")
    return best
