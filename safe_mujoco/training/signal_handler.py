"""Deferring SIGINT and SIGTERM until training can save a checkpoint."""

import signal
import threading
from typing import Any, Self

import torch

from safe_mujoco.utils import distributed


class SignalHandler:
    """Inside a `with` block, records the first signal. A second one has its usual effect."""

    def __enter__(self) -> Self:
        self._signal_number = 0
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        self._previous_handlers = {
            each: signal.signal(each, self._record_signal) for each in numbers
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def get_interrupt(self) -> BaseException | None:
        """Return the exception to raise, if any rank has received a signal."""
        number = int(distributed.all_gather(torch.tensor([self._signal_number])).max())
        if number == signal.SIGINT:
            return KeyboardInterrupt()
        return SystemExit(128 + number) if number else None

    def _record_signal(self, number: int, _: Any) -> None:
        self._signal_number = number
        # torchrun forwards a signal that its ranks have already received.
        if distributed.get_world_size() == 1:
            self.__exit__()
