"""Train a small classifier, and write it to made/ with labelled samples that it has not seen. Needs scikit-learn.

The data is Breast Cancer Wisconsin (Diagnostic), by W. Wolberg, O. Mangasarian, N. Street and W. Street (1993), from
the UCI Machine Learning Repository, https://doi.org/10.24432/C5DW2B, under CC BY 4.0. scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
import onnx
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

GRAPH = """<ir_version: 9, opset_import: ["": 19]>
biopsy (float[batch, 30] measurements) => (float[batch, 1] malignant) {
    [first] a = Gemm(measurements, w0, b0)   [first_relu] b = Relu(a)
    [second] c = Gemm(b, w1, b1)             [second_relu] d = Relu(c)
    [third] e = Gemm(d, w2, b2)              [third_relu] f = Relu(e)
    [last] malignant = Gemm(f, w3, b3)
}"""


def trained(rows: np.ndarray, labels: np.ndarray) -> onnx.ModelProto:
    """The standardisation is folded into the first layer, so the model takes raw measurements from 0.001 to 4,000."""
    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    network = MLPClassifier((64, 64, 64), max_iter=500, random_state=0).fit((rows - mean) / spread, labels)
    weights, biases = network.coefs_, network.intercepts_
    weights[0], biases[0] = weights[0] / spread[:, None], biases[0] - mean / spread @ weights[0]
    model = onnx.parser.parse_model(GRAPH)
    for letter, arrays in (("w", weights), ("b", biases)):
        for layer, array in enumerate(arrays):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), f"{letter}{layer}"))
    return model


def main() -> None:
    rows, benign = load_breast_cancer(return_X_y=True)
    seen, unseen = train_test_split(np.arange(len(rows)), train_size=169, random_state=0, stratify=benign)
    made = Path(__file__).parent / "made"
    (made / "samples").mkdir(parents=True, exist_ok=True)
    onnx.save(trained(rows[seen], 1 - benign[seen]), made / "model.onnx")
    for number in unseen:
        np.save(made / "samples" / f"{number}.npy", rows[[number]].astype(np.float32))
    lines = [f"{number}.npy,{'benign' if benign[number] else 'malignant'}\n" for number in sorted(unseen)]
    (made / "labels.csv").write_text("".join(["sample,label\n", *lines]), encoding="utf-8")


if __name__ == "__main__":
    main()
