"""How the package tells users that something is wrong."""

import logging


class InputError(ValueError):
    """A mistake in a user's file or argument. The message names the file, the line and the fix."""


class GpuMemoryError(MemoryError):
    """The GPU is full. The message says what to lower."""


def notice(message: str) -> None:
    """Say something that does not stop the job: on standard error, unless the program configures logging."""
    logging.getLogger("yolo_engine").warning(message)
