#!/usr/bin/env python3
"""Fits the model of the router's confidence, and writes its weights. It needs NumPy and SciPy."""

import argparse
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from calibration_policies import Policy, Sampler
from scipy.optimize import minimize
from scipy.special import expit

Array = Any

ROOT = Path(__file__).parent.parent
WEIGHTS_FILE = ROOT / "router-models/src/semantic/weights.rs"
DRAWS = 60
FITS = 8
HIDDEN_UNITS = 6
DECAY = 1e-4
# Each family's share of the loss. Then, beside a right case, the weight of a wrong one and of one
# that is out of scope. These stand for how common each is in real traffic, and what it costs.
FAMILIES: dict[str, tuple[float, float, float]] = {
    "clinc150": (4.5, 3.2, 6),
    "banking77": (2, 1.35, 1),
    "toole": (2, 0.98, 1),
    "lookalikes": (0.6, 1, 1.5),
    "everyday": (1, 1, 1),
    "mixed": (3, 1, 1),
    "neighbours 10x5": (2, 1, 1.5),
    "medium": (1, 1, 1),
    "merged": (0.7, 1, 1.5),
    "sgd": (0.3, 1, 1),
    "languages": (0.7, 1, 1),
    "translated": (0.4, 1, 1),
    "chinese": (0.3, 1, 1),
    "everyday, multilingual": (0.3, 1, 1),
    "clinc150 1x1": (0.8, 1, 4),
    "clinc150 3x1": (1, 1.5, 2),
    "clinc150 5x3": (1.3, 1, 0.8),
    "banking77 5x2": (1.5, 1, 1),
    "toole 5x0": (1, 7, 1),
    "languages, en": (0.5, 1, 1),
    "wrapped, bare": (0.7, 0.6, 1),
    "clinc150 1x3": (1, 1, 2),
    "padded": (1.5, 1, 1),
    "described": (1.5, 1, 1),
    "strangers": (2, 1, 2),
    "tiny": (1.5, 1, 5),
}
OTHER_FAMILIES = (0.7, 1, 1)


@dataclass
class Samples:
    """The best candidate of each case."""

    features: Array
    is_right: Array
    is_in_scope: Array
    families: Array


def collect(policies: list[Policy], program: list[str]) -> Samples:
    jobs = [
        {"skills": p.skills, "routing": {"model": p.model}, "cases": [[c["text"]] for c in p.cases]}
        for p in policies
    ]
    lines = "".join(json.dumps(job) + "\n" for job in jobs)
    output = subprocess.check_output(program, input=lines, text=True, cwd=ROOT)
    rows = []
    for policy, line in zip(policies, output.splitlines(), strict=True):
        for case, result in zip(policy.cases, json.loads(line), strict=True):
            best = result["decision"]["candidates"][0]
            if "barred" not in best:
                is_right = best["skill"] == case["skill"]
                rows.append((result["features"], is_right, bool(case["skill"]), policy.family))
    return Samples(*(np.array(column) for column in zip(*rows, strict=True)))


def case_weights(samples: Samples) -> Array:
    weights = np.zeros(len(samples.families))
    for family in set(samples.families):
        share, wrong, outside = FAMILIES.get(family, OTHER_FAMILIES)
        each = np.where(samples.is_right, 1, np.where(samples.is_in_scope, wrong, outside))
        own = samples.families == family
        weights[own] = share * each[own] / each[own].sum()
    return weights / weights.sum()


def fit(samples: Samples, seed: int) -> tuple[Array, Array, Array]:
    """The weights of the hidden layer, its output, and the inputs directly. A bias is last."""
    mean = samples.features.mean(0)
    spread = samples.features.std(0)
    inputs = np.column_stack([(samples.features - mean) / spread, np.ones(len(samples.features))])
    width = inputs.shape[1]
    weights = case_weights(samples)
    labels = samples.is_right.astype(float)
    decay = DECAY * np.concatenate([np.ones((width + 1) * HIDDEN_UNITS), np.full(width, 0.1)])

    def unpack(flat: Array) -> tuple[Array, Array, Array]:
        hidden, output, direct = np.split(flat, [width * HIDDEN_UNITS, (width + 1) * HIDDEN_UNITS])
        return hidden.reshape(HIDDEN_UNITS, width), output, direct

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        hidden, output, direct = unpack(flat)
        units = np.tanh(inputs @ hidden.T)
        odds = units @ output + inputs @ direct
        loss = weights @ (np.logaddexp(0, odds) - labels * odds) + decay @ flat**2
        errors = weights * (expit(odds) - labels)
        of_hidden = (errors[:, None] * output * (1 - units**2)).T @ inputs
        gradient = np.concatenate([of_hidden.ravel(), errors @ units, errors @ inputs])
        return loss, gradient + 2 * decay * flat

    def for_raw_features(scaled: Array) -> Array:
        slopes = scaled[:-1] / spread
        return np.append(slopes, scaled[-1] - slopes @ mean)

    start = np.random.default_rng(seed).normal(0, 0.2, len(decay))
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 400})
    hidden, output, direct = unpack(best.x)
    return np.array([for_raw_features(unit) for unit in hidden]), output, for_raw_features(direct)


def fit_several(samples: Samples) -> tuple[Array, Array, Array]:
    """The mean of several fits, which depends less on where each began."""
    hidden, output, direct = zip(*(fit(samples, seed) for seed in range(FITS)), strict=True)
    return np.vstack(hidden), np.concatenate(output) / FITS, np.mean(direct, 0)


def rust_source(samples: Samples, hidden: Array, output: Array, direct: Array) -> str:
    def literal(values: Array) -> str:
        items = (literal(value) if values.ndim > 1 else f"{value:.4f}" for value in values)
        return f"[{', '.join(items)}]"

    ranges = np.column_stack([samples.features.min(0), samples.features.max(0)])
    return f"""//! The weights of `confidence.rs`. `bench/calibrate.py` writes this file.

#![allow(clippy::approx_constant, reason = "fitted numbers may resemble any constant")]

use super::confidence::FEATURES;

/// The least and the most of each feature in the data.
pub(super) const RANGES: [[f32; 2]; FEATURES] = {literal(ranges)};
pub(super) const HIDDEN: [[f32; FEATURES + 1]; {len(output)}] = {literal(hidden)};
pub(super) const OUTPUT: [f32; {len(output)}] = {literal(output)};
pub(super) const DIRECT: [f32; FEATURES + 1] = {literal(direct)};
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the data sets that docs/reference/accuracy.md describes"
    )
    sampler = Sampler(parser.parse_args().data, seed=1)
    policies = [*sampler.english(DRAWS), *sampler.multilingual(DRAWS)]
    policies += [sampler.described() for _ in range(2 * DRAWS)]
    policies += [sampler.tiny_among_strangers() for _ in range(2 * DRAWS)]
    samples = collect(policies, ["cargo", "run", "-p", "usher-router", "--example", "evidence"])
    WEIGHTS_FILE.write_text(rust_source(samples, *fit_several(samples)))
    subprocess.run(["rustfmt", WEIGHTS_FILE], check=True, cwd=ROOT)


if __name__ == "__main__":
    main()
