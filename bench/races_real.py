"""Fits on public data sets."""

from functools import partial

import problems
import real_problems as real
from peers import ADELIE, CYANURE, INTELEX, LBFGS, LIBLINEAR, NEWTON_CG, NEWTON_CHOLESKY, NUMPY
from races_fit import CLASSES, REAL, TABLE, fit_race

NEEDS = (*REAL, "scikit-learn")
# Likely winners come first: they set the time limit of the rest.
NARROW = [NEWTON_CHOLESKY, NEWTON_CG, INTELEX, LIBLINEAR, CYANURE]
WIDE = [CYANURE, INTELEX, NEWTON_CG, LBFGS, LIBLINEAR]
SPARSE = [NEWTON_CG, LIBLINEAR, LBFGS, CYANURE]
LASSO = [CYANURE, ADELIE, LIBLINEAR]


def with_lasso(*steps):
    problem = steps[0]()
    for step in (*steps[1:], real.lasso):
        problem = step(problem)
    return problem


WORKLOADS = [
    ("speech", "voice measures, 252 × 751", real.speech, WIDE),
    ("cancer-squares", "tumours with all products, 569 × 495", real.cancer_squares, WIDE),
    ("titles", "letter n-grams of film titles, 58,788 × 71,053", real.titles, SPARSE),
    ("remarks", "words of bird strike reports, 14,903 × 10,588, 8 classes", real.remarks, CLASSES),
    ("lectures", "lecture ratings one-hot, 73,421 × 4,124", real.lectures, SPARSE),
    ("caravan", "insurance customers, 5,822 × 85", real.caravan, NARROW),
    ("tissue", "gene expression, 189 × 500, 7 classes", real.tissue, [*CLASSES, INTELEX]),
    ("lending", "loans one-hot, 9,857 × 119", real.lending, NARROW),
    ("digits", "digit images, 1,797 × 64, 10 classes", real.digits, [*CLASSES, NEWTON_CHOLESKY]),
    ("ames", "house sales one-hot, 2,930 × 312", real.ames, NARROW),
    ("titles-l1", "film titles, lasso", partial(with_lasso, real.titles), [CYANURE, LIBLINEAR]),
    ("speech-l1", "voice measures, lasso", partial(with_lasso, real.speech), LASSO),
    ("caravan-l1", "insurance, lasso", partial(with_lasso, real.caravan, real.scaled), LASSO),
    ("hashed", "hashed words of film titles, 58,788 × 2²⁰", real.hashed_titles, SPARSE),
    ("flights", "late flights, a table, 327,346 × 9", problems.flights, TABLE),
    (
        "fertility",
        "census families, a table, 254,654 × 7",
        problems.fertility,
        [*TABLE, INTELEX, NUMPY],
    ),
    (
        "diamonds",
        "diamonds, a table, 53,940 × 9, 5 classes",
        problems.diamonds,
        [*NARROW[:3], NUMPY],
    ),
]
if real.FASHION.exists():
    WORKLOADS.append(("fashion", "clothes images, 10,000 × 784, 10 classes", real.fashion, CLASSES))

RACES = [fit_race(*workload, 4, NEEDS) for workload in WORKLOADS]
