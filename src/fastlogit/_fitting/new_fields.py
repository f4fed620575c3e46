"""The fields that a stream meets after its first event, and those that an event lacks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit._data.columns import is_missing
from fastlogit._data.fit_inputs import learn_design
from fastlogit._data.growth import Growth
from fastlogit._data.inputs import TableOptions
from fastlogit._fitting.learning import Learning


def with_fields_of(learning: Learning, x: Mapping[Any, Any], max_new_levels: int) -> Learning:
    """With a column for each new field of an event, as far as `max_new_levels` allows.

    A field that comes late was absent before, so from then on the stream takes missing values.
    """
    schema, given = learning.schema, {str(key): key for key in x}
    assert schema.feature_names is not None
    known = set(schema.feature_names)
    new = [key for name, key in given.items() if name not in known and not is_missing(x[key])]
    room, features = learning.room(max_new_levels), []
    for key in new[:room]:
        (feature,) = learn_design({key: [x[key]]}, TableOptions())[0].all_features()
        if (room := room - feature.width) >= 0:
            features.append(feature)
    if not features and (schema.missing != "error" or known <= given.keys()):
        return learning

    learning = learning.settled()
    schema = learning.schema
    larger = schema._replace(
        n_features=schema.n_features + len(features),
        feature_names=(*(schema.feature_names or ()), *(each.name for each in features)),
        features=(*schema.all_features(), *features),
        text_labels=schema.text_labels and all(isinstance(key, str) for key in new),
        missing="indicator",
    ).laid_out()
    moved = np.arange(schema.n_terms)  # The new columns go between the old ones and the crosses.
    moved[larger.features[schema.n_features - 1].stop :] += larger.n_terms - schema.n_terms
    numbers = {
        each.start: float(x[given[each.name]])
        for each in larger.features[schema.n_features :]
        if each.levels is None
    }
    return learning.widened(Growth(larger, moved), sum(each.width for each in features), numbers)
