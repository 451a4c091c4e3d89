"""Put PCA in front of a classifier in river, and compare it with river's own SVD.

Each row is predicted before it is learned. Both reduce the features to half their number.
"""

from river import datasets, evaluate, linear_model, metrics, preprocessing

from stream_pca.river import PCA

TASKS = [
    (datasets.Phishing(), linear_model.LogisticRegression),
    (datasets.ImageSegments(), linear_model.SoftmaxRegression),
]


def accuracy(dataset, reducer, classifier):
    score = evaluate.progressive_val_score(dataset, reducer | classifier(), metrics.Accuracy())
    return 100 * score.get()


def main():
    for dataset, classifier in TASKS:
        k = (dataset.n_features + 1) // 2
        print(f"{type(dataset).__name__}: {dataset.n_features} features to {k}")
        scaler = preprocessing.StandardScaler
        reducers = {
            "StandardScaler | SVD": scaler() | preprocessing.SVD(k, seed=0),
            "StandardScaler | PCA": scaler() | PCA(k),
            "PCA(standardize=True)": PCA(k, standardize=True),
            '  with align="sign"': PCA(k, standardize=True, align="sign"),
            "  with align=None": PCA(k, standardize=True, align=None),
        }
        scores = [accuracy(dataset, reducer, classifier) for reducer in reducers.values()]
        for name, score in zip(reducers, scores, strict=True):
            print(f"  {name:24}{score:5.1f}%")
        svd, behind_scaler, default, *other_alignments = scores
        assert min(behind_scaler, default) >= svd - 1
        assert default >= max(other_alignments)
    print(
        "A classifier does as well behind PCA as behind SVD, and best with the default alignment."
    )


if __name__ == "__main__":
    main()
