"""Tiny text generators, in the forms that exporters write."""

import graphs
import numpy as np
import onnx

WORDS, WIDTH, GROUPS, HEADS, SIZE = 50, 64, 2, 4, 16
STATE = {"past.*": "present.*"}
CACHE = f"[batch, {GROUPS}, past, {SIZE}]"
GROWN = f"[batch, {GROUPS}, total, {SIZE}]"

_HEADS = """
    split = Constant<value_ints = [0, 0, -1, 16]>()
    q4 = Reshape(q, split)  k4 = Reshape(k, split)  v4 = Reshape(v, split)
    qh = Transpose<perm = [0, 2, 1, 3]>(q4)  kh = Transpose<perm = [0, 2, 1, 3]>(k4)
    vh = Transpose<perm = [0, 2, 1, 3]>(v4)
"""


def _repeat(name, cache):
    return f"""
    {name}5 = Unsqueeze("{cache}", two)  {name}e = Expand({name}5, twice)  {name} = Reshape({name}e, all_heads)"""


_REPEATED = f"""
    "present.key" = Concat<axis = 2>("past.key", kh)  "present.value" = Concat<axis = 2>("past.value", vh)
    two = Constant<value_ints = [2]>()  twice = Constant<value_ints = [1, 1, 2, 1, 1]>()
    all_heads = Constant<value_ints = [0, 4, -1, 16]>()
    {_repeat("keys", "present.key")}  {_repeat("values", "present.value")}
"""
ATTENTIONS = {
    "concat": f"""{_HEADS}
    {_REPEATED}
    kt = Transpose<perm = [0, 1, 3, 2]>(keys)  scores = MatMul(qh, kt)
    counts = CumSum(mask, one)  fresh = Shape<start = 1>(ids)  back = Neg(fresh)  end = Shape<start = 1>(mask)
    own = Slice(counts, back, end, axis)
    rows = Constant<value_ints = [1, 3]>()  columns = Constant<value_ints = [1, 2]>()
    queries = Unsqueeze(own, rows)  places = Unsqueeze(counts, columns)  seen = LessOrEqual(places, queries)
    hidden = Constant<value_float = -1e30>()  masked = Where(seen, scores, hidden)
    weights = Softmax(masked)  mixed = MatMul(weights, values)  back4 = Transpose<perm = [0, 2, 1, 3]>(mixed)
    merge = Constant<value_ints = [0, 0, 64]>()  attended = Reshape(back4, merge)""",
    "repeated": f"""{_HEADS}  {_REPEATED}
    mixed = Attention(qh, keys, values)  back4 = Transpose<perm = [0, 2, 1, 3]>(mixed)
    merge = Constant<value_ints = [0, 0, 64]>()  attended = Reshape(back4, merge)""",
    "grouped": """
    lengths = ReduceSum<keepdims = 0>(mask, axis)  last = Sub(lengths, one)  last32 = Cast<to = 6>(last)
    dims = Shape(mask)  total = Gather(dims, one)  total32 = Cast<to = 6>(total)
    attended, "present.key", "present.value" = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
        q, k, v, "past.key", "past.value", last32, total32)""",
    "onnx": """
    attended, "present.key", "present.value" = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(
        q, k, v, , "past.key", "past.value")""",
}


