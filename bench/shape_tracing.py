"""Makes tracing cheap. A trace records operators and shapes, so the costly operators need not compute anything."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

PRODUCTS = ("_convolution", "mm", "addmm", "bmm", "_scaled_dot_product_flash_attention_for_cpu")
CONVOLUTION_ARGUMENTS = 9  # `_convolution` adds cuDNN's flags to those of `convolution`


def _zeros(name: str, *arguments: Any, **options: Any) -> Any:
    if name == "_convolution":
        name, arguments = "convolution", arguments[:CONVOLUTION_ARGUMENTS]
    arguments, options = tree_map_only(torch.Tensor, lambda x: x.detach().to("meta"), (arguments, options))
    outlines = getattr(torch.ops.aten, name)(*arguments, **options)
    return tree_map_only(torch.Tensor, lambda y: torch.zeros_like(y, device="cpu"), outlines)


@contextlib.contextmanager
def without_products(network: torch.nn.Module) -> Iterator[None]:
    """For a while, the network's products on the CPU give zeros. What the exporter computes itself stays right."""
    forward = network.forward

    def cheap_forward(*inputs: torch.Tensor) -> Any:
        with torch.library._scoped_library("aten", "IMPL") as kernels:
            for name in PRODUCTS:
                kernels.impl(name, functools.partial(_zeros, name), "CPU")
            return forward(*inputs)

    network.forward = cheap_forward
    try:
        yield
    finally:
        del network.forward
