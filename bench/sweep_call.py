"""What the sweep times: a public call, its peers, and the check of its answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from problems import Problem

# For a fit by statsmodels. Its default adds a small ridge to the Hessian, which on raw columns can
# stop it short of the optimum.
PLAIN = {"disp": False, "ridge_factor": 0}


@dataclass
class Call:
    """`ours` and each peer's `prepare` take the problem, and return the function to time.

    A fit has a `judge`, which gives its gap to what `optimum` finds. Any other answer must match
    the first peer's to `agreement`, as a share of its largest value. An answer may be a function,
    which is called outside the timing. The job's cost grows as the columns to `column_power`.
    An epoch of SGD does not `converge`, so its gap is only set beside the peer's.
    """

    name: str
    ours: Callable
    peers: list
    judge: Callable | None = None
    optimum: Callable | None = None
    agreement: float | None = None
    column_power: int = 1
    peers_read_polars: bool = True
    converges: bool = True

    def __post_init__(self):
        self.peers = [entry for entry in self.peers if entry]

    def for_polars(self):
        peers = self.peers
        if self.peers_read_polars:
            peers = [replace(entry, prepare=for_polars(entry.prepare)) for entry in peers]
        return replace(self, ours=for_polars(self.ours), peers=peers)


class PolarsProblem(Problem):
    """`levels` holds what a peer's fitted encoder would know: an Enum for each categorical."""

    def split(self):
        numeric = self.X.drop(list(self.levels)) if self.levels else self.X
        return numeric.to_numpy(), [
            (self.X[name].cast(levels).to_physical().to_numpy(), len(levels.categories))
            for name, levels in self.levels.items()
        ]


def on_polars(problem, prepare):
    import polars

    moved = PolarsProblem(**vars(problem) | {"X": polars.from_pandas(problem.X)})
    moved.levels = {
        name: polars.Enum(column.cat.categories.tolist())
        for name, column in problem.X.select_dtypes("category").items()
    }
    return prepare(moved)


@cache  # the sweep knows a peer that it has timed by this function
def for_polars(prepare):
    return partial(on_polars, prepare=prepare)


def changed(problem, **fields):
    """As `dataclasses.replace`, but a polars problem keeps its levels."""
    found = replace(problem, **fields)
    vars(found).update(vars(problem) | fields)
    return found


def n_numeric(problem):
    """The number of numeric columns, which come first."""
    return problem.split()[0].shape[1] if problem.is_frame else problem.X.shape[1]


def column_names(problem):
    if problem.is_frame:
        return list(problem.X.columns)
    return [f"x{at}" for at in range(problem.X.shape[1])]


def with_columns(frame, **columns):
    if hasattr(frame, "assign"):
        return frame.assign(**columns)
    import polars

    return frame.with_columns(polars.Series(name, values) for name, values in columns.items())
