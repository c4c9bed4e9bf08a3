"""`enable_profiling`: the times of a session's loading and runs, in the Trace Event format that onnxruntime writes."""

import json
import os
import threading
import time
from pathlib import Path


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 1000 % 10**6:06}.json"
        self._events: list[dict[str, object]] = []

    def record(self, name: str, start: int) -> None:
        """An event that began at `start`, by `time.time_ns`, and ends now."""
        times = {"ts": (start - self.start_ns) // 1000, "dur": (time.time_ns() - start) // 1000}
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": name, "ph": "X", "args": {}, **times, **where})

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
