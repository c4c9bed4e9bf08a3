"""Makes the cases named more_* in tests/data/caffe2-cases.tar.xz, by running real Caffe2.

    CAFFE2/bin/python tests/models/make_caffe2_cases.py FOLDER

docs/caffe2.md says how to install Caffe2. It has Python 3.8.
"""

import os
import sys
from pathlib import Path
from urllib.parse import quote

import numpy as np
from caffe2.python import attention, core, model_helper, rnn_cell, workspace

FOLDER = Path(sys.argv[1]).resolve()
random = np.random.RandomState(0)
op = core.CreateOperator


def normal(*shape):
    return np.asarray(random.randn(*shape)).astype(np.float32)


def uniform(low, high, *shape):
    return random.uniform(low, high, shape).astype(np.float32)


def net_of(operators):
    net = core.Net("net").Proto()
    net.name = "net"
    net.op.extend(operators)
    return net


def save_arrays(folder, arrays):
    folder.mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{quote(name, safe='')}.npy", array)


def fetch(name):
    blob = workspace.FetchBlob(name) if not name.startswith("q") else workspace.FetchInt8Blob(name).data
    assert isinstance(blob, np.ndarray), name
    return blob


def case(name, operators, inputs, outputs=None, gradients_of=(), wrt=()):
    """Blobs whose names begin with "q" are quantised."""
    folder = FOLDER / f"more_{name}"
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    workspace.ResetWorkspace()
    operators = operators if isinstance(operators, list) else [operators]
    outputs = list(operators[-1].output) if outputs is None else list(outputs)
    for blob, array in inputs.items():
        workspace.FeedBlob(blob, array)
    (folder / "net.pb").write_bytes(net_of(operators).SerializeToString())
    workspace.RunNetOnce(net_of(operators))
    if gradients_of:
        given = {blob: f"{blob}_given" for blob in gradients_of}
        backward, gradients = core.GradientRegistry.GetBackwardPass(operators, given)
        for blob, seed in given.items():
            inputs[seed] = normal(*fetch(blob).shape)
            workspace.FeedBlob(seed, inputs[seed])
        (folder / "grad_net.pb").write_bytes(net_of(backward).SerializeToString())
        workspace.RunNetOnce(net_of(backward))
        dense = [gradients[blob] for blob in wrt]
        outputs += [str(found.values if isinstance(found, core.GradientSlice) else found) for found in dense]
    save_arrays(folder / "inputs", inputs)
    save_arrays(folder / "expected", {blob: fetch(blob) for blob in outputs})


def boxes(count, rotated=False):
    start, size = uniform(0, 30, count, 2), uniform(4, 30, count, 2)
    if not rotated:
        return np.hstack([start, start + size])
    angles = uniform(-90, 90, count, 1) * (random.rand(count, 1) < 0.7)
    return np.hstack([start + size / 2, size, angles])


def with_images(regions, images):
    return np.hstack([np.sort(random.randint(0, images, (len(regions), 1)), 0).astype(np.float32), regions])


IMAGES = np.float32([[48, 60, 1.5], [40.5, 56, 0.8]])


def proposal_cases():
    settings = {
        "defaults": {},
        "limits": {"spatial_scale": 0.1, "pre_nms_topN": 30, "post_nms_topN": 8, "nms_thresh": 0.4, "min_size": 5.0},
        "no_plus_one": {"spatial_scale": 0.125, "pre_nms_topN": -1, "min_size": 2.0, "legacy_plus_one": False},
        "rotated": {"spatial_scale": 0.125, "nms_thresh": 0.3, "min_size": 2.0},
        "none": {"min_size": 500.0},
    }
    for name, arguments in settings.items():
        anchors = boxes(3, name == "rotated")
        inputs = {"scores": uniform(0, 1, 2, 3, 4, 5), "deltas": normal(2, anchors.size, 4, 5) / 3}
        inputs.update(im_info=IMAGES, anchors=anchors)
        case(f"proposals_{name}", op("GenerateProposals", list(inputs), ["rois", "probs"], **arguments), inputs)


