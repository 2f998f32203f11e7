"""A detector small enough to work out by hand: it finds red and green cells in a 4 x 4 grid."""

import numpy as np

CFG = """[net]
width=32
height=32
channels=3

[maxpool]
size=8
stride=8
padding=0

[convolutional]
filters=7
size=1
stride=1
activation=linear

[yolo]
mask=0
anchors=16,16
num=1
classes=2
"""


def write_model(folder, name="toy"):
    """Write NAME.cfg, .weights and .names. A box is centred on its cell and twice as wide."""
    biases = [0, 0, 0, 0, 20, -4, -4]  # x, y, w, h, objectness, red, green
    kernel = np.zeros((7, 3))
    kernel[5, 0], kernel[6, 1] = 8, 7  # full red scores sigmoid(4), full green sigmoid(3)
    header = np.array([0, 2, 0, 0, 0], "<i4").tobytes()
    (folder / f"{name}.weights").write_bytes(header + np.append(biases, kernel).astype("<f4").tobytes())
    (folder / f"{name}.names").write_text("red\ngreen\n")
    (folder / f"{name}.cfg").write_text(CFG)
    return folder / f"{name}.cfg"


def picture(column=1, row=2, color=(255, 0, 0), cell=(8, 8)):
    """Black, with the middle of one cell coloured."""
    width, height = cell
    pixels = np.zeros((4, height, 4, width, 3), np.uint8)
    pixels[row, height // 4 : -height // 4, column, width // 4 : -width // 4] = color
    return pixels.reshape(4 * height, 4 * width, 3)


def write_classifier(folder):
    """Write colours.cfg, .weights and .names: a softmax over the mean of red, green and blue."""
    (folder / "colours.weights").write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
    (folder / "colours.names").write_text("red\ngreen\nblue\n")
    (folder / "colours.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n[cost]\n")
    return folder / "colours.cfg"
