"""Will a flight be late? A fit on raw columns, Unix timestamp included. The data: flights.txt."""

import csv
from pathlib import Path

import numpy as np

import fastlogit as fl

with open(Path(__file__).with_name("flights.csv"), newline="") as file:
    rows = list(csv.DictReader(file))

# A dict of columns is a table, as a pandas or polars frame is. Text becomes a categorical.
types = {"unix_time": float, "distance": float, "hour": float, "origin": str}
flights = {name: np.array([kind(row[name]) for row in rows]) for name, kind in types.items()}
late = np.array([int(row["late"]) for row in rows])

held_out = np.arange(len(late)) % 5 == 0
train = {name: column[~held_out] for name, column in flights.items()}
test = {name: column[held_out] for name, column in flights.items()}

model = fl.Logit().fit(train, late[~held_out])
print(model.summary())

log_proba = model.predict_log_proba(test)
log_loss = -np.where(late[held_out], log_proba[:, 1], log_proba[:, 0]).mean()
print(f"\nheld-out log loss: {log_loss:.4f}")

flight = {"unix_time": 1_372_700_000, "distance": 1400, "hour": 19, "origin": "EWR"}
print(f"P(late) for {flight}: {model.scorer()(flight):.3f}\n")
fl.show_config()