def transform_cases():
    settings = {
        "defaults": {},
        "one_image": {"weights": [10.0, 10.0, 5.0, 5.0], "apply_scale": False},
        "no_plus_one": {"legacy_plus_one": False},
        "rotated": {"rotated": True, "clip_angle_thresh": 30.0},
        "rotated_unbounded": {"rotated": True, "angle_bound_on": False},
    }
    for name, arguments in settings.items():
        regions = boxes(6, "rotated" in name)
        inputs = {"rois": with_images(regions, 2), "deltas": normal(6, 3 * regions.shape[1]), "im_info": IMAGES}
        inputs["deltas"][0, 2] = 50
        if name == "one_image":
            inputs.update(rois=regions, im_info=IMAGES[:1])
        case(f"bbox_{name}", op("BBoxTransform", list(inputs), ["boxes", "splits"], **arguments), inputs)


def suppression_cases():
    soft = {"soft_nms_enabled": True, "soft_nms_min_score_thres": 0.1}
    settings = {
        "defaults": ({}, 4),
        "limit": ({"detections_per_im": 5, "nms": 0.5, "score_thresh": 0.3}, 4),
        "linear": (soft, 4),
        "gaussian": ({**soft, "soft_nms_method": "gaussian", "soft_nms_sigma": 0.3, "detections_per_im": 9}, 4),
        "shared_boxes": ({"cls_agnostic_bbox_reg": True, "output_classes_include_bg_cls": False}, 1),
        "no_background": ({"input_boxes_include_bg_cls": False, "legacy_plus_one": False}, 3),
        "rotated": ({"rotated": True, "nms": 0.1}, 4),
        "rotated_soft": ({**soft, "rotated": True, "nms": 0.1}, 4),
        "none": ({"score_thresh": 2.0}, 4),
    }
    for name, (arguments, per_row) in settings.items():
        inputs = {"scores": uniform(0, 1, 14, 4), "boxes": boxes(14 * per_row, "rotated" in name).reshape(14, -1)}
        if name != "defaults":
            inputs["splits"] = np.float32([9, 0, 5])
        outputs = ["kept_scores", "kept_boxes", "classes", "kept_splits", "rows", "per_class"]
        case(f"nms_{name}", op("BoxWithNMSLimit", list(inputs), outputs, **arguments), inputs)


def alignment_cases():
    settings = {
        "adaptive": {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.25},
        "nhwc": {"pooled_h": 3, "pooled_w": 2, "spatial_scale": 0.25, "sampling_ratio": 2, "order": "NHWC"},
        "aligned": {"pooled_h": 2, "pooled_w": 2, "spatial_scale": 0.125, "sampling_ratio": 0, "aligned": True},
        "one_image": {},
        "none": {"pooled_h": 2, "pooled_w": 2},
    }
    for name, arguments in settings.items():
        regions = boxes(0 if name == "none" else 5) - 6
        inputs = {"x": normal(2, 5, 7, 6), "rois": regions if name == "one_image" else with_images(regions, 2)}
        case(f"roi_align_{name}", op("RoIAlign", list(inputs), "y", **arguments), inputs)


def branch_cases():
    then_net = net_of([op("Negative", "y", "y"), op("Copy", "y", "z")])
    else_net = net_of([op("Relu", "y", "inner"), op("Add", ["inner", "y"], "z")])
    choose = op("If", "c", [], then_net=then_net, else_net=else_net)
    for name, rows in (("empty", 0), ("full", 2)):
        inputs = {"x": normal(rows, 3), "y": normal(4)}
        case(f"if_{name}", [op("IsEmpty", "x", "c"), choose], inputs, ["c", "y", "z"])
    case("if_on_data", choose, {"c": np.array(False), "y": normal(4)}, ["y", "z"])


