"""Taking over Ctrl-C and SIGTERM for a while."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop(handle: Callable[[int], None], *, once: bool = False) -> Iterator[None]:
    """Within the block, SIGINT and SIGTERM call `handle` with their number; with `once`, only the first of them does.

    Python gives signals to the main thread alone, so in any other this does nothing.
    """
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def receive(number: int, _: object) -> None:
        if once:
            restore()
        handle(number)

    for number in numbers:
        signal.signal(number, receive)
    try:
        yield
    finally:
        restore()
