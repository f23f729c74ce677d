"""Operators that choose among boxes, so that the number of their results depends on values."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.handlers.detection import counts_both_ends, moved, read_boxes
from netkiln.importers.caffe2.indices import Segments, segments_of
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.compositions.boxes import Ranking, suppress
from netkiln.importers.compositions.selection import true_positions
from netkiln.support import minimum, require
from netkiln.support.limits import unrolled


def _limit(node: Node, name: str, default: int) -> int | None:
    return limit if (limit := node.int(name, default)) > 0 else None


def _suppression(b: Builder, node: Node) -> Callable[..., Ranking]:
    """In Caffe2, two boxes without area suppress each other, wherever they lie."""
    return partial(suppress, b, plus_one=counts_both_ends(node), nan_overlaps=True)


def _where(b: Builder, mask: Value, *tensors: Value) -> list[Value]:
    """Of each tensor, broadcast to the mask, the elements that it marks."""
    places = true_positions(b, mask)
    return [b.gather(b.reshape(b.broadcast(x, mask.shape), [mask.size]), places) for x in tensors]


@handles("GenerateProposals", "GenerateProposalsCPP")
def generate_proposals(b: Builder, node: Node) -> list[Value]:
    """Moves each anchor at each pixel by its deltas, and keeps each image's best distinct boxes."""
    scores, deltas, info = node.input(0, rank=4), node.input(1, rank=4), node.input(2, rank=2)
    anchors, (batch, kinds, height, width) = node.input(3, rank=2), scores.shape
    require(anchors.shape[1] != 5, "rotated boxes are not supported")
    shapes = (kinds, 4), (batch, 4 * kinds, height, width), (batch, 3)
    for x, shape in zip((anchors, deltas, info), shapes, strict=True):
        common_shape(x.shape, shape, f"for the scores {scores}, {x} must have the shape {shape}")
    scale, plus_one = node.float("spatial_scale", 1 / 16), counts_both_ends(node)
    require(scale > 0, "`spatial_scale` must be positive")

    # Tensors are [image, anchor, row, column, (x, y)].
    pixels = (b.broadcast(c.positions(b, scores, at), (1, 1, height, width)) for at in (3, 2))
    shifts = b.cast(b.stack(list(pixels), 4), np.float32) * (1 / scale)
    near, far = (b.reshape(p, (kinds, 1, 1, 2)) + shifts for p in c.split_evenly(b, anchors, 1, 2))
    moves = b.move_axis(b.reshape(deltas, (batch, kinds, 4, height, width)), 2, 4)
    info = b.reshape(info, (batch, 1, 1, 1, 3))
    extent = b.gather(info, np.array([1, 0]), 4)
    near, far = moved(b, near, far, moves, c.truncate(b, extent), plus_one)
    size, least = far - near + plus_one, b.slice(info, 4, 2, 3) * node.float("min_size", 16)
    fits = (size >= least) & (near + size / 2 < extent)

    rows = batch, kinds * height * width
    boxes, scores = b.reshape(b.concat([near, far], 4), (*rows, 4)), b.reshape(scores, rows)
    order, kept = _suppression(b, node)(
        boxes,
        scores,
        b.reshape(c.pick(b, fits, 4, 0) & c.pick(b, fits, 4, 1), rows),
        threshold=node.float("nms_thresh", 0.7),
        limit=_limit(node, "post_nms_topN", 300),
        candidates=_limit(node, "pre_nms_topN", 6000),
    )
    images, places = _where(b, kept, c.positions(b, kept, 0), c.flat_positions(b, order, 1, rows))
    numbers = b.unsqueeze(b.cast(images, boxes.dtype), 1)
    rois = b.concat([numbers, b.gather(b.reshape(boxes, (scores.size, 4)), places)], 1)
    return [rois, b.gather(b.reshape(scores, [scores.size]), places)]


def _matrix(b: Builder, node: Node, position: int) -> Value:
    x = node.input(position)
    return c.squeeze(b, x, [2, 3]) if x.rank == 4 else node.input(position, rank=2)


def _foreground(b: Builder, node: Node) -> tuple[Value, Value]:
    """The scores as [class, region], and the boxes as [class, region, 4]."""
    scores, boxes = _matrix(b, node, 0), _matrix(b, node, 1)
    regions, classes = scores.shape[0], scores.shape[1] - 1
    require(classes > 0, f"the scores {scores} have no class but the background")
    first = int(node.flag("input_boxes_include_bg_cls", default=True))
    is_shared = node.flag("cls_agnostic_bbox_reg")
    kinds = 1 if is_shared else first + classes
    common_shape(boxes.shape, (regions, 4 * kinds), f"{boxes} must have {kinds} boxes per region")
    scores = b.slice(b.transpose(scores, [1, 0]), 0, first, first + classes)
    boxes = b.transpose(b.reshape(boxes, (regions, kinds, 4)), [1, 0, 2])
    boxes = boxes if is_shared else b.slice(boxes, 0, first, kinds)
    return scores, b.broadcast(boxes, (classes, regions, 4))


def _images(b: Builder, node: Node, regions: int) -> Segments:
    """Each image's regions. Their numbers usually come as floats."""
    if node.input_count < 3:
        return Segments(b.constant([regions]), b.constant([regions]))
    return segments_of(b, node.rebound({2: b.cast(node.input(2), np.int64)}), 2, regions)


