"""Times scikit-learn, LightGBM and XGBoost models on the CPU beside onnxruntime, and checks their outputs.

The models are trained on made-up data and converted with their defaults, so classifiers end in a ZipMap. A ratio is
onnxruntime's time over Braze's, both through Python's `run`. Exits with 0 if all outputs agree, nothing is slower, each
ensemble of 500 trees is 3 times as fast on the large batch, and the other pipelines average 2 times there.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import runner
from operators import least_time

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

import braze

FEATURES, TRAINING_ROWS, TREES = 30, 2000, 500
ENSEMBLES = ("lightgbm", "xgboost", "random-forest")
ENSEMBLE_TARGET, PIPELINE_TARGET = 3, 2
TOLERANCE = 1e-3


def rows(count: int, seed: int) -> Any:
    return np.random.default_rng(seed).standard_normal((count, FEATURES), np.float32)


def training_set(classes: int) -> tuple[Any, Any]:
    """With no classes, the targets of a regression."""
    x, random = rows(TRAINING_ROWS, 0), np.random.default_rng(1)
    y = x @ random.standard_normal(FEATURES) + 3 * x[:, 0] * x[:, 1] + random.standard_normal(len(x))
    return x, np.argsort(np.argsort(y)) * classes // len(y) if classes else y


def boosted(library: str) -> Any:
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    x, y = training_set(2)
    types = [("X", FloatTensorType([None, FEATURES]))]
    if library == "xgboost":
        return onnxmltools.convert_xgboost(xgboost.XGBClassifier(n_estimators=TREES, n_jobs=1).fit(x, y), "m", types)
    model = lightgbm.LGBMClassifier(n_estimators=TREES, n_jobs=1, verbose=-1)
    return onnxmltools.convert_lightgbm(model.fit(x, y), "m", types)


def pipeline(classes: int, *steps: Any) -> Any:
    import skl2onnx
    from sklearn.pipeline import make_pipeline

    x, y = training_set(classes)
    return skl2onnx.to_onnx((make_pipeline(*steps) if len(steps) > 1 else steps[0]).fit(x, y), x[:1])


def makers() -> dict[str, Callable[[], Any]]:
    from sklearn import decomposition, ensemble, linear_model, naive_bayes, neural_network, preprocessing, svm, tree

    scaler = preprocessing.StandardScaler()
    return {
        "lightgbm": partial(boosted, "lightgbm"),
        "xgboost": partial(boosted, "xgboost"),
        "random-forest": partial(pipeline, 3, ensemble.RandomForestClassifier(TREES, random_state=0)),
        "logistic": partial(pipeline, 10, scaler, linear_model.LogisticRegression()),
        "pca-logistic": partial(pipeline, 2, decomposition.PCA(10), linear_model.LogisticRegression()),
        "ridge": partial(pipeline, 0, scaler, linear_model.Ridge()),
        "linear-svc": partial(pipeline, 3, svm.LinearSVC()),
        "svc": partial(pipeline, 3, scaler, svm.SVC()),
        "svr": partial(pipeline, 0, svm.SVR()),
        "decision-tree": partial(pipeline, 3, tree.DecisionTreeClassifier(random_state=0)),
        "gradient-boosting": partial(pipeline, 0, ensemble.GradientBoostingRegressor(random_state=0)),
        "naive-bayes": partial(pipeline, 3, naive_bayes.GaussianNB()),
        "mlp": partial(pipeline, 3, scaler, neural_network.MLPClassifier(max_iter=20, random_state=0)),
    }


def agrees(found: Any, wanted: Any) -> bool:
    """Where two scores all but tie, a label may differ."""
    if isinstance(wanted, list):
        found, wanted = (np.array([[*row.values()] for row in maps]) for maps in (found, wanted))
    if wanted.dtype.kind != "f":
        return bool(np.mean(found != wanted) <= TOLERANCE)
    return bool(np.allclose(found, wanted, TOLERANCE, TOLERANCE))


def compare(path: Path, arguments: argparse.Namespace) -> tuple[list[float], bool]:
    """The ratios at one row and at many, and whether the outputs agree."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = arguments.threads, 3
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    first = {"X": rows(1, 2)}
    started = clock()
    model = braze.load(path, device="cpu", threads=arguments.threads)
    model.run(first)
    between = clock()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, first)
    line = f"{path.stem:18} first {(between - started) * 1e3:6.1f} ms {(clock() - between) / (between - started):5.2f}x"
    ratios, right = [], True
    for count in 1, arguments.rows:
        inputs = {"X": rows(count, 2)}
        right &= all(map(agrees, model.run(inputs).values(), session.run(None, inputs)))
        ours = least_time(partial(model.run, inputs), arguments)
        ratios.append(least_time(partial(session.run, None, inputs), arguments) / ours)
        line += f" | {count} rows {ours * 1e3:8.3f} ms {ratios[-1]:5.2f}x"
    print(line if right else f"{line} WRONG", flush=True)
    return ratios, right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the models to time; all by default")
    parser.add_argument("--folder", type=Path, default=runner.COMMAND.parent / "classical", help="keeps the models")
    parser.add_argument("--rows", type=int, default=10_000, help="in the large batch")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="for each timing")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count processor time, for one thread on a busy machine"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    passed, pipelines = True, []
    for name in arguments.names or makers():
        path = arguments.folder / f"{name}.onnx"
        if not path.exists():
            path.write_bytes(makers()[name]().SerializeToString())
        ratios, right = compare(path, arguments)
        passed &= right and min(ratios) >= 1 and (name not in ENSEMBLES or ratios[1] >= ENSEMBLE_TARGET)
        if name not in ENSEMBLES:
            pipelines.append(ratios[1])
    if pipelines:
        print(f"geometric mean of the other pipelines: {statistics.geometric_mean(pipelines):.2f}x")
        passed &= statistics.geometric_mean(pipelines) >= PIPELINE_TARGET
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
