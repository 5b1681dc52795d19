"""Runs a command with USHER_TEST_POSTGRES naming a PostgreSQL server that lasts as long as it."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

from harness.stores import Postgres


def main(command):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        environment = os.environ | {"USHER_TEST_POSTGRES": Postgres(stack).url}
        process = stack.enter_context(subprocess.Popen(command, env=environment))
        stack.callback(process.terminate)
        return process.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