def quantised_cases():
    def quantise(name, scale, zero_point):
        return op("Int8Quantize", name, f"q{name}", Y_scale=scale, Y_zero_point=zero_point)

    result = {"Y_scale": 0.0213, "Y_zero_point": 120, "order": "NHWC"}
    same = {**result, "Y_scale": 0.0317, "Y_zero_point": 131}
    operators = {
        "sum": op("Int8Sum", ["qa", "qb"], "q", **result),
        "sum_relu": op("Int8SumRelu", ["qa", "qb"], "q", **result),
        "pool": op("Int8AveragePool", "qa", "q", kernel=3, stride=2, **result),
        "pool_padded": op("Int8AveragePool", "qa", "q", kernel=2, pad=1, **same),
        "pool_global": op("Int8AveragePool", "qa", "q", global_pooling=True, **result),
        "resize": op("Int8ResizeNearest", "qa", "q", height_scale=2.0, width_scale=1.5, **same),
        "resize_to_size": op("Int8ResizeNearest", "qa", "q", output_size=[10, 18], **same),
        "softmax": op("Int8Softmax", "qc", "q", Y_scale=1 / 256, Y_zero_point=0),
    }
    for name, last in operators.items():
        inputs = {"a": normal(2, 5, 6, 4), "b": normal(2, 5, 6, 4), "c": normal(6, 9) * 2}
        first = {"qa": quantise("a", 0.0317, 131), "qb": quantise("b", 0.0192, 99), "qc": quantise("c", 0.05, 128)}
        case(f"int8_{name}", [first[q] for q in last.input] + [last], {q[1]: inputs[q[1]] for q in last.input})
    save = op("Save", "qa", [], db="checkpoint.minidb", db_type="minidb", absolute_path=True)
    load = op("Load", [], "qa", db="checkpoint.minidb", db_type="minidb")
    case("int8_checkpoint", [quantise("a", 0.0317, 131), save], {"a": normal(2, 3)}, [])
    (FOLDER / "more_int8_checkpoint/inputs/a.npy").unlink()
    case("int8_checkpoint", [load, op("Int8Dequantize", "qa", "y")], {}, ["qa", "y"])


def mask_cases():
    settings = {mode: {"mode": mode, "axis": 2} for mode in ("upper", "lower", "upperdiag", "lowerdiag")}
    settings.update(
        upper_batch={"mode": "upper", "batch": 0, "axis": -2, "fill_val": 3.0},
        window={"mode": "window", "radius": 1, "batch": 1, "axis": 3},
        batch={"mode": "sequence", "batch": 1, "axis": 3},
        repeated={"mode": "sequence", "axis": 2, "repeat_from_axis": 3},
    )
    for name, arguments in settings.items():
        inputs = {"x": normal(2, 3, 4, 5)}
        if arguments["mode"] in ("window", "sequence"):
            inputs["n"] = random.randint(0, 5, 4 if "batch" in arguments else 6).astype(np.int32)
        case(f"mask_{name}", op("SequenceMask", list(inputs), "y", **arguments), inputs, ["y"], ["y"], ["x"])


