import threading

import pytest
import torch

from safe_mujoco.utils.threads import CHUNK_SIZE, LearnerThreadPool, limit_torch_threads

TIMEOUT = 30  # s; only a deadlock reaches it


@pytest.fixture
def thread_pool():
    with limit_torch_threads(2):
        return LearnerThreadPool(torch.device("cpu"), minibatch_size=1)


def test_two_jobs_run_concurrently(thread_pool):
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    assert sorted(thread_pool.run_jobs(barrier.wait, barrier.wait)) == [0, 1]


def test_caller_runs_nested_jobs_while_worker_is_busy(thread_pool):
    started, done = threading.Event(), threading.Event()

    def block_worker():
        started.set()
        return done.wait(TIMEOUT)

    def run_nested_jobs():
        started.wait(TIMEOUT)
        results = thread_pool.map_items(lambda item: (item, threading.get_ident()), range(5))
        done.set()
        return results

    assert thread_pool.run_jobs(block_worker, run_nested_jobs) == [
        True,
        [(item, threading.get_ident()) for item in range(5)],
    ]


def test_error_propagates_after_worker_job_finishes(thread_pool):
    started, finished = threading.Event(), []

    def run_slow_job():
        started.set()
        threading.Event().wait(0.1)
        finished.append(True)

    with pytest.raises(ZeroDivisionError):
        thread_pool.run_jobs(run_slow_job, lambda: started.wait(TIMEOUT) / 0)
    assert finished


@pytest.mark.parametrize("sample_count", [1, CHUNK_SIZE, 3 * CHUNK_SIZE + 1])
def test_chunks_cover_each_sample_once_in_order(thread_pool, sample_count):
    rows = torch.arange(sample_count)
    assert torch.equal(torch.cat(thread_pool.map_chunks(rows.__getitem__, sample_count)), rows)
