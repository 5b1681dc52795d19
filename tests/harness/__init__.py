"""What the Python suites share. Each suite's `run` puts `tests` on PYTHONPATH.

The suites of replicas and of monitoring run with no third-party package, so nothing that they
import may need one.
"""