def _finish(text, opset=23):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> g {text}')
    shapes = {"table": (WORDS, WIDTH), "wq": (WIDTH, HEADS * SIZE), "wo": (WIDTH, WORDS)}
    shapes |= dict.fromkeys(["wk", "wv"], (WIDTH, GROUPS * SIZE))
    for seed, (name, shape) in enumerate(shapes.items()):
        weights = graphs.random(*shape, seed=seed) / (1 if name == "table" else 8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model.SerializeToString()


def decoder(form):
    return _finish(f"""
    (int64[batch, fresh] ids, int64[batch, total] mask, float{CACHE} "past.key", float{CACHE} "past.value")
    => (float[batch, fresh, {WORDS}] logits, float{GROWN} "present.key", float{GROWN} "present.value") {{
    one = Constant<value_int = 1>()  axis = Constant<value_ints = [1]>()
    x = Gather(table, ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
    {ATTENTIONS[form]}
    logits = MatMul(attended, wo) }}""")


def built_decoder(window=-1, packed=True, evicts=False):
    """As onnxruntime-genai's builder writes one: the attention rotates, and the size of a head is open."""
    past, present = (f"float[batch, {GROUPS}, {length}, kv_cache_dim]" for length in ("past", "total"))
    source = _finish(f"""
    (int64[batch, fresh] ids, int64[batch, total] mask, {past} "past.key", {past} "past.value")
    => (float[batch, fresh, {WORDS}] logits, {present} "present.key", {present} "present.value") {{
    one = Constant<value_int = 1>()  axis = Constant<value_ints = [1]>()
    x = Gather(table, ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
    wqkv = Concat<axis = 1>(wq, wk, wv)  qkv = MatMul(x, wqkv)
    lengths = ReduceSum<keepdims = 0>(mask, axis)  last = Sub(lengths, one)  last32 = Cast<to = 6>(last)
    dims = Shape(mask)  total = Gather(dims, one)  total32 = Cast<to = 6>(total)
    attended, "present.key", "present.value" = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1, local_window_size = {window},
         sliding_window_cache = {int(evicts)}>
        ({"qkv, , " if packed else "q, k, v"}, "past.key", "past.value", last32, total32, cosines, sines)
    logits = MatMul(attended, wo) }}""")
    model = onnx.load_from_string(source)
    angles = np.outer(np.arange(1024), 100 ** -np.linspace(0, 1, SIZE // 2)).astype(np.float32)
    for name, table in (("cosines", np.cos(angles)), ("sines", np.sin(angles))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, name))
    return model.SerializeToString()


def merged_decoder():
    """An encoder-decoder's two graphs under an If. The later one gives an empty tensor for the encoder's cache."""
    source = f"[batch, {GROUPS}, encoded_out, {SIZE}]"

    def branch(name, own, cross, cross_output):
        return f"""{name} ()
            => (float[?, ?, ?] y_{name}, float[?, ?, ?, ?] own_{name}, float[?, ?, ?, ?] cross_{name}) {{
            own_{name} = {own}  {cross}  cross_{name} = {cross_output}
            first_{name} = Attention(qh, own_{name}, own_{name})
            second_{name} = Attention(first_{name}, source_{name}, source_{name})
            back_{name} = Transpose<perm = [0, 2, 1, 3]>(second_{name})  y_{name} = Reshape(back_{name}, merge) }}"""

    projection = "e = MatMul(encoded, wv)  e4 = Reshape(e, split)  source_start = Transpose<perm = [0, 2, 1, 3]>(e4)"
    empty = "Constant<value = float[0, 2, 1, 16] {}>()"
    later = branch("later", 'Concat<axis = 2>("past.own", kh)', 'source_later = Identity("past.cross")', empty)
    return _finish(f"""
    (int64[batch, fresh] ids, float[batch, length, {WIDTH}] encoded, bool[1] use_cache,
     float{CACHE} "past.own", float{source} "past.cross")
    => (float[batch, fresh, {WORDS}] logits, float{GROWN} "present.own", float{source} "present.cross") {{
    x = Gather(table, ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = Identity(k)  {_HEADS}
    merge = Constant<value_ints = [0, 0, 64]>()
    attended, "present.own", "present.cross" = If(use_cache) <
        then_branch = {later},
        else_branch = {branch("start", "Identity(kh)", projection, "Identity(source_start)")}>
    logits = MatMul(attended, wo) }}""")


def steps(lengths, batch=1):
    """The inputs of a decoder, other than its cache, for runs of these numbers of tokens."""
    total = 0
    for fresh in lengths:
        total += fresh
        ids = np.random.default_rng(total).integers(0, WORDS, (batch, fresh))
        yield {"ids": ids, "mask": np.ones((batch, total), np.int64)}