def rate_cases():
    warmup = {"start_warmup_multiplier": 0.2, "constant_warmup_num_iter": 2, "linear_warmup_num_iter": 4}
    parts = {"sub_policy_num_iters": [6, 10], "sub_policy_0_policy": "linearWarmup", "sub_policy_0_num_iter": 9}
    parts.update(sub_policy_1_policy="exp", sub_policy_1_gamma=0.9, sub_policy_1_lr_scale=0.5)
    policies = {
        "slope": {"num_iter_1": 2, "multiplier_1": 1.0, "num_iter_2": 10, "multiplier_2": 0.2},
        "pieceWarmup": {"m1": 0.1, "n1": 3, "n2": 7, "m3": 0.9},
        "cyclical": {"max_lr": 0.5, "stepsize": 4, "decay": 0.9},
        "cosine": {"min_lr": 0.01, "period": 3, "t_mult": 2.0, "lr_shrink": 0.9},
        "constantThenLinearWarmup": warmup,
        "compositeCyclical": {**warmup, "cyclical_max_lr": 0.3, "cyclical_step_size": 3, "cyclical_decay": 0.5},
        "compositeCosine": {**warmup, "cosine_period": 5},
        "composite": parts,
    }
    inputs = {f"i{i}": np.int64([i]) for i in (1, 3, 6, 7, 26)}
    for policy, arguments in policies.items():
        rates = [op("LearningRate", i, f"lr_{i}", base_lr=-0.1, policy=policy, **arguments) for i in inputs]
        case(f"lr_{policy.lower()}", rates, inputs, [f"lr_{i}" for i in inputs])


def argument_cases():
    def single(name, kind, arrays, outputs="y", wrt=(), **arguments):
        inputs = {f"x{index}": array for index, array in enumerate(arrays)}
        operator, wanted = op(kind, list(inputs), outputs.split(), **arguments), [f"x{index}" for index in wrt]
        case(name, operator, inputs, None, ["y"] if wrt else [], wanted)

    weights, statistics = uniform(0.5, 2, 3), [normal(3), normal(3), normal(3), uniform(0.5, 2, 3)]
    runs = [normal(5, 2), weights, np.int64([4, 0, 4]), np.int32([2, 0, 1])]
    single("abs", "Abs", [normal(5)], wrt=[0])
    single("weighted_sum", "WeightedSum", [normal(4), normal(1), normal(4), normal(1)], wrt=range(4), grad_on_w=1)
    single("weighted_runs", "SparseLengthsWeightedSum", runs, wrt=[0])
    single("weighted_runs_weights", "SparseLengthsWeightedSum", runs, wrt=[0, 1], grad_on_weights=1)
    single("slice", "Slice", [normal(4, 5)], wrt=[0], starts=[1, 0], ends=[3, -1])
    single("slice_inputs", "Slice", [normal(4, 5), np.int32([0, 1]), np.int32([-1, -3])], wrt=[0])
    single("reshape_int32", "Reshape", [normal(2, 6), np.int32([3, -1])], "y old", [0])
    single("reshape_empty", "Reshape", [normal(3, 0)], "y old", shape=[0, 4, -1])
    single("expand_twice", "ExpandDims", [normal(2)], dims=[1, 1, 0])
    single("fill_like", "GivenTensorIntFill", [normal(2, 1)], values=[3, 4])
    single("loss_empty", "AveragedLoss", [normal(0)])
    labelled = [normal(3, 4), np.int32([0, 3, 1]), weights]
    single("loss_by_batch", "SoftmaxWithLoss", labelled, "p y", [0], average_by_batch_size=1)
    single("spatialbn_empty", "SpatialBN", [normal(0, 3, 2), *statistics], "y x3 x4 mean rstd", [0, 1, 2], is_test=0)
    single("adagrad_update", "Adagrad", [normal(3), weights, normal(3), normal(1)], "x0 x1 rate step", weight_decay=0.1)
    single("rms_prop", "RmsProp", [normal(3), weights, normal(3), normal(1)], "x0 x1 x2")
    single(
        "rms_prop_momentum",
        "RmsProp",
        [normal(3), weights, normal(3), normal(1)],
        "x0 x1 x2",
        momentum=0.7,
        decay=0.6,
        epsilon=0.1,
    )
    rows = [normal(5, 2), normal(1), np.int32([4, 0, 4]), normal(3, 2), normal(1), normal(3, 2), normal(1)]
    single("scatter_weighted_sum", "ScatterWeightedSum", rows, "x0")
    single("squares", "SumSqrElements", [normal(2, 3)])
    single("squares_averaged", "SumSqrElements", [normal(2, 3)], average=1)


