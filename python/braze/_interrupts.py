"""Lets Ctrl-C, or any signal whose handler raises, stop a run on the main thread.

Python runs signal handlers only between its own instructions, so a long run calls back into Python now and then.
"""

import ctypes
import threading
from collections.abc import Iterator

_raised: list[BaseException] = []


def _run_handlers() -> Iterator[int]:
    """A generator, since it is resumed inside the `try`. A function would meet the exception on entry, before it."""
    while True:
        try:
            while True:
                yield len(_raised)
        except GeneratorExit:
            raise
        except BaseException as exception:
            _raised.append(exception)


_handlers = _run_handlers()
next(_handlers)
# The library's argument is unused, so it is not declared.
should_stop = ctypes.CFUNCTYPE(ctypes.c_int)(_handlers.__next__)


def reach_this_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def raise_pending() -> None:
    """Raises what a signal handler raised during the call that just failed, if anything."""
    if _raised and reach_this_thread():
        exception = _raised[0]
        _raised.clear()
        raise exception
