"""More of the nets of caffe2_cases.py: control flow, and sizes that depend on values."""

import numpy as np
from google.protobuf import text_format

from caffe2_builder import Cases, regions, scaled
from caffe2_writer import add_operator
from netkiln.importers.caffe2.schema import NetDef

CASES = Cases()
case = CASES.add


def net(*operators, name="nested"):
    """An operator is its type, its inputs, its outputs and any arguments."""
    proto = NetDef(name=name)
    for type, inputs, outputs, *arguments in operators:
        add_operator(proto, type, inputs.split(), outputs.split(), **dict(*arguments))
    return proto


def names(*blobs):
    return np.array([blob.encode() for blob in blobs], object)


@case
def branches(c):
    x, codes = c.x(3, 2), c.codes(2, 4)
    for holds in True, False:
        condition, y, kept = c.feed(holds), c.expect("Copy", x), c.expect("Copy", x)
        twice = net(("Concat", f"{x} {x}", f"{y} temporary", {"axis": 0}))
        once = net(("Exp", x, "temporary"), ("Tanh", "temporary", y))
        c.op("If", condition, out=y, then_net=twice, else_net=once)
        c.expect("ReduceFrontSum", y)
        inner = "If", c.feed(not holds), kept, {"then_net": net(("Sigmoid", kept, kept))}
        c.op("If", c.feed(True), out=kept, then_net=net(inner, name="outer"))
        rectified = c.expect("Int8Flatten", codes, **scaled(0.02, 120))
        relu = net(("Int8Relu", codes, rectified, scaled(0.02, 120)))
        c.op("If", condition, out=rectified, then_net=relu)


@case
def loops(c):
    one, x = c.ints(1), c.x(1, 3)
    for steps in 0, 3:
        count, last, rows = (c.expect("Copy", blob) for blob in (c.ints(0), x, x))
        test = net(("LT", f"{count} {c.feed([steps], 'int32')}", "goes_on"), name="test")
        body = net(
            ("Add", f"{count} {one}", count),
            ("Concat", f"{rows} {last}", "longer sizes", {"axis": 0}),
            ("Copy", "longer", rows),
            ("Tanh", last, last),
        )
        c.op("While", c.op("Copy", c.feed([False]), out="goes_on"), loop_net=body, cond_net=test)

    # As `brew.loop` writes it, but for the names: the body has a workspace of its own.
    value, flag, limit = (
        c.expect("Copy", c.feed([1.5], "f")),
        c.expect("Copy", c.feed([True])),
        c.feed([99], "f"),
    )
    c.op("CreateScope", out="scope")
    body = net(("Sqr", "a", x), ("Copy", x, "a"), ("LT", "a b", "c"), name="body")
    bindings = {"inner_blobs": names("a", "b", "c"), "outer_blobs_idx": [0, 1, 3], "net": body}
    do = "Do", f"{value} {limit} scope", f"{value} {flag} scope", bindings
    c.op("While", flag, value, limit, "scope", out=[value, "scope"], loop_net=net(do))
    c.expect("Copy", x)


@case
def recurrent_units(c):
    h, memory, lengths, time = c.x(1, 3, 4), c.x(1, 3, 4), c.feed([3, 1, 2], "int32"), c.ints(1)
    four, three = c.x(1, 3, 16), c.x(1, 3, 12)
    for drops in 0, 1:
        c.expect("LSTMUnit", h, memory, four, lengths, time, results=2, drop_states=drops)
        c.expect("GRUUnit", h, three, lengths, time, drop_states=drops)
    c.expect("LSTMUnit", h, memory, four, time, results=2, sequence_lengths=0, forget_bias=1.5)
    c.expect("GRUUnit", h, three, time, sequence_lengths=0)


def recurrent_network(c, inputs, step_net, links, aliases, **arguments):
    """The inputs are the sequence, each state's start by the state's name, and any others."""
    sequence, states, *others = inputs
    outputs = [f"{state}_from_{offset}" for state, offset in aliases]
    internal, external, offsets, windows = zip(*links, strict=True)
    c.outputs += outputs
    c.op(
        "RecurrentNetwork",
        *(sequence, *states.values(), *others),
        out=[*outputs, f"{outputs[0]}_workspaces"],
        step_net=step_net,
        recurrent_states=names(*states),
        initial_recurrent_state_ids=range(1, len(states) + 1),
        link_internal=names(*internal),
        link_external=names(*external),
        link_offset=offsets,
        link_window=windows,
        alias_src=names(*(state for state, _ in aliases)),
        alias_dst=names(*outputs),
        alias_offset=[offset for _, offset in aliases],
        **arguments,
    )


