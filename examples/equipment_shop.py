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


def appeal_of(offers, favourite):
    """Players like their role's favourite kind, and the rich mind prices less."""
    liked = offers["kind"] == np.array([favourite[role] for role in offers["role"]])
    return 2 * liked - offers["price"] / 300 * (1 - offers["gold"] / 6000)


def simulated_offers(items, count, favourite):
    """Each offer is one item, which the player takes or leaves. Ping is noise."""
    shown = rng.integers(len(items["name"]), size=count)
    offers = {
        "role": rng.choice(ROLES, count),
        "gold": rng.uniform(0, 5000, count).round(),
        "ping": rng.gamma(4, 12, count).round(),
        "kind": items["kind"][shown],
        "price": items["price"][shown],
    }
    return offers, rng.random(count) < fl.sigmoid(appeal_of(offers, favourite) - 1.5)


def simulated_visits(items, count, size=6):
    """Each visit shows one player some items, and the player picks the most appealing."""
    shown, visit = (
        rng.integers(len(items["name"]), size=count * size),
        np.arange(count).repeat(size),
    )
    offers = {
        "role": rng.choice(ROLES, count)[visit],
        "gold": rng.uniform(0, 5000, count).round()[visit],
        "kind": items["kind"][shown],
        "price": items["price"][shown],
    }
    appeal = (appeal_of(offers, FAVOURITE) + rng.gumbel(size=len(visit))).reshape(count, size)
    return offers, (appeal == appeal.max(axis=1, keepdims=True)).ravel(), visit


def show_choices(items, player):
    """What a player has is the same for all the items in a visit, so it enters only in crosses."""
    offers, picked, visit = simulated_visits(items, 10_000)
    model = fl.ConditionalLogit(formula="~ price + price:gold + role:kind", alpha=1.0)
    model.fit(offers, picked, strata=visit)
    shelf = {"kind": ["bow", "shield", "staff", "sword"], "price": [300, 100, 500, 300]}
    for kind, chance in model.scorer().catalog(shelf, ids="kind").top(player, k=4):
        print(f"  {kind:7} {chance:.1%}")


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

    print("\nWhich would that player pick from a shelf of four? From 10,000 simulated visits:")
    show_choices(items, player)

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
