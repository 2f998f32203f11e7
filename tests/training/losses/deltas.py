"""Darknet's deltas for one image, slot by slot and in plain floats. It shares no code with the losses that it judges.

Each rule takes the head's raw input [C, H, W], and truths as (class, x, y, width, height).
"""

import math
from itertools import product

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def iou(a, b):
    across, down = (
        min(a[i] + a[i + 2] / 2, b[i] + b[i + 2] / 2) - max(a[i] - a[i + 2] / 2, b[i] - b[i + 2] / 2) for i in (0, 1)
    )
    shared = max(across, 0) * max(down, 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def best_shape(sizes, width, height):
    return int(np.argmax([iou((0, 0, *size), (0, 0, width, height)) for size in sizes]))


def detection(raw, truths, section, seen, size):
    side, num, classes = (section.integer(key) for key in ("side", "num", "classes"))
    delta = np.zeros(raw.size)
    (p, c, boxes), (d_p, d_c, d_boxes) = (
        [block.reshape(side, side, -1) for block in np.split(array, [side**2 * classes, side**2 * (classes + num)])]
        for array in (raw.ravel(), delta)
    )
    d_c[:] = -section.number("noobject_scale", 1) * c
    taken = set()
    for kind, x, y, w, h in truths:
        if (cell := (int(y * side), int(x * side))) in taken:
            continue
        taken.add(cell)
        ox, oy = x * side - cell[1], y * side - cell[0]
        truth, values = (ox / side, oy / side, w, h), boxes[cell].reshape(num, 4)
        guesses = [(tx / side, ty / side, tw**2, th**2) for tx, ty, tw, th in values]
        overlaps = [iou(guess, truth) for guess in guesses]
        j = np.argmax(overlaps) if max(overlaps) else np.argmin([math.dist(guess, truth) for guess in guesses])
        d_c[cell][j] = section.number("object_scale", 1) * (
            (overlaps[j] if section.flag("rescore") else 1) - c[cell][j]
        )
        d_p[cell] = section.number("class_scale", 1) * (np.eye(classes)[kind] - p[cell])
        d_boxes[cell][4 * j : 4 * j + 4] = section.number("coord_scale", 1) * ((ox, oy, w**0.5, h**0.5) - values[j])
    return delta.reshape(raw.shape)


def region(raw, truths, section, seen, size):
    anchors, (_, rows, columns) = np.reshape(section.numbers("anchors"), (-1, 2)), raw.shape
    slots = raw.reshape(len(anchors), -1, rows, columns)
    delta = np.zeros_like(slots)

    def box(a, row, column):
        t = slots[a, :, row, column]
        return np.array([column + sigmoid(t[0]), row + sigmoid(t[1]), *anchors[a] * np.exp(t[2:4])]) / (
            [columns, rows] * 2
        )

    def pull(a, row, column, first, targets, scale):
        """Entries x, y and objectness go through a logistic, whose slope then counts."""
        for entry, target in enumerate(targets, first):
            t = slots[a, entry, row, column]
            error = target - t if entry in (2, 3) else (target - sigmoid(t)) * sigmoid(t) * (1 - sigmoid(t))
            delta[a, entry, row, column] = scale * error

    for slot in product(range(len(anchors)), range(rows), range(columns)):
        if all(iou(box(*slot), truth[1:]) <= section.number("thresh", 0.5) for truth in truths):
            pull(*slot, 4, [0], section.number("noobject_scale", 1))
        if seen < 12_800:
            pull(*slot, 0, [0.5, 0.5, 0, 0], 0.01)
    for kind, x, y, w, h in truths:
        row, column = int(y * rows), int(x * columns)
        guessed = [box(a, row, column)[2:] for a in range(len(anchors))]
        a = best_shape(anchors / (columns, rows) if section.flag("bias_match") else guessed, w, h)
        targets = [x * columns - column, y * rows - row, *np.log((w * columns, h * rows) / anchors[a])]
        pull(a, row, column, 0, targets, section.number("coord_scale", 1) * (2 - w * h))
        confidence = iou(box(a, row, column), (x, y, w, h)) if section.flag("rescore") else 1
        pull(a, row, column, 4, [confidence], section.number("object_scale", 1))
        odds = np.exp(slots[a, 5:, row, column])
        delta[a, 5:, row, column] = section.number("class_scale", 1) * (np.eye(len(odds))[kind] - odds / odds.sum())
    return delta.reshape(raw.shape)


def ciou_ascent(box, truth):
    """AlexeyAB's direction for a box's centre and size, with the slopes of IoU found by moving each edge a little."""
    low, high, true_low, true_high = (b[:2] + sign * b[2:] / 2 for b in (box, truth) for sign in (-1, 1))

    def slope(axis, edge):
        nudge = np.zeros(4)
        nudge[[axis, axis + 2]] = 1e-7 / 2, 1e-7 * edge
        return (iou(box + nudge, truth) - iou(box - nudge, truth)) / 2e-7

    d_low, d_high = (np.array([slope(0, edge), slope(1, edge)]) for edge in (-1, 1))
    hull, offset = np.maximum(high, true_high) - np.minimum(low, true_low), truth[:2] - box[:2]
    spread, before, beyond = hull * (offset @ offset) / (hull @ hull) ** 2, 1 * (low < true_low), 1 * (high > true_high)
    gap = math.atan(truth[2] / truth[3]) - math.atan(box[2] / box[3])
    v = 4 * gap**2 / math.pi**2
    shared = np.prod(np.minimum(high, true_high) - np.maximum(low, true_low))  # here not clamped at 0
    overlap = shared / (box[2] * box[3] + truth[2] * truth[3] - shared)
    turn = 8 * gap / math.pi**2 * v / (1 - overlap + v + 1e-6) * np.array([box[3], -box[2]])
    d_centre = d_low + d_high + 2 * offset / (hull @ hull) - 2 * spread * (beyond - before)
    return np.concatenate([d_centre, d_high - d_low + spread * (beyond + before) + turn])


def yolo(raw, truths, section, seen, size):
    anchors, mask = np.reshape(section.numbers("anchors"), (-1, 2)) / size, section.integers("mask")
    (_, rows, columns), stretch, squared = raw.shape, section.number("scale_x_y", 1), section.flag("new_coords")
    slots = raw.reshape(len(mask), -1, rows, columns).transpose(0, 2, 3, 1)
    p, delta = slots if squared else sigmoid(slots), np.zeros_like(slots)
    offsets = p[..., :2] * stretch - (stretch - 1) / 2
    factors = 4 * slots[..., 2:4] ** 2 if squared else np.exp(slots[..., 2:4])

    def box(slot):
        return np.array([*(offsets[slot] + slot[:0:-1]) / (columns, rows), *anchors[mask[slot[0]]] * factors[slot]])

    for slot in product(range(len(mask)), range(rows), range(columns)):
        overlap = max((iou(box(slot), truth[1:]) for truth in truths), default=0)
        if overlap <= section.number("ignore_thresh", 0.5) or p[slot][5:].max() <= 0.25:
            delta[slot][4] = -p[slot][4]
        elif section.flag("objectness_smooth"):
            delta[slot][4] = overlap - p[slot][4]
    for kind, x, y, w, h in truths:
        close = [a for a in mask if iou((0, 0, *anchors[a]), (0, 0, w, h)) > section.number("iou_thresh", 1)]
        for a in {best_shape(anchors, w, h), *close} & set(mask):
            slot = (mask.index(a), int(y * rows), int(x * columns))
            if not (section.flag("objectness_smooth") and delta[slot][4]):
                delta[slot][4] = 1 - p[slot][4]
            if not delta[slot][5:].any():
                delta[slot][5:] = -p[slot][5:]
            delta[slot][5 + kind] = 1 - p[slot][5 + kind]
            scale, limit = section.number("iou_normalizer", 0.75), section.number("max_delta", math.inf)
            if section.text("iou_loss", "mse") == "mse":
                sizes = np.sqrt((w, h) / anchors[a] / 4) if squared else np.log((w, h) / anchors[a])
                errors = [*((x * columns - slot[2], y * rows - slot[1]) - offsets[slot]), *(sizes - slots[slot][2:4])]
                delta[slot][:4] += scale * (2 - w * h) * np.array(errors)
            else:
                ascent = ciou_ascent(box(slot), np.array([x, y, w, h])) * [
                    1,
                    1,
                    *((1, 1) if squared else factors[slot]),
                ]
                delta[slot][:4] += (scale * ascent).clip(-limit, limit)
    if section.number("iou_thresh", 1) < 1:
        delta[..., :4] /= (delta[..., 5:] > 0).sum(-1, keepdims=True).clip(1)
    delta[..., 4] *= section.number("obj_normalizer", 1)
    return delta.transpose(0, 3, 1, 2).reshape(raw.shape)


def darknet_delta(architecture, raw, truths, seen):
    section = architecture.head_layers[0].section
    rule = {"detection": detection, "region": region, "yolo": yolo}[section.name]
    return rule(np.asarray(raw, float), truths, section, seen, architecture.input_size)
