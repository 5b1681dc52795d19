"""Measures Usher beside its peers, and prints each figure with its target."""

from pathlib import Path

import deciding
import forwarding
import serving
import table
from setting import arguments, prepared

CASES = [
    forwarding.overhead,
    forwarding.prose,
    forwarding.other_protocols,
    forwarding.threads,
    forwarding.gateways,
    forwarding.compiled_gateway,
    serving.latency,
    deciding.decisions,
    deciding.encoders,
    serving.saturation,
    serving.repeats,
    serving.memory,
    serving.multilingual_memory,
    serving.start,
    forwarding.growth,
]


def main() -> None:
    cases, parser = {case.__name__: case for case in CASES}, arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="tune on valid")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of load in a round")
    parser.add_argument(
        "--earlier", type=Path, help="a binary that does not batch, for `saturation`"
    )
    options = parser.parse_args()
    with prepared(options) as setting:
        setting.split, setting.rounds, setting.seconds = (
            options.split,
            options.rounds,
            options.seconds,
        )
        setting.earlier = options.earlier and options.earlier.resolve()
        table.head()
        for name in options.only:
            cases[name](setting)
    print("\nEvery timed reply was a 200, and Usher's ledger has a row for each of its own.")


if __name__ == "__main__":
    main()
