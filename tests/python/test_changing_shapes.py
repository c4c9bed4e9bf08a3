"""A model that has learnt extents from earlier runs must answer as a newly loaded one does, which knows none."""

import json
import os
import random
import subprocess
import sys

import graphs
import numpy as np
import pytest
import traffic

import braze

# Each makes a matrix @y from the matrices @a and @b. Other names that start with @ are its own.
RECIPES = [
    "@y = Add(@a, @b)",
    "@y = Transpose(@a)",
    "@y = Concat<axis = 0>(@a, @b)",
    "@y = Concat<axis = 1>(@a, @a, @b)",
    "@t = Transpose(@b)  @y = MatMul(@a, @t)",
    "@t = Transpose(@a)  @m = MatMul(@t, @a)  @y = Tanh(@m)",
    "@y = Softmax<axis = 0>(@a)",
    "@y = ReduceMean(@a, one)",
    "@y = ReduceMax(@a, zero)",
    "@y = ReduceSum(@a, zero)",
    "@t = ArgMax<axis = 1>(@a)  @y = GatherElements<axis = 1>(@a, @t)",
    "@y = Slice(@a, one, back, zero)",
    "@y = Slice(@a, zero, three, one)",
    "@y = Slice(@a, back, lowest, one, back)",
    "@y = Slice(@a, one, highest, zero, two)",
    "@n = Shape<end = 1>(@b)  @y = Slice(@a, zero, @n, one)",
    "@n = Shape<start = 1>(@b)  @m = Neg(@n)  @y = Slice(@a, @m, highest, zero)",
    "@y = Gather<axis = 1>(@a, back)",
    "@y = Gather(@a, picks)",
    "@y = Pad(@a, pads)",
    '@y = Pad<mode = "reflect">(@a, pads)',
    '@y = Pad<mode = "wrap">(@a, pads)',
    "@n = Shape(@b)  @p = Concat<axis = 0>(@n, picks)  @y = Pad(@a, @p)",
    "@y = Tile(@a, picks)",
    "@y = Flatten<axis = 0>(@a)",
    "@s = Concat<axis = 0>(two, back)  @y = Reshape(@a, @s)",
    "@n = Shape<start = 1>(@a)  @s = Concat<axis = 0>(@n, back)  @y = Reshape(@a, @s)",
    "@s = Shape(@b)  @y = Expand(@a, @s)",
    "@s = Shape(@a)  @t = Sub(@s, one)  @c = ConstantOfShape(@t)  @y = Cos(@c)",
    "@s = Shape(@a)  @t = Div(@s, two)  @f = Cast<to = 1>(@t)  @m = ReduceSum(@f)  @y = Add(@b, @m)",
    "@n = Size(@a)  @z = Sub(@n, @n)  @u = Squeeze(one)  @r = Range(@z, @n, @u)  @f = Cast<to = 1>(@r)"
    "  @y = Unsqueeze(@f, zero)",
    "@y = Trilu(@a)",
    "@y = CumSum<reverse = 1>(@a, axis)",
    "@y, @i = TopK(@a, two)",
    "@y, @r = Split<axis = 1, num_outputs = 2>(@a)",
    "@r, @y = Split<num_outputs = 2>(@a)",
    "@p = Relu(@a)  @n = NonZero(@p)  @y = Cast<to = 1>(@n)",
    "@m = ReduceSum<keepdims = 0>(@a, one)  @k = Greater(@m, half)  @y = Compress<axis = 0>(@a, @k)",
    "@u = Unsqueeze(@a, zero)  @p = MaxPool<kernel_shape = [2], pads = [1, 0]>(@u)  @y = Squeeze(@p, zero)",
    "@u = Unsqueeze(@a, one)  @p = AveragePool<kernel_shape = [3], pads = [1, 1]>(@u)  @y = Squeeze(@p, one)",
    "@u = Unsqueeze(@a, one)  @p = Conv<pads = [2, 1]>(@u, kernel)  @y = Squeeze(@p, one)",
    "@u = Unsqueeze(@a, one)  @p = ConvTranspose<strides = [2]>(@u, kernel)  @y = Squeeze(@p, one)",
    '@y = Resize<mode = "linear">(@a, "", scales)',
    '@s = Shape(@b)  @y = Resize(@a, "", "", @s)',
    "@u = Unsqueeze(@a, one)  @p = Conv<strides = [2], pads = [1, 1]>(@u, kernel)  @y = Squeeze(@p, one)",
    '@u = Unsqueeze(@a, one)  @p = Conv<strides = [2], auto_pad = "SAME_UPPER">(@u, kernel)  @y = Squeeze(@p, one)',
    '@u = Unsqueeze(@a, one)  @p = Conv<strides = [4], auto_pad = "SAME_LOWER">(@u, kernel)  @y = Squeeze(@p, one)',
    '@u = Unsqueeze(@a, one)  @p = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_LOWER">(@u)'
    "  @y = Squeeze(@p, one)",
    "@u = Unsqueeze(@a, one)  @p = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1,"
    " count_include_pad = 1>(@u)  @y = Squeeze(@p, one)",
    "@h = Slice(@a, zero, highest, one, two)  @p = Tile(@h, wider)  @y = Add(@p, @a)",
    "@s = Concat<axis = 0>(back, three)  @r = Reshape(@a, @s)  @m = ReduceSum(@r, one)  @d = Sub(@r, @m)"
    "  @n = Shape(@a)  @y = Reshape(@d, @n)",
    "@m = ReduceSum(@a, one)  @s = Concat<axis = 0>(two, back)  @r = Reshape(@m, @s)  @y = Exp(@r)",
    "@f = Flatten<axis = 0>(@a)  @g = Flatten<axis = 0>(@b)  @y = Mul(@f, @g)",
    "@f = Flatten<axis = 0>(@a)  @g = Flatten<axis = 0>(@b)  @y = Concat<axis = 1>(@f, @g)",
    "@s = Shape(@a)  @r = Mod(@s, three)  @d = Sub(three, @r)  @e = Mod(@d, three)  @z = Sub(@s, @s)"
    "  @p = Concat<axis = 0>(@z, @e)  @y = Pad(@a, @p)",
    "@s = Shape(@b)  @t = Sub(@s, three)  @q = Div(@t, two)  @r = Mod<fmod = 1>(@t, two)  @y = Slice(@a, @r, @q)",
    "@s = Shape(@a)  @f = Cast<to = 1>(@s)  @m = Mul(@f, shares)  @c = Ceil(@m)  @n = Cast<to = 7>(@c)"
    '  @y = Resize(@a, "", "", @n)',
    "@s = Shape(@a)  @f = Cast<to = 1>(@s)  @d = Sub(@f, scales)  @m = Div(@d, scales)  @n = Cast<to = 7>(@m)"
    "  @z = Sub(@s, @s)  @y = Slice(@a, @z, @n)",
    "@s = Shape(@a)  @t = Shape(@b)  @u = Add(@t, one)  @n = Div(@s, @u)  @y = Tile(@b, @n)",
    '@y = Resize<mode = "linear">(@a, "", shares)',
    "@s = Shape(@b)  @y = CenterCropPad(@a, @s)",
    "@y = LayerNormalization(@a, half)",
    "@s = SequenceConstruct(@a, @a)  @y = ConcatFromSequence<axis = 1>(@s)",
    "@n = Shape<end = 1>(@a)  @c = Less(@n, three)"
    "  @y = If<then_branch = t () => (@p) { @p = Neg(@a) }, else_branch = e () => (@q) { @q = Transpose(@b) }>(@c)",
    '@y = Loop<body = l (@i, @go, @v) => (@go, @w) { @w = Concat<axis = 0>(@v, @a) }>(two, "", @a)',
]
WEIGHTS = {
    name: np.array([number])
    for name, number in {
        "zero": 0,
        "one": 1,
        "two": 2,
        "three": 3,
        "back": -1,
        "lowest": -999,
        "highest": 2**62,
    }.items()
} | {
    "axis": np.array(1),
    "picks": np.array([2, 1]),
    "pads": np.array([1, 0, 0, 2]),
    "half": np.array([0.5], np.float32),
    "scales": np.array([2, 1.5], np.float32),
    "shares": np.array([0.7, 1.3], np.float32),
    "wider": np.array([1, 2]),
    "kernel": graphs.random(1, 1, 3),
}


