"""Two small networks, for inputs of 2x3x12x12 and of 2x8x64."""

import graphs

CONVOLUTIONAL = graphs.model(
    """(float[2,3,12,12] x) => (float[2,5] y) {
        a = Conv <pads = [1,1,1,1]> (x, w, b)
        r = Relu(a)
        p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)
        d = Conv <pads = [1,1,1,1], group = 16> (p, depthwise)
        s = Add(d, p)
        m = GlobalAveragePool(s)
        f = Flatten(m)
        z = MatMul(f, head)
        y = Softmax(z)
    }""",
    w=graphs.random(16, 3, 3, 3) / 5,
    b=graphs.random(16),
    depthwise=graphs.random(16, 1, 3, 3) / 3,
    head=graphs.random(16, 5) / 8,
)
TRANSFORMER = graphs.model(
    """(float[2,8,64] x) => (float[2,8,64] y) {
        n = LayerNormalization(x, scale, bias)
        q = MatMul(n, wq)
        k = Transpose <perm = [0,2,1]> (n)
        s = MatMul(q, k)
        p = Softmax(s)
        a = MatMul(p, n)
        h = MatMul(a, wo)
        g = Gelu(h)
        y = Add(g, x)
    }""",
    scale=graphs.random(64),
    bias=graphs.random(64, seed=1),
    wq=graphs.random(64, 64) / 64,
    wo=graphs.random(64, 64, seed=1) / 8,
)
