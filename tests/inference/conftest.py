import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def two_groups():
    """10 of 40 against 30 of 40."""
    X = np.repeat([0.0, 1.0], 40)[:, None]
    return X, np.r_[np.arange(40) < 10, np.arange(40) < 30].astype(int)


@pytest.fixture
def players():
    """Simulated: level, gold, region and level × region matter, while noise and device do not."""
    rng = np.random.default_rng(3)
    n = 1500
    X = pd.DataFrame(
        {
            "level": rng.normal(20, 5, n),
            "noise": rng.normal(size=n),
            "region": rng.choice(["asia", "eu", "us"], n),
            "gold": rng.exponential(1e6, n),
            "device": rng.choice(["pad", "pc"], n),
        }
    )
    eu = X.region == "eu"
    logits = (0.1 + 0.15 * eu) * (X.level - 20) + 5e-7 * X.gold - eu
    y = np.where(rng.logistic(size=n) < logits, "buys", "browses")
    return X, y


@pytest.fixture
def tiers(players):
    X, y = players
    rng = np.random.default_rng(4)
    return X, np.where(rng.logistic(size=len(y)) < X.gold / 2e6 - 1.5, "whale", y)
