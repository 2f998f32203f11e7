"""From a JPEG file to boxes as users of OpenCV do it."""

import cv2
import numpy as np


def opencv(cfg, weights):
    """A function from a blob to rows of x, y, width, height, objectness and scores."""
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    names = net.getUnconnectedOutLayersNames()

    def forward(blob):
        net.setInput(blob)
        return net.forward(names)

    return forward


def pipeline(rows_of, size, conf, read=lambda path: cv2.imread(str(path))):
    """imread, blobFromImage, the network, a vectorised threshold and NMSBoxesBatched."""

    def detect(path):
        image = read(path)
        blob = cv2.dnn.blobFromImage(image, 1 / 255, size, swapRB=True)
        rows = np.concatenate([part[part[:, 4] > conf] for part in rows_of(blob)])
        places, class_ids = np.nonzero(rows[:, 5:] > conf)
        boxes, scores = rows[places, :4] * np.tile(image.shape[1::-1], 2), rows[places, 5 + class_ids]
        boxes[:, :2] -= boxes[:, 2:] / 2
        kept = list(cv2.dnn.NMSBoxesBatched(boxes, scores, class_ids.astype(np.int32), conf, 0.45))
        return boxes[kept], scores[kept], class_ids[kept]

    return detect
