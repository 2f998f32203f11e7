"""The thresholds of Darknet's `detector test`, which every command and call starts from."""

CONF = 0.25  # keep scores above this
IOU = 0.45  # drop a box that overlaps a better one by more than this
