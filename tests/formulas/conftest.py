"""A shop's offers, with every kind of column that a formula can use."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("formulaic")

GEAR = ["axe", "bow", "cap", "drum"]


def make_offers(n_rows, seed=0, gaps=False, n_classes=2):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(18, 70, n_rows).round(1),
            "gold": rng.lognormal(3, 1, n_rows),
            "role": rng.choice(["knight", "mage", "rogue"], n_rows),
            "land": rng.choice(["east", "north", "west", "zed"], n_rows, p=[0.4, 0.3, 0.29, 0.01]),
            "owned": [rng.choice(GEAR, rng.integers(4)).tolist() for _ in range(n_rows)],
            "item": rng.choice([7, 11, 12], n_rows),
            "price": rng.uniform(1, 9, n_rows),
            "tags": [
                {
                    tag: rng.random()
                    for tag in rng.choice(["new", "old", "sale"], rng.integers(3)).tolist()
                }
                for _ in range(n_rows)
            ],
        }
    )
    logit = np.sin(frame["age"] / 9) + np.log(frame["gold"]) - 3 + frame["owned"].map(len) / 3
    cuts = [0] if n_classes == 2 else [-1, 1]
    frame["bought"] = np.digitize(logit + rng.logistic(size=n_rows), cuts)
    for name in ("age", "gold", "role", "owned", "price") * gaps:
        frame[name] = frame[name].mask(rng.random(n_rows) < 0.15)
    return frame


@pytest.fixture(scope="session")
def offers():
    return make_offers
