import time

PATIENCE = 15


def eventually(read, what, seconds=PATIENCE):
    """Returns the first true value of `read()`."""
    deadline = time.monotonic() + seconds
    while not (value := read()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return value