@case
def recurrent_networks(c):
    x, lengths, w, bias = c.x(5, 2, 12), c.feed([5, 3], "int32"), c.w(12, 3), c.w(12)
    step = net(
        ("FC", f"h {w} {bias}", "gates", {"axis": 2}),
        ("Sum", "gates x", "gates"),
        ("LSTMUnit", f"h c gates {lengths} t", "next_h next_c"),
    )
    links = [("x", x, 0, 1), ("h", "hs", 0, 1), ("next_h", "hs", 1, 1)]
    links += [("c", "cs", 0, 1), ("next_c", "cs", 1, 1)]
    step.external_input[:] = "x", "h", "c", w, bias, lengths
    inputs = x, {"hs": c.x(1, 2, 3), "cs": c.w(3)}, w, bias, lengths
    recurrent_network(c, inputs, step, links, [("hs", 1), ("hs", 0), ("cs", -1)], timestep="t")

    # Windows of several rows, and a step net in text, as early models have it.
    x, other = c.x(4, 2, 3), c.x(6, 2, 3)
    step = net(
        ("Mul", "recent ahead", "products"),
        ("ReduceSum", "products", "total", {"axes": [0]}),
        ("Tanh", "total", "next"),
    )
    step.external_input[:] = "recent", "ahead"
    links = [("recent", "ys", 0, 2), ("ahead", other, 1, 2), ("next", "ys", 2, 1)]
    inputs, aliases = (x, {"ys": c.x(2, 2, 3)}, other), [("ys", 3), ("ys", -2), ("ys", -1)]
    recurrent_network(c, inputs, text_format.MessageToString(step), links, aliases)


@case
def masks(c):
    x, mask = c.x(6, 2), c.feed([True, False, False, True, True, False])
    rows, _ = c.expect("BooleanMask", x, mask, results=2)
    nothing = c.expect("BooleanMask", x, c.feed([False] * 6))
    for some in rows, nothing:
        c.expect("FC", some, c.w(3, 2), c.w(3))
        c.expect("Size", some)
        c.expect("IsEmpty", some)
    c.expect("BooleanMaskLengths", c.feed([2, 0, 4], "int32"), mask)
    c.expect("BooleanUnmask", mask, c.x(3), c.feed([True] * 6), c.x(3))
    c.expect("Conditional", mask, x, c.x(6, 2))
    c.expect("AliasWithName", x, name="renamed")
    cube, numbers = c.x(3, 3, 4), c.feed([1, 3, 0], "int32")
    for mode in "upper", "lower", "upperdiag", "lowerdiag":
        c.expect("SequenceMask", cube, mode=mode, axis=2, batch=0, fill_val=-9.0)
    c.expect("SequenceMask", cube, mode="upper", axis=2)
    c.expect("SequenceMask", cube, numbers, mode="sequence")
    c.expect("SequenceMask", cube, numbers, mode="sequence", axis=2, batch=0, grad=1)
    c.expect("SequenceMask", cube, numbers, mode="sequence", repeat_from_axis=2)
    c.expect("SequenceMask", cube, numbers, mode="window", radius=1)


@case
def packed_segments(c):
    x, lengths = c.x(6, 2), c.feed([2, 0, 3, 1], "int32")
    packed, _ = c.expect("PackSegments", lengths, x, results=2, return_presence_mask=1)
    c.expect("UnpackSegments", lengths, packed)
    for longest in 2, 4:
        cut = c.expect("PackSegments", lengths, x, max_length=longest, pad_minf=1)
        c.expect("UnpackSegments", lengths, cut, max_length=longest)
    c.expect("ReversePackedSegs", c.x(3, 4, 2), lengths)
    c.expect("LengthsTile", c.x(4, 2), lengths)
    c.expect("LengthsToSegmentIds", lengths)
    c.expect("LengthsRangeFill", c.feed([0, 0], "int32"))


