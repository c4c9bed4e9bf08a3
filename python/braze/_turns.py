"""Objects that threads use in turn, and what becomes of them in a child of `fork`."""

import os
import threading
import weakref
from contextlib import AbstractContextManager

from ._extension import c

_all: weakref.WeakSet["Turn"] = weakref.WeakSet()


class _Refusal(AbstractContextManager[object]):
    def __enter__(self) -> None:
        raise c.Error("another thread was using this when the process forked; clone the model, or load it again")

    def __exit__(self, *exception: object) -> None:
        pass


class Turn:
    """`with turn.lock:` waits for the other threads. It is reentrant, since a signal handler may run while it is held.

    What another thread held at a fork stays half changed in the child, so there it raises instead of waiting for ever.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.lock: AbstractContextManager[object] = self._lock
        _all.add(self)


def _refuse_those_held() -> None:
    for turn in _all:
        if turn._lock.acquire(blocking=False):
            turn._lock.release()
        else:
            turn.lock = _Refusal()


os.register_at_fork(after_in_child=_refuse_those_held)