def outcome(model, inputs):
    try:
        return model.run(inputs)
    except braze.Error:
        return None


def check(seed, sizes=(0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 17), device="cpu"):
    """Returns how many runs gave results."""
    draw = random.Random(seed)
    names, lines = ["x", "z"], []
    for i, recipe in enumerate([RECIPES[seed % len(RECIPES)], *draw.choices(RECIPES, k=draw.randrange(3))]):
        lines.append(recipe.replace("@a", names[-1]).replace("@b", draw.choice(names)).replace("@", f"n{i}_"))
        names.append(f"n{i}_y")
    text = f"(float[?, ?] x, float[?, ?] z) => ({names[-1]}) {{ {'  '.join(lines)} }}"
    source = graphs.model(text, **WEIGHTS)
    veteran, results = braze.load(source, device=device, threads=1), 0
    for _ in range(12):
        shape = draw.choices(sizes, k=2)
        other = [size if draw.random() < 0.7 else draw.choice(sizes) for size in shape]
        inputs = {"x": graphs.random(*other, seed=1), "z": graphs.random(*shape)}
        found, expected = outcome(veteran, inputs), outcome(braze.load(source, device="cpu", threads=1), inputs)
        # An index into an empty tensor may be refused while planning, even where nothing reads the result.
        assert (found is None) == (expected is None) or (expected is None and 0 in shape + other), (text, other, shape)
        if expected is not None:
            note = f"{text} {other} {shape}"
            np.testing.assert_allclose(found[names[-1]], expected[names[-1]], 1e-3, 1e-3, err_msg=note, strict=True)
            results += 1
    return results