@case
def sizes_from_values(c):
    x = c.x(4, 6)

    def ints(*numbers, dtype="int32"):
        return c.feed(numbers, dtype)

    c.expect("Reshape", x, ints(0, -1, 2), results=2)
    c.expect("Slice", x, ints(0, 1), ints(-1, -3))
    c.expect("Split", x, ints(1, 5), results=2)
    c.expect("Tile", x, ints(2), c.ints(1))
    c.expect("Expand", c.x(1, 6), ints(3, 1, dtype="int64"))
    row = c.op("BooleanMask", c.x(2, 6), c.feed([False, True]))
    c.expect("Expand", row, ints(2, 3, -1, dtype="int64"))
    c.expect("Sum", row, c.op("BooleanMask", x, c.feed([True, False, False, False])))
    c.expect("TopK", x, ints(3, dtype="int64"), results=2)
    c.expect("OneHot", ints(2, 0, dtype="int64"), ints(4, dtype="int64"))
    c.expect("BatchOneHot", c.feed([[2, 0], [1, 2]], "int32"), ints(2, 1), ints(1, 2, 0))
    c.expect("SparseToDense", ints(5, 1, 5, 0), x)
    c.expect("ConstantFill", ints(2, 3, dtype="int64"), input_as_shape=1, value=2.0)
    for bounds in (4,), (2, 9, 3), (9, 2, -3), (5, 2):
        c.expect("Range", *(c.feed(bound, "int64") for bound in bounds))
    c.expect("Range", *(c.feed(bound, "f") for bound in (0.5, 2, 0.4)))


@case
def proposals(c):
    scores, deltas = c.x(2, 3, 5, 6), c.feed(c.normal(2, 12, 5, 6) * 0.6)
    anchors = c.weight(np.float32([[-8, -4, 8, 4], [-4, -9, 4, 9], [-12, -12, 12, 12]]))
    inputs = scores, deltas, c.feed([[40.7, 48, 1], [22, 30.5, 1.5]], "f"), anchors
    for arguments in [
        {"pre_nms_topN": 50, "post_nms_topN": 9, "nms_thresh": 0.3, "min_size": 5.0},
        {"pre_nms_topN": 0, "post_nms_topN": 0, "min_size": 0.0, "legacy_plus_one": 0},
        {"min_size": 99.0},
    ]:
        rois, _ = c.expect(
            "GenerateProposals", *inputs, results=2, spatial_scale=0.125, **arguments
        )
        c.expect("RoIAlign", c.x(2, 2, 5, 6), rois, spatial_scale=0.125, pooled_w=2)
        moves = c.op("FC", rois, c.weight(c.normal(8, 5) / 99), c.w(8))
        c.expect("BBoxTransform", rois, moves, inputs[2], results=2)
    c.expect("Int8RoIAlign", c.codes(2, 5, 6, 2), rois, **scaled(0.02, 120))


@case
def detections(c):
    def boxes(kinds):
        return c.feed(regions(c, 12 * kinds)[:, 1:].reshape(12, -1))

    scores = c.feed(c.random.uniform(0, 1, (12, 4)), "f")
    splits, own = c.feed([5, 0, 7], "f"), boxes(4)
    c.expect("BoxWithNMSLimit", scores, own, results=3)
    for arguments in {"detections_per_im": 4}, {"detections_per_im": 0}, {"score_thresh": 1.0}:
        c.expect("BoxWithNMSLimit", scores, own, splits, results=6, nms=0.1, **arguments)
    plain = {"input_boxes_include_bg_cls": 0, "output_classes_include_bg_cls": 0}
    c.expect("BoxWithNMSLimit", scores, boxes(3), results=3, legacy_plus_one=0, **plain)
    shared = {"cls_agnostic_bbox_reg": 1, "score_thresh": 0.5}
    c.expect("BoxWithNMSLimit", scores, boxes(1), c.feed([3, 9], "int32"), results=4, **shared)
    none = c.feed([False] * 12)
    c.expect("BoxWithNMSLimit", *(c.op("BooleanMask", x, none) for x in (scores, own)), results=6)


@case
def pyramids(c):
    exact = [[0, 0, 0, 7, 7], [1, 0, 0, 15, 15], [0, 2, 2, 5, 5]]  # on the borders between levels
    rois = c.feed(regions(c, 7)), c.feed(exact, "f")
    scores = c.feed(c.normal(7).round()), c.feed([9, 9, 9], "f")
    collecting = {"rpn_max_level": 3, "rpn_post_nms_topN": 8}
    levels = {"roi_canonical_scale": 8, "roi_canonical_level": 3}
    _, *parts, order = c.expect(
        "CollectAndDistributeFpnRpnProposals", *rois, *scores, results=6, **collecting, **levels
    )
    c.expect("BatchPermutation", c.op("Concat", *parts, out=["all", "sizes"], axis=0), order)
    c.expect("CollectRpnProposals", *rois, *scores, rpn_max_level=3)
    corners = c.feed(regions(c, 9)[:, 1:])
    c.expect("DistributeFpnProposals", corners, results=5, legacy_plus_one=0, **levels)