def recurrent_case(name, model, inputs, outputs, gradients_of):
    workspace.ResetWorkspace()
    workspace.RunNetOnce(model.param_init_net)
    inputs.update({blob: normal(*fetch(blob).shape) / 2 for blob in map(str, model.params)})
    wrt = [blob for blob, array in inputs.items() if array.dtype == np.float32]
    inputs.update({blob: fetch(blob) for blob in workspace.Blobs() if blob not in inputs})
    operators = list(model.net.Proto().op)
    case(f"rnn_{name}", operators, inputs, map(str, outputs), list(map(str, gradients_of)), wrt)


def lstm_cases():
    settings = {
        "shared_start": ((3,), [1, 3], {}),
        "matrix_start": ((2, 3), [0, 1, 2], {}),
        "less_memory": ((1, 2, 3), [0], {"memory_optimization": True}),
    }
    for name, (shape, with_gradients, arguments) in settings.items():
        model = model_helper.ModelHelper(name)
        inputs = {"x": normal(4, 2, 5), "lengths": np.int32([4, 2]), "h": normal(*shape), "c": normal(*shape)}
        model.net.AddExternalInputs(*inputs)
        outputs = rnn_cell.LSTM(
            model, "x", "lengths", ("h", "c"), 5, 3, "lstm", outputs_with_grads=with_gradients, **arguments
        )
        recurrent_case(name, model, inputs, outputs, [outputs[index] for index in with_gradients])


def attention_cases():
    for name in ("Regular", "Recurrent", "SoftCoverage"):
        model = model_helper.ModelHelper(name)
        inputs = {"x": normal(3, 2, 5), "lengths": np.int32([3, 2]), "h": normal(1, 2, 3), "c": normal(1, 2, 3)}
        inputs.update(context=normal(1, 2, 4), encoded=normal(6, 2, 4), encoded_lengths=np.int32([6, 4]))
        model.net.AddExternalInputs(*inputs)
        outputs = rnn_cell.LSTMWithAttention(
            model, "x", "lengths", "h", "c", "context", 4, "encoded", "encoded_lengths", 5, 3, "decoder",
            getattr(attention.AttentionType, name), attention_memory_optimization=name == "Recurrent",
        )  # fmt: skip
        recurrent_case(f"attention_{name.lower()}", model, inputs, [outputs[0], outputs[4]], [outputs[0], outputs[4]])


def window_case():
    """Each step writes its row, and then reads that with the two before it."""
    step = net_of([op("Copy", "x_t", "newest"), op("BatchMatMul", ["window", "w"], "products")])
    step.op.extend([op("Split", "products", ["a", "b", "c"], axis=0), op("Sum", ["a", "b", "c", "y_before"], "y_t")])
    step.external_input.append("w")
    links = {"link_internal": ["x_t", "newest", "window", "y_before", "y_t"], "link_offset": [0, 2, 0, 0, 1]}
    links.update(link_external=["x", "xs", "xs", "ys", "ys"], link_window=[1, 1, 3, 1, 1])
    states = {"recurrent_states": ["xs", "ys"], "initial_recurrent_state_ids": [1, 2]}
    aliases = {"alias_src": ["ys", "ys"], "alias_dst": ["y", "y_end"], "alias_offset": [1, -2]}
    inputs = {"x": normal(5, 2, 3), "history": normal(2, 2, 3), "start": normal(4), "w": normal(3, 3, 4)}
    loop = op("RecurrentNetwork", list(inputs), ["y", "y_end", "steps"], step_net=step, **links, **states, **aliases)
    case("rnn_window", loop, inputs, ["y", "y_end"])


if __name__ == "__main__":
    for make in (
        proposal_cases,
        transform_cases,
        suppression_cases,
        alignment_cases,
        branch_cases,
        quantised_cases,
        mask_cases,
        lstm_cases,
        attention_cases,
        window_case,
        rate_cases,
        argument_cases,
    ):
        make()