@pytest.mark.parametrize("first", range(len(RECIPES)))
def test_earlier_shapes_do_not_change_an_answer(first):
    assert sum(check(first + len(RECIPES) * turn) for turn in range(4)) > 0


@pytest.mark.parametrize("first", range(len(RECIPES)))
def test_derived_extents_hold_over_a_range(device, first):
    """Sizes that one plan can serve, with each remainder."""
    turns = range(4, 8 if device == "cpu" else 5)
    results = [check(first + len(RECIPES) * turn, (6, 6, *range(7, 17)), device) for turn in turns]
    assert sum(results) > 0 or device != "cpu"  # one seed alone may draw sizes that never fit together


MOST_PLANS = 8
every_traffic = pytest.mark.parametrize("name", [*traffic.MODELS, *traffic.CHATS])


@every_traffic
def test_few_plans_serve_every_size(device, name):
    assert 1 <= traffic.serve(name, device)["plans"] <= MOST_PLANS


@pytest.mark.parametrize("name", ["pyramid_by_sizes", "pyramid_by_scales"])
def test_declared_bounds_need_one_plan(device, name):
    """The bounds are far above the sizes, so the CPU closes its arena up and a GPU's grids shrink."""
    assert traffic.serve(name, device, bounds={"height": 1024, "width": 1024})["plans"] == 1


@every_traffic
@pytest.mark.parametrize(
    "where", [pytest.param("stand-in", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def test_a_size_within_a_range_compiles_nothing(only, tmp_path, name, where):
    environment = only("cuda", "cublas", "cudnn", STAND_IN_CAPABILITY="80") if where == "stand-in" else os.environ
    command = [sys.executable, traffic.__file__, name, "gpu"]
    environment = {**environment, "BRAZE_CACHE": str(tmp_path / "cache")}
    counts = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    assert counts["plans"] <= MOST_PLANS
    assert counts["kernels"] > 0
    assert counts["compiled_without_planning"] == 0


def test_an_extent_may_leave_nothing_to_gather_from_nothing():
    nodes = "s = Slice(x, zero, zero, one)  y = Gather<axis = 1>(s, at)"
    model = braze.load(graphs.model(f"(float[2, 3] x, int64[N] at) => (y) {{ {nodes} }}", **WEIGHTS), bounds={"N": 4})
    assert model.run({"x": graphs.random(2, 3), "at": np.arange(0)})["y"].shape == (2, 0)
    with pytest.raises(braze.Error, match="out of range"):
        model.run({"x": graphs.random(2, 3), "at": np.arange(1)})
