"""Cut a batch into blocks, and run them on threads.

Blocks bound the memory of casts and temporaries, and let Ctrl-C in between them. They do not depend
on the number of threads, so results do not either. Threads last for one call, so a fork is safe.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator

import numpy as np

from .arrays import Array, Shape
from .options import as_count

# Long enough to hide a block's Python overhead and a thread's start; short enough to share out.
BLOCK_NS = 1e6
BLOCK_BYTES = 2**22
# A block that may take longer runs on a thread, which leaves the main one to notice Ctrl-C.
PATIENCE_NS = 5e7
# Kernels take up to this many cases side by side.
GROUP = 8

_NEVER_CANCELLED = np.zeros(1, np.intc)


class BadCase(Exception):
    """A kernel refused the case at `index`. The public function says why."""

    def __init__(self, index: Shape) -> None:
        self.index = index


class _Cancelled(Exception):
    pass


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores or 1, int(cap) if cap.isdecimal() else 2**16))


class Block:
    """A box of cases. Calling it on an operand gives the view that broadcasts to the box."""

    __slots__ = ("cancel", "index", "shape", "workers")

    def __init__(
        self, shape: Shape, index: tuple[slice, ...], workers: int | None, cancel: Array
    ) -> None:
        self.shape = shape
        self.index = index  # empty for a whole batch
        self.workers = workers
        self.cancel = cancel

    def __call__(self, array: Array, core: int = 0) -> Array:
        if not self.index or array.ndim == core:
            return array
        slices = self.index[core - array.ndim :]
        return array[
            tuple([part if n > 1 else slice(None) for part, n in zip(slices, array.shape)])  # noqa: B905
        ]

    def optional(self, array: Array | None, core: int = 0) -> Array | None:
        return None if array is None else self(array, core)

    def bad_case(self, position: int) -> BadCase:
        return BadCase(tuple(map(int, np.unravel_index(position, self.shape))))

    def placed(self, bad: BadCase) -> BadCase:
        """Move a case's index from this block to its batch. Axes that work added come last."""
        origin = [part.start for part in self.index]
        return BadCase(tuple(map(sum, itertools.zip_longest(origin, bad.index, fillvalue=0))))

    def split(
        self, work: Callable[["Block"], int], shape: Shape, case_ns: float, case_doubles: float
    ) -> int:
        """Run `work` over a batch, on this block's threads. Returns the union of its flags."""
        cases = math.prod(shape)
        if self.cancel[0]:
            raise _Cancelled
        size = min(max(BLOCK_NS / case_ns, GROUP), BLOCK_BYTES / (8 * case_doubles))
        if case_ns * GROUP > PATIENCE_NS:
            size = 1
        size = max(1, int(size) if size < GROUP else int(size) // GROUP * GROUP)
        impatient = self.cancel is _NEVER_CANCELLED and case_ns > PATIENCE_NS
        if cases <= size and not impatient:
            return work(Block(shape, (), self.workers, self.cancel)) if cases else 0

        threads = min(self.workers or usable_cores(), int(cases * min(case_ns / BLOCK_NS, 1)))
        threads = min(threads, -(-cases // size))
        if threads <= 1 and not impatient:
            return _drain(work, _boxes(shape, size, self.workers, self.cancel))
        cancel = np.zeros(1, np.intc) if self.cancel is _NEVER_CANCELLED else self.cancel
        inner = 1 if threads > 1 else self.workers
        return _on_threads(work, _boxes(shape, size, inner, cancel), max(threads, 1), cancel)

    def slabs(self, work: Callable[["Block"], int], shape: Shape, case_doubles: int) -> int:
        """Like `split`, in order and by memory alone: `work` keeps the threads to split further."""
        cases = math.prod(shape)
        size = max(1, BLOCK_BYTES // (8 * case_doubles)) if case_doubles else cases
        return _drain(work, _boxes(shape, size, self.workers, self.cancel))


def root_block(workers: int | None) -> Block:
    """The threads of one public call."""
    if workers is not None and not (type(workers) is int and workers > 0):
        workers = as_count(workers, "workers")
    return Block((), (), workers, _NEVER_CANCELLED)


def _boxes(shape: Shape, size: int, workers: int | None, cancel: Array) -> Iterator[Block]:
    """Boxes of at most `size` cases, in C order."""
    axis, inner = len(shape) - 1, 1
    while axis >= 0 and inner * shape[axis] <= size:
        inner *= shape[axis]
        axis -= 1
    if axis < 0:
        yield from [Block(shape, (), workers, cancel)] if inner else []
        return
    step = size // inner
    whole = (slice(0, None),) * (len(shape) - axis - 1)
    for outer in itertools.product(*map(range, shape[:axis])):
        leading = [slice(i, i + 1) for i in outer]
        for start in range(0, shape[axis], step):
            box = (*(1,) * axis, min(step, shape[axis] - start), *shape[axis + 1 :])
            yield Block(box, (*leading, slice(start, start + step), *whole), workers, cancel)


def _run(work: Callable[[Block], int], block: Block) -> int:
    if block.cancel[0]:
        raise _Cancelled
    try:
        return work(block)
    except BadCase as bad:
        raise block.placed(bad) from None


def _drain(work: Callable[[Block], int], blocks: Iterator[Block]) -> int:
    flags = 0
    for block in blocks:
        flags |= _run(work, block)
    return flags


def _on_threads(
    work: Callable[[Block], int], blocks: Iterator[Block], count: int, cancel: Array
) -> int:
    import threading

    numbered = enumerate(blocks)
    lock = threading.Lock()
    flags = [0] * count
    failures: dict[int, Exception] = {}

    def serve(thread: int) -> None:
        while not failures:
            with lock:
                number, block = next(numbered, (0, None))
            if block is None:
                return
            try:
                flags[thread] |= _run(work, block)
            except Exception as failure:
                failures[number] = failure

    threads = [threading.Thread(target=serve, args=(i,), daemon=True) for i in range(count)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException:
        cancel[0] = 1
        raise
    if failures:
        raise failures[min(failures)]  # the one that a single thread would have met
    return int(np.bitwise_or.reduce(flags))
