"""What the pickles of release 0.1.0 hold, and what each of them must answer.

Run under that release, this script wrote version_1/pickles/. Do not run it under a later one.
"""

import json
import pickle
import warnings
from pathlib import Path

import joblib
import numpy as np

import fastlogit as fl

FOLDER = Path(__file__).with_name("version_1") / "pickles"
AT = np.arange(240)
TABLE = {
    "gold": np.where(AT % 17 == 3, np.nan, 5 + 3 * np.sin(AT)),
    "role": np.array(["knight", "mage", "rogue"])[AT * AT % 7 % 3],
    "item": np.array([7, 11])[AT // 3 % 2],
    "noise": np.cos(1.7 * AT),
}
SCORE = np.sin(AT) + (TABLE["role"] == "mage") + 2 * np.sin(AT**2.0)
Y = np.where(SCORE > 0.3, "yes", "no")
THREE = np.digitize(SCORE, [-0.6, 1.1])
ARRAY = np.column_stack([np.sin(AT), TABLE["noise"], 2 * np.sin(AT)])  # the last is aliased
FIGURES = """classes_ terms_ coef_ intercept_ n_features_in_ feature_names_in_ n_iter_ converged_
    history_ alpha_ l1_ratio_ l1_ratios_ alphas_ scores_ coefs_path_ intercepts_path_ params_
    std_err_ cov_ log_likelihood_ null_log_likelihood_ penalized_log_likelihood_ deviance_ aic_
    n_obs_ aliased_ diverging_ separation_ owner""".split()  # noqa: SIM905


def row(at):
    return {name: values[at].item() for name, values in TABLE.items()}


def objects():
    terms = {"categorical": ["item"], "interactions": [("role", "item")], "missing": "indicator"}
    names = "LogisticRegression", "LogisticRegressionCV", "SGDLogisticRegression", "Logit"
    made = {name: getattr(fl, name)(**terms) for name in names}
    made["LogisticRegressionCV"].set_params(alphas=[10.0, 1.0, 0.1], cv=3)
    for model in made.values():
        model.fit(TABLE, Y)
    made["LogisticRegression"].owner = "a user's own attribute"
    made["unfitted"] = fl.LogisticRegression(alpha=3.0, class_weight={"yes": 2.0}, **terms)
    made["unfitted_stream"] = fl.SGDLogisticRegression(alpha=3.0, **terms)
    made["multinomial"] = fl.Logit(missing="indicator", cov_type="hc1").fit(TABLE, THREE)
    made["firth"] = fl.Logit(missing="indicator", firth=True).fit(TABLE, Y)
    made["selected"] = fl.select_features(fl.Logit(missing="indicator"), TABLE, Y)
    made["array_aliased"] = fl.Logit().fit(ARRAY, Y)
    made["array_separated"] = fl.Logit().fit(ARRAY[:, :2], ARRAY[:, 0] > 0)
    made["array_lasso"] = fl.LogisticRegression(l1_ratio=0.5).fit(ARRAY, THREE)
    made["array_plain"] = fl.SGDLogisticRegression(update="plain", learning_rate=0.05)
    made["array_plain"].partial_fit(ARRAY, Y)
    made["stream"] = fl.SGDLogisticRegression(**terms)
    made["stream"].partial_fit({name: values[4:20] for name, values in TABLE.items()}, Y[4:20])
    made["stream"].learn_one(row(21) | {"role": "bard"}, "yes")
    made["scorer"] = made["LogisticRegression"].scorer()
    made["catalog"] = made["scorer"].catalog({"item": [7, 11], "id": ["a", "b"]}, ids="id")
    made["summary"] = made["Logit"].summary()
    made["drop1"] = fl.drop1(made["Logit"], TABLE, Y)
    made["wald_test"] = made["Logit"].wald_test("gold")
    try:
        fl.Logit().predict(TABLE)
    except fl.NotFittedError as error:
        made["error"] = error
    return made


def answers(name, found):
    """What a user can see of an object, as JSON's values. A stream learns on the way."""
    if name == "error":
        return {"text": str(found), "is_ours": isinstance(found, fl.NotFittedError)}
    if name == "scorer":
        return {"scores": [found(row(at)) for at in range(5)], "classes": list(found.classes)}
    if name == "catalog":
        ids, scores = zip(*found.top({"gold": 4.5, "role": "mage", "noise": 0}), strict=True)
        return {"ids": list(ids), "scores": list(scores)}
    if name == "wald_test":
        return {"figures": [found.statistic, found.df, found.p_value], "text": str(found)}
    if name in ("summary", "drop1"):
        return {"title": found.title, "facts": found.facts, "notes": found.notes} | found.to_dict()
    seen = {"type": type(found).__name__, "repr": repr(found)}
    if name.startswith("unfitted"):
        return seen | {"is_fitted": hasattr(found, "coef_")}
    X = TABLE
    if name.startswith("array"):
        X = ARRAY[:, : found.n_features_in_]
    seen |= {
        key: np.asarray(getattr(found, key)).tolist() for key in FIGURES if hasattr(found, key)
    }
    seen["probabilities"] = found.predict_proba(X)[:5].tolist()
    if hasattr(found, "std_err_"):
        seen["p_values"] = found.summary()["p_value"].tolist()
    if hasattr(found, "steps_"):
        seen |= {f"steps_{key}": values for key, values in found.steps_.to_dict().items()}
    if name == "Logit":
        seen["intervals"] = found.predict_interval(X)[:5].tolist()
        seen["refits"] = np.round(fl.drop1(found, X, Y)["lr_chi2"], 3).tolist()
    if hasattr(found, "learn_one"):
        for at in range(30, 36):
            found.learn_one(row(at) if X is TABLE else X[at], Y[at])
        seen["after_learning"] = found.predict_proba(X)[:5].tolist()
    return seen


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    expected = {}
    made = objects()
    joblib.dump(made["Logit"], FOLDER / "Logit.joblib")
    for name, each in made.items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(each))
        expected[name] = answers(name, each)
    lines = (f"{json.dumps(name)}: {json.dumps(seen)}" for name, seen in expected.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
