#!/usr/bin/env bash
# Trains the two models in weights/. Needs `pip install timm`. Run it again to continue after an interruption.
# Usage: recipes/train.sh VOC_FOLDER WORK_FOLDER
set -euo pipefail
data=$1 work=$2 root=$(dirname "$0")/..
v1=$root/cfg/yolov1-nano.cfg v2=$root/cfg/yolov2-nano.cfg
mkdir -p "$work"

train() { # CFG START NAME
    python -m yolo_engine train "$1" "$data" --weights "$2" --out "$work/$3" --resume --val-every 1000
}

[ -e "$work/backbone.weights" ] || python "$root/recipes/import_backbone.py" "$work/backbone.weights"

# Most of the learning happens at 224 x 224, where a step is cheap. Anchors are in cells, so they shrink too.
sed -E -e 's/^(width|height)=.*/\1=224/' \
    -e 's/^anchors=.*/anchors=0.503,0.875, 0.853,1.808, 1.641,2.771, 2.953,4.187, 5.643,5.542/' \
    -e 's/^learning_rate=.*/learning_rate=0.0015/' \
    -e 's/^max_batches=.*/max_batches=5000/' "$v2" >"$work/small.cfg"
train "$work/small.cfg" "$work/backbone.weights" small

sed -E 's/^(width|height)=.*/\1=384/' "$v2" >"$work/large.cfg"
train "$work/large.cfg" "$work/small/last.weights" yolov2-nano

# YOLOv1 starts from the 123 layers that the two models have in common.
[ -e "$work/trunk.weights" ] || python -m yolo_engine partial "$v2" "$work/yolov2-nano/last.weights" "$work/trunk.weights" 123
train "$v1" "$work/trunk.weights" yolov1-nano
