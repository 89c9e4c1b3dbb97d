"""Threads do not survive a fork. A woken checkpoint mends the pools that would wait for them."""

import contextlib
import ctypes
import gc
import os
import sys
import threading
from typing import Any


def after_rollback() -> None:
    # These reach into other people's internals. Failing here must not cost the variables.
    for mend in (_reset_thread_pools, _fail_abandoned_futures, _leave_openmp_pool):
        with contextlib.suppress(Exception):
            mend()


def _reset_thread_pools() -> None:
    module: Any = sys.modules.get("concurrent.futures.thread")
    if module is None:
        return
    for pool in gc.get_objects():
        if issubclass(type(pool), module.ThreadPoolExecutor):
            pool._threads = set()
            pool._idle_semaphore = threading.Semaphore(0)
            pool._work_queue = type(pool._work_queue)()


def _fail_abandoned_futures() -> None:
    module: Any = sys.modules.get("concurrent.futures._base")
    for future in gc.get_objects() if module else ():
        if issubclass(type(future), module.Future) and future._state in (module.PENDING, module.RUNNING):
            future._condition = threading.Condition()  # A thread that is gone may hold the old one.
            future.set_exception(
                RuntimeError("A rollback ended the thread that had this work. Submit it again.")
            )


class _LoadedLibrary(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def _leave_openmp_pool() -> None:
    """GNU OpenMP, which scikit-learn and PyTorch use, cannot start its pool again. It can do without."""
    names: list[bytes] = []

    def note(library: Any, size: int, data: int) -> int:
        names.append(library.contents.name or b"")
        return 0

    visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_LoadedLibrary), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.CDLL(None).dl_iterate_phdr(visitor(note), None)
    for name in map(os.fsdecode, names):
        if os.path.basename(name).startswith("libgomp"):
            ctypes.CDLL(name).omp_set_num_threads(1)
