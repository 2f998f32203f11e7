#!/usr/bin/env bash
# Trains the two models in weights/. Needs `pip install timm`. Run it again to continue after an interruption.
# Usage: recipes/train.sh VOC_FOLDER WORK_FOLDER
set -euo pipefail
data=$1 work=$2 root=$(dirname "$0")/..
mkdir -p "$work"

train() { # CFG START NAME
    python -m yolo_engine train "$1" "$data" --weights "$2" --out "$work/$3" --resume --val-every 1000
}

[ -e "$work/backbone.weights" ] || python "$root/recipes/import_backbone.py" "$work/backbone.weights"

# Most of the learning happens at 224 x 224, where a step costs a third as much. Anchors are in cells, so they shrink too.
sed -e 's/^\(width\|height\)=384/\1=224/' \
    -e 's/^anchors=.*/anchors=0.503,0.875, 0.853,1.808, 1.641,2.771, 2.953,4.187, 5.643,5.542/' \
    -e 's/^learning_rate=.*/learning_rate=0.0015/' \
    -e 's/^max_batches=.*/max_batches=5000/' \
    "$root/cfg/yolov2-nano.cfg" >"$work/small.cfg"
train "$work/small.cfg" "$work/backbone.weights" small
train "$root/cfg/yolov2-nano.cfg" "$work/small/last.weights" yolov2-nano

# YOLOv1 takes over the 123 layers that the two models have in common.
[ -e "$work/trunk.weights" ] ||
    python -m yolo_engine partial "$root/cfg/yolov2-nano.cfg" "$work/yolov2-nano/last.weights" "$work/trunk.weights" 123
train "$root/cfg/yolov1-nano.cfg" "$work/trunk.weights" yolov1-nano
