"""NMS as ONNX operators, appended to a decoded model."""

import onnx
import onnx.parser

# Each piece is ONNX's own text syntax. Between them, `picked` is [N, 3]: image, class and row.
_START = """
    boxes = Gather <axis = 2> (rows, first_four)
    row_scores = Slice(rows, five, end, two)
    scores = Transpose <perm = [0, 2, 1]> (row_scores)
"""
_PLAIN = "picked = NonMaxSuppression <center_point_box = 1> (boxes, scores, end, iou, conf)"

# ONNX's operator knows plain IoU only. For DIoU, one loop takes the candidates of each image and class, and another
# keeps the best of those and drops the ones that it overlaps.
_DIOU = """
    passing = Greater(scores, conf)
    places = NonZero(passing)
    candidates = Transpose(places)
    candidate_scores = GatherND(scores, candidates)
    count = Shape(candidate_scores)
    ranked_scores, ranks = TopK(candidate_scores, count)
    ranked = Gather(candidates, ranks)
    none = Slice(ranked, zero, zero)
    total = Size(ranks)
    any = Greater(total, nil)
    unseen, picked = Loop(total, any, ranked, none) <body = each_class
            (int64 round, bool on, int64[P, 3] pending, int64[Q, 3] done)
            => (bool again, int64[S, 3] later, int64[T, 3] all_done) {
      first = Slice(pending, zero, one)
      same = Equal(pending, first)
      same_image, same_class, same_row = Split <axis = 1, num_outputs = 3> (same)
      rival_column = And(same_image, same_class)
      is_rival = Squeeze(rival_column, one)
      is_later = Not(is_rival)
      rivals = Compress <axis = 0> (pending, is_rival)
      later = Compress <axis = 0> (pending, is_later)
      later_size = Size(later)
      again = Cast <to = 9> (later_size)
      left, survivors = Loop(total, any, rivals, none) <body = each_box
            (int64 turn, bool go, int64[N, 3] waiting, int64[K, 3] kept)
            => (bool more, int64[M, 3] remaining, int64[L, 3] all_kept) {
        best = Slice(waiting, zero, one)
        others = Slice(waiting, one, end)
        all_kept = Concat <axis = 0> (kept, best)
        at = Gather <axis = 1> (waiting, image_and_row)
        box = GatherND(boxes, at)
        middle, side = Split <axis = 1, num_outputs = 2> (box)
        reach = Mul(side, half)
        low = Sub(middle, reach)
        high = Add(middle, reach)
        area = ReduceProd(side, one)
        best_middle = Slice(middle, zero, one)
        best_low = Slice(low, zero, one)
        best_high = Slice(high, zero, one)
        best_area = Slice(area, zero, one)

        inner_low = Max(low, best_low)
        inner_high = Min(high, best_high)
        inner = Sub(inner_high, inner_low)
        shared = Relu(inner)
        both = ReduceProd(shared, one)
        areas = Add(area, best_area)
        either = Sub(areas, both)
        ratio = Div(both, either)

        outer_low = Min(low, best_low)
        outer_high = Max(high, best_high)
        outer = Sub(outer_high, outer_low)
        diagonal = ReduceSumSquare(outer, one)
        apart = Sub(middle, best_middle)
        distance = ReduceSumSquare(apart, one)
        relative = Div(distance, diagonal)
        penalty = Pow(relative, beta)
        overlap = Sub(ratio, penalty)

        beaten = Greater(overlap, iou)
        spared = Not(beaten)
        spared_list = Squeeze(spared, one)
        spared_others = Slice(spared_list, one, end)
        remaining = Compress <axis = 0> (others, spared_others)
        size = Size(remaining)
        more = Cast <to = 9> (size)
      }>
      all_done = Concat <axis = 0> (done, survivors)
    }>
"""
_FINISH = """
    picked_scores = GatherND(scores, picked)
    found = Shape(picked_scores)
    best_first, order = TopK(picked_scores, found)
    sorted = Gather(picked, order)
    sorted_at = Gather <axis = 1> (sorted, image_and_row)
    sorted_boxes = GatherND(boxes, sorted_at)
    corners = MatMul(sorted_boxes, to_corners)
    numbers = Cast <to = 1> (sorted)
    image_ids = Gather <axis = 1> (numbers, zero)
    class_ids = Gather <axis = 1> (numbers, one)
    score_column = Unsqueeze(best_first, one)
    detections = Concat <axis = 1> (image_ids, corners, score_column, class_ids)
"""


def append_nms(model: onnx.ModelProto, conf: float, iou: float, diou_beta: float | None) -> None:
    """Put `detections` before the output `rows`: [N, 7] of image, x1, y1, x2, y2, score and class, best first."""
    constants = f"""
        float conf = {{{conf:e}}}, float iou = {{{iou:e}}},
        int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] five = {{5}},
        int64[1] end = {{{2**31 - 1}}}, int64[4] first_four = {{0, 1, 2, 3}}, int64[2] image_and_row = {{0, 2}},
        float[4, 4] to_corners = {{1, 0, 1, 0, 0, 1, 0, 1, -0.5, 0, 0.5, 0, 0, -0.5, 0, 0.5}}
    """
    if diou_beta is not None:
        constants += f", float beta = {{{diou_beta:e}}}, float half = {{0.5}}, int64 nil = {{0}}"
    body = _START + (_PLAIN if diou_beta is None else _DIOU) + _FINISH
    graph = onnx.parser.parse_graph(
        f"nms (float[B, R, V] rows) => (float[found, 7] detections) <{constants}> {{{body}}}"
    )
    model.graph.node.extend(graph.node)
    model.graph.initializer.extend(graph.initializer)
    model.graph.output.insert(0, graph.output[0])
