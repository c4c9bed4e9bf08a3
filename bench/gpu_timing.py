"""Clocks for a GPU: a call's median time, CUDA graphs, and the card's ceilings."""

import json
import statistics
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

WARM_UP_RUNS, TIMED_RUNS = 10, 100
TIMED_SECONDS = 0.6  # a slow case ends with fewer runs
GLANCE_SECONDS = 0.005  # for the ceilings: more would heat the card just before a model is timed
PRODUCT_SIDE, COPIED_BYTES = 8192, 2**29
UNDISTURBED_SHARE = 0.7  # of the ceiling; a card's own clock moves the product's rate by a fifth
CARD_CHECKS, CARD_PAUSE_SECONDS = 6, 0.4

Call = Callable[[], Any]


def median_ms(call: Call, wait: Call = lambda: None, seconds: float = TIMED_SECONDS) -> float:
    def times(most: int, budget: float) -> list[float]:
        found: list[float] = []
        while len(found) < most and sum(found) < budget:
            start = time.perf_counter()
            call()
            wait()
            found.append(time.perf_counter() - start)
        return found

    times(1, seconds)  # may load kernels or plan, and so use up any budget
    times(WARM_UP_RUNS, seconds / 2)
    return statistics.median(times(TIMED_RUNS, seconds)) * 1e3


def captured(call: Call) -> Call:
    import torch

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = call()

    def replay() -> Any:
        graph.replay()
        return outputs, call  # the graph reads the input that `call` holds

    return replay


def product_tflops() -> float:
    import torch

    x = torch.randn(PRODUCT_SIDE, PRODUCT_SIDE, device="cuda", dtype=torch.float16)
    return 2 * PRODUCT_SIDE**3 / median_ms(lambda: x @ x.T, torch.cuda.synchronize, GLANCE_SECONDS) / 1e9


def copy_gb_per_s() -> float:
    """Counts the bytes read and those written."""
    import torch

    source, target = torch.ones(2, COPIED_BYTES, device="cuda", dtype=torch.uint8)
    return 2 * COPIED_BYTES / median_ms(lambda: target.copy_(source), torch.cuda.synchronize, GLANCE_SECONDS) / 1e6


@dataclass(frozen=True)
class Ceilings:
    tflops: float  # in 16 bits
    gb_per_s: float

    @classmethod
    def measure_once(cls, path: Path) -> "Ceilings":
        """The first caller leaves them in `path` for the others."""
        if not path.exists():
            best = (max(measure() for _ in range(3)) for measure in (product_tflops, copy_gb_per_s))
            path.write_text(json.dumps(astuple(cls(*best))))
        return cls(*json.loads(path.read_text()))

    def check_card(self) -> dict[str, Any]:
        """Waits a little for a large product to run near the ceiling, and gives a failure if it never does."""
        for _ in range(CARD_CHECKS):
            found = product_tflops()
            if found >= UNDISTURBED_SHARE * self.tflops:
                return {"card_tflops": found}
            time.sleep(CARD_PAUSE_SECONDS)
        return {"card_tflops": found, "failure": f"the card is disturbed: {found:.0f} of {self.tflops:.0f} TFLOP/s"}
