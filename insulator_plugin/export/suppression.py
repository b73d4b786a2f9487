"""Non-maximum suppression as nodes of an exported graph."""

import onnx
from onnx import helper

from insulator_inspect.inference.onnx_detector import MAX_DETECTIONS, MIN_SCORE

# The kept scores are scattered into zeros, so that the outputs have a fixed size whatever the number of boxes.
_GRAPH_TEXT = """
suppression (float[batch, cells, 4] candidate_boxes, float[batch, cells, classes] candidate_scores)
    => (float[batch, {count}, 4] boxes, float[batch, {count}] scores, int64[batch, {count}] labels)
    <int64[1] count = {{{count}}}, float[1] max_iou = {{{max_iou}}}, float[1] min_score = {{{min_score}}},
     int64[2] flat_shape = {{0, -1}}, int64[4] pads = {{0, 0, 0, {count}}}, int64[1] last_axis = {{2}},
     int64[1] zero_index = {{0}}, float[1] zero = {{0}}>
{{
    by_class = Transpose <perm = [0, 2, 1]> (candidate_scores)
    kept_indices = NonMaxSuppression (candidate_boxes, by_class, count, max_iou, min_score)
    kept_scores = GatherND (by_class, kept_indices)
    zeros = Mul (by_class, zero)
    suppressed = ScatterND (zeros, kept_indices, kept_scores)
    flat_scores = Reshape (suppressed, flat_shape)
    padded_scores = Pad (flat_scores, pads)
    scores, top_indices = TopK (padded_scores, count)
    is_detection = Greater (scores, zero)
    flat_indices = Where (is_detection, top_indices, zero_index)
    cell_count = Shape <start = 2> (by_class)
    labels = Div (flat_indices, cell_count)
    cell_indices = Mod (flat_indices, cell_count)
    box_indices = Unsqueeze (cell_indices, last_axis)
    top_boxes = GatherND <batch_dims = 1> (candidate_boxes, box_indices)
    is_box = Unsqueeze (is_detection, last_axis)
    boxes = Where (is_box, top_boxes, zero)
}}
"""


def append_nms(model: onnx.ModelProto, max_iou: float) -> None:
    """Replace ``boxes`` and ``scores`` by the outputs of per-class suppression, in place. See docs/formats.md."""
    graph = model.graph
    tail = onnx.parser.parse_graph(_GRAPH_TEXT.format(count=MAX_DETECTIONS, max_iou=max_iou, min_score=MIN_SCORE))
    new_names = dict(boxes="candidate_boxes", scores="candidate_scores")
    for node in graph.node:
        node.input[:], node.output[:] = (
            [new_names.get(name, name) for name in names] for names in (node.input, node.output)
        )
    for output in tail.output:
        output.type.tensor_type.shape.dim[0].CopyFrom(graph.input[0].type.tensor_type.shape.dim[0])
    nodes, outputs = [*graph.node, *tail.node], [*tail.output, *graph.output[2:]]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, outputs, [*graph.initializer, *tail.initializer]))
