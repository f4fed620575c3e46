"""An equipment shop, from training to live learning. Every player and event here is SIMULATED."""

import tempfile
import time
from pathlib import Path

import numpy as np

import fastlogit as fl

rng = np.random.default_rng(0)
ROLES = ["archer", "knight", "mage"]
FAVOURITE = {"archer": "bow", "knight": "sword", "mage": "staff"}


def simulated_items(count):
    return {
        "name": np.array([f"item-{number}" for number in range(count)]),
        "kind": rng.choice(["bow", "shield", "staff", "sword"], count),
        "price": rng.uniform(50, 900, count).round(),
    }


def simulated_offers(items, count, favourite):
    """Players like their role's favourite kind, and the rich mind prices less. Ping is noise."""
    shown = rng.integers(len(items["name"]), size=count)
    offers = {
        "role": rng.choice(ROLES, count),
        "gold": rng.uniform(0, 5000, count).round(),
        "ping": rng.gamma(4, 12, count).round(),
        "kind": items["kind"][shown],
        "price": items["price"][shown],
    }
    liked = offers["kind"] == np.array([favourite[role] for role in offers["role"]])
    logits = -1.5 + 2 * liked - offers["price"] / 300 * (1 - offers["gold"] / 6000)
    return offers, rng.random(count) < fl.sigmoid(logits)


def as_events(table):
    columns = (column.tolist() for column in table.values())
    return [dict(zip(table, values, strict=True)) for values in zip(*columns, strict=True)]


def recommend(scorer, items, player):
    kinds = dict(zip(items["name"], items["kind"], strict=True))
    shop = scorer.catalog(items, ids="name")
    for name, probability in shop.top(player, k=3, exclude=["item-0"]):
        print(f"  {name:10} {kinds[name]:7} {probability:.1%}")
    return shop


def print_latency(name, function, *columns):
    times = []
    for arguments in zip(*columns, strict=True):
        start = time.perf_counter_ns()
        function(*arguments)
        times.append(time.perf_counter_ns() - start)
    p50, p99, p999 = np.percentile(times, [50, 99, 99.9])
    print(f"  {name:22} p50 {p50:7,.0f} ns   p99 {p99:7,.0f} ns   p99.9 {p999:7,.0f} ns")


def main():
    items = simulated_items(2000)
    offers, bought = simulated_offers(items, 50_000, FAVOURITE)
    interactions = [("role", "kind"), ("gold", "price")]
    print(f"Simulated data: {len(bought):,} offers, {bought.mean():.1%} of them taken.")

    print("\nWhich attributes matter?")
    study = fl.Logit(interactions=interactions).fit(offers, bought)
    print(fl.drop1(study, offers, bought))

    del offers["ping"]  # the test finds no effect
    trained = fl.LogisticRegression(interactions=interactions).fit(offers, bought)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "shop.json"
        trained.save(path)
        model = fl.load(path)
        print(f"\nSaved and loaded a file of {path.stat().st_size:,} bytes.")

    player = {"role": "mage", "gold": 3200}
    print(f"\nThe best items for {player}:")
    recommend(model.scorer(), items, player)

    print("\nA simulated patch adds wands, which mages now prefer. After 50,000 live events:")
    items["kind"][::10] = "wand"
    offers, bought = simulated_offers(items, 50_000, FAVOURITE | {"mage": "wand"})
    events, labels = as_events(offers), bought.tolist()
    learner = fl.SGDLogisticRegression.from_model(model)
    for event, label in zip(events, labels, strict=True):
        learner.learn_one(event, label)
    scorer = learner.scorer()
    shop = recommend(scorer, items, player)

    print("\nLatency on this machine, with the clock's own time:")
    print_latency("scorer(event)", scorer, events)
    print_latency("top 5 of 2,000 items", shop.top, events[:10_000])
    offers, bought = simulated_offers(items, 10_000, FAVOURITE | {"mage": "wand"})
    print_latency("learn_one(event, y)", learner.learn_one, as_events(offers), bought.tolist())


if __name__ == "__main__":
    main()
