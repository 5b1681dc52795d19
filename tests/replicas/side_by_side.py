"""Runs each file of tests in a process of its own, several at once, since they mostly wait."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

HERE = Path(__file__).parent
AT_ONCE = 3
# These start first, and the others fill their waits.
SLOW = ["test_chaos", "test_postgres_outage", "test_takeover", "test_leases"]

processes = []


def run(module):
    command = [sys.executable, "-m", "unittest", module]
    process = subprocess.Popen(
        command, cwd=HERE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    processes.append(process)
    return module, process.communicate()[0], process.returncode


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started, failed = time.monotonic(), []
    modules = SLOW + sorted({path.stem for path in HERE.glob("test_*.py")} - set(SLOW))
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        for finished in as_completed([pool.submit(run, module) for module in modules]):
            module, output, status = finished.result()
            print(f"== {module}\n{output}", flush=True)
            if status != 0:
                failed.append(module)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.terminate()
    verdict = f"FAILED: {', '.join(failed)}" if failed else "OK"
    print(f"Ran {len(modules)} files in {time.monotonic() - started:.0f}s. {verdict}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
