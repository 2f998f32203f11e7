"""The sink that writes YOLO label files, for pre-labelling."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from yolo_engine.data.classes import are_numbers
from yolo_engine.errors import InputError, notice
from yolo_engine.inference.names import Classes, class_mask
from yolo_engine.inference.outputs import label_classes, label_path, write_labels
from yolo_engine.inference.streaming import ErrorHandler
from yolo_engine.media.gallery import Gallery
from yolo_engine.media.images import IMAGE_SUFFIXES, SAMPLE
from yolo_engine.media.sources import Source, is_video
from yolo_engine.pipeline.driver import Write
from yolo_engine.pipeline.reading import Result
from yolo_engine.writing import create_text

_NAMES = "classes.txt"  # where labelImg keeps them
_OWNER = "user.yolo_engine.image"  # an extended attribute, since a label file has no room for a comment


@contextmanager
def label_files(
    folder: Path | None,
    sources: Sequence[Source],
    names: Sequence[str],
    on_error: ErrorHandler,
    *,
    classes: Classes = None,
    given: Sequence[str] = (),
) -> Iterator[Write]:
    """Write a label file for each still image that has none: in `folder`, or else where training looks for it.

    The model's `names`, or those in `classes`, are mapped to the list of the dataset that the labels join. That is
    looked for up to the folders that the user has `given`. Where there is none, the names are saved with the labels.
    """
    images = [source for source in sources if isinstance(source, Path) and not is_video(source)]
    if SAMPLE in images:
        raise InputError("labels are for your own images; name them, as in `detect CFG photos --labels DIR`")
    if not images:
        raise InputError("label files belong to still images; for a video, use --json")
    if folder:
        gallery = Gallery(folder, sources)
        targets = {image: gallery.mirror(image).with_suffix(".txt") for image in images}
        neighbours = images
    else:
        targets = {image: label_path(image) for image in images}
        neighbours = [file for parent in {image.parent for image in images} for file in parent.iterdir()]
    stems = Counter(file.with_suffix("") for file in {*images, *neighbours} if file.suffix.lower() in IMAGE_SUFFIXES)
    examples = {target.parent: (target, None if folder else image) for image, target in targets.items()}
    tops = [Path(path).absolute() for path in ([folder] if folder else given)]
    mask, lists = class_mask(names, classes), {}
    for place, (target, image) in examples.items():
        top = next((top for top in tops if top in (image or target).absolute().parents), None)
        lists[place] = label_classes(names, target, image, top, None if mask is None else mask.nonzero()[0].tolist())
    written = kept = 0

    def write(result: Result) -> None:
        nonlocal written, kept
        if not isinstance(image := result.source, Path) or image not in targets:
            return
        target, listed = targets[image], lists[targets[image].parent]
        if stems[image.with_suffix("")] > 1 or target.name == _NAMES or _is_anothers(target, image):
            on_error(image, InputError(f"the label of {image}: another file has a claim to {target}; rename one"))
        elif write_labels(result.found, target, listed or names):
            written += 1
            with suppress(OSError, AttributeError):
                os.setxattr(target, _OWNER, bytes(image.absolute()))
            if (folder or not listed) and not are_numbers(listed or names):
                place = folder if folder and not listed else target.parent
                create_text(place / _NAMES, "".join(f"{name}\n" for name in listed or names))
        else:
            kept += 1

    try:
        yield write
    finally:
        if written or kept:
            left = f"; {kept} existed already and were left as they are" if kept else ""
            notice(f"wrote {written} label file(s){left}")


def _is_anothers(label: Path, image: Path) -> bool:
    """Whether an earlier run wrote `label` for another image, which still exists."""
    try:
        return not image.samefile(os.fsdecode(os.getxattr(label, _OWNER)))
    except OSError, AttributeError:
        return False
