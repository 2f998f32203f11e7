"""YOLOv2's dimension clusters: anchors that fit a dataset's boxes, in a cfg's units."""

from yolo_engine.anchors.kmeans import Clusters, average_iou, cluster
from yolo_engine.anchors.units import anchor_count, box_sizes, current_anchors, head_settings

__all__ = ["Clusters", "anchor_count", "average_iou", "box_sizes", "cluster", "current_anchors", "head_settings"]
