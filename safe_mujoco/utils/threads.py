"""Sharing a CPU's cores between torch and the simulator."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

import torch

from safe_mujoco.utils import distributed

SAMPLES_PER_THREAD = 4096  # with fewer in a minibatch, waking a thread takes longer than its work
CHUNK_SIZE = 2048  # samples; a layer of width 64 then takes 512 KB, which fits in the cache


@contextlib.contextmanager
def limit_torch_threads(thread_count: int) -> Generator[None]:
    """Set torch's thread count. Around a simulator use 1: idle threads spin on its cores."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


class LearnerThreadPool:
    """Runs independent learning jobs two at a time on a CPU, and sequentially otherwise.

    Minibatches are too small to split between threads. Graph capture on a GPU, and collective
    operations between ranks, need a fixed order.
    """

    def __init__(self, device: torch.device, minibatch_size: int) -> None:
        thread_count, self._is_cpu = torch.get_num_threads(), device.type == "cpu"
        is_parallel = thread_count > 1 and self._is_cpu and distributed.get_world_size() == 1
        # A new thread adopts torch's thread count only when it first reads it.
        self._executor = (
            ThreadPoolExecutor(1, initializer=torch.get_num_threads) if is_parallel else None
        )
        max_threads = thread_count // 2 if is_parallel else thread_count
        self.threads_per_job = min(max(minibatch_size // SAMPLES_PER_THREAD, 1), max_threads)
        """The threads that torch may use in each job."""

    def run_jobs[Result](self, *jobs: Callable[[], Result]) -> list[Result]:
        """Return the result of each job.

        The worker thread takes jobs from the front when it is idle, and the caller from the back.
        A job may therefore run jobs of its own, and no third thread waits for a core.
        """
        if self._executor is None:
            return [job() for job in jobs]
        with_caller_mode = torch.inference_mode(torch.is_inference_mode_enabled())
        futures = [self._executor.submit(with_caller_mode(job)) for job in jobs[:-1]]
        try:
            results = [jobs[-1]()]
            for job, future in reversed([*zip(jobs, futures, strict=False)]):
                results.append(job() if future.cancel() else future.result())
        finally:  # after an error, no job may continue in the background
            wait([future for future in futures if not future.cancel()])
        return results[::-1]

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Return `function(item)` for each of `items`."""
        return self.run_jobs(*(functools.partial(function, item) for item in items))

    def map_chunks[Result](
        self, function: Callable[[slice], Result], sample_count: int
    ) -> list[Result]:
        """Return `function(chunk)` for consecutive slices of a batch that fit in a CPU's cache."""
        size = CHUNK_SIZE * self.threads_per_job if self._is_cpu else sample_count
        chunks = (slice(start, start + size) for start in range(0, sample_count, size))
        return self.map_items(function, chunks)
