"""What the network asks of each of its layers."""

from torch import Tensor, nn

from yolo_engine import darknet


class Layer[Spec: darknet.Layer](nn.Module):
    """The module for one section. It takes the outputs of `spec.sources`, each [B, C, H, W], and changes none.

    Its arrays hold no meaning until `initialize` or a weights file has filled them.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def arrays(self) -> dict[str, Tensor]:
        """The tensors behind `spec.arrays`, under the same names."""
        return {}

    def initialize(self) -> None:
        """Take the values from which training starts."""

    def freeze(self) -> None:
        """Stop learning for good: no gradients, fixed statistics, and batch norm folded into a copy of the weights.

        The stored arrays stay as they are, so the network can still be saved and loaded.
        """
        self.requires_grad_(False)

    def fuse(self) -> None:
        """Fold batch norm into the weights themselves, which loses the stored arrays."""

    def extra_repr(self) -> str:
        return f"{self.spec.detail} -> {self.spec.shape}".lstrip()


class Identity(Layer):
    """Heads too: the network hands their input to the decoder or the loss."""

    def forward(self, x: Tensor) -> Tensor:
        return x
