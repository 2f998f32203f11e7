"""How much a server takes on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32_000_000
    pixels: int = 64_000_000
    queue: int = 64  # images that are waiting or being run
    detections: int = 10_000  # in one answer; at conf=0, YOLOv3 has 850,000 candidates
    upload_seconds: float = 30

    @property
    def held_bytes(self) -> int:
        """Of all the bodies in memory, whole or still arriving."""
        return 4 * self.body_bytes
