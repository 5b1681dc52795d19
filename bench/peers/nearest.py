"""Reads vectors, and writes for each after the first COUNT which of those is nearest to it."""

import sys

import numpy

count, vectors = int(sys.argv[1]), numpy.frombuffer(sys.stdin.buffer.read(), "<f4").reshape(-1, 384)
sys.stdout.buffer.write((vectors[count:] @ vectors[:count].T).argmax(1).astype("q").tobytes())