@handles("BoxWithNMSLimit")
def box_with_nms_limit(b: Builder, node: Node) -> list[Value]:
    """Suppresses within each class, and keeps each image's best boxes, class by class."""
    require(not node.flag("rotated"), "rotated boxes are not supported")
    require(not node.flag("soft_nms_enabled"), "soft NMS is not supported")
    scores, boxes = _foreground(b, node)
    (classes, regions), limit = scores.shape, _limit(node, "detections_per_im", 100)
    images = _images(b, node, regions)
    starts, stops, batch = images.starts, images.stops, images.lengths.size

    # Tensors are [class, image, region], and each image sees only its own regions.
    numbers = b.iota(regions)
    is_own = (numbers >= b.unsqueeze(starts, 1)) & (numbers < b.unsqueeze(stops, 1))
    seen = b.broadcast(b.unsqueeze(scores, 1), (classes, batch, regions))
    eligible = (seen > node.float("score_thresh", 0.05)) & is_own
    order, kept = _suppression(b, node)(boxes, seen, eligible, node.float("nms", 0.3), limit)

    # From here on they are [image, candidate].
    labels = b.broadcast(c.positions(b, order, 0), order.shape)
    order, labels, kept = (
        b.reshape(b.transpose(x, [1, 0, 2]), (batch, scores.size)) for x in (order, labels, kept)
    )
    scores, boxes = b.reshape(scores, [scores.size]), b.reshape(boxes, (scores.size, 4))
    if limit is not None:
        merits = b.select(kept, b.gather(scores, labels * regions + order), -math.inf)
        count = minimum(limit, scores.size)
        best = c.top_k(b, merits, 1, count, largest=True)[1]
        best = c.top_k(b, best, 1, count, largest=False)[0]
        order, labels, kept = (c.gather_batched(b, x, best, 1) for x in (order, labels, kept))

    owners, labels, order = _where(b, kept, c.positions(b, kept, 0), labels, order)
    places, ones = labels * regions + order, b.full(order.shape, 1, np.int32)
    tally = b.full((batch * (classes + 1),), 0, np.int32)
    tally = b.scatter(tally, owners * (classes + 1) + labels + 1, ones, "sum")
    return [
        b.gather(scores, places),
        b.gather(boxes, places),
        b.cast(labels + node.flag("output_classes_include_bg_cls", default=True), np.float32),
        b.reduce("sum", b.cast(kept, np.float32), [1], keep=False),
        b.cast(order - b.gather(starts, owners), np.int32),
        b.reshape(tally, (batch, classes + 1)),
    ]


def _levels(node: Node, stage: str, highest: int) -> range:
    levels = range(node.int(f"{stage}_min_level", 2), node.int(f"{stage}_max_level", highest) + 1)
    require(levels, f"`{stage}_min_level` is above `{stage}_max_level`")
    return levels


@handles("CollectRpnProposals")
def collect(b: Builder, node: Node) -> Value:
    """The best regions of all levels and images. The regions come before their scores."""
    count = len(_levels(node, "rpn", 6))
    inputs = node.inputs(2 * count)
    for rois, scores in zip(inputs[:count], inputs[count:], strict=True):
        common_shape(rois.shape, (scores.size, 5), f"{rois} are not the regions of {scores}")
    scores = b.concat([b.reshape(x, [x.size]) for x in inputs[count:]], 0)
    wanted = minimum(scores.size, _limit(node, "rpn_post_nms_topN", 2000) or scores.size)
    return b.gather(b.concat(inputs[:count], 0), c.top_k(b, scores, 0, wanted, largest=True)[1])


def _distributed(b: Builder, node: Node, rois: Value, results: int) -> list[Value]:
    """The regions of each level, which their size decides, and where each region has gone."""
    levels = _levels(node, "roi", 5)
    require(results == levels.stop - levels.start + 1, "it must have an output for each level")
    size = b.slice(rois, 1, 3, 5) - b.slice(rois, 1, 1, 3) + counts_both_ends(node)
    areas = b.reduce("product", size, [1], keep=False)
    areas = b.check(areas, areas >= 0, "a region has a negative area")
    ratios = b.sqrt(areas) / node.int("roi_canonical_scale", 224) + 1e-6
    # The level is the floor of a logarithm, which comparisons find without its rounding.
    bounds = np.exp2(np.array(levels[1:], np.float32) - node.int("roi_canonical_level", 4))
    passed = b.cast(b.greater_equal(b.unsqueeze(ratios, 1), bounds), np.int32)
    ranks = b.reduce("sum", passed, [1], keep=False)
    members = [true_positions(b, b.equal(ranks, rank)) for rank in unrolled(len(levels))]
    sources = b.concat(members, 0)
    places = b.scatter(ranks, sources, b.cast(b.iota(sources.size), np.int32), "replace")
    return [*(b.gather(rois, rows) for rows in members), places]


@handles("DistributeFpnProposals")
def distribute(b: Builder, node: Node) -> list[Value]:
    return _distributed(b, node, read_boxes(b, node, 0), node.output_count)


@handles("CollectAndDistributeFpnRpnProposals")
def collect_and_distribute(b: Builder, node: Node) -> list[Value]:
    rois = collect(b, node)
    return [rois, *_distributed(b, node, rois, node.output_count - 1)]
