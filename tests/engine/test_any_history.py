"""Any mix of learning, reading, merging, saving and refused batches equals a batch reference."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from scipy import sparse

from stream_pca import NotFittedError, OptionError, StreamingPCA, StreamPCAError, load
from stream_pca.methods import METHODS
from tests.reference import assert_decomposes, batch_covariance, make_rows, seeds

NAMES = ["a", "b", "c", "d"]
SPAN = 40
KINDS = {
    "array": lambda rows: rows,
    "fortran": np.asfortranarray,
    "sparse": sparse.csr_array,
    "frame": lambda rows: pd.DataFrame(rows, columns=NAMES)[NAMES[::-1]],
}
batches = st.fixed_dictionaries(
    {
        "seed": seeds,
        "n_rows": st.sampled_from([0, 1, 2, 9, 150, 700]),
        "kind": st.sampled_from(list(KINDS)),
        "weighted": st.booleans(),
        "gaps": st.booleans(),
    }
)


class History(RuleBasedStateMachine):
    """At four features `svd` holds the whole rank, so it must be exact too. `oja` never is, so of
    it only the mean, the total variance and orthonormality are asked."""

    @initialize(
        method=st.sampled_from(list(METHODS)),
        memory=st.sampled_from([None, "half_life", "window"]),
        timed=st.booleans(),
        options=st.fixed_dictionaries(
            {
                "n_components": st.sampled_from([2, 4]),
                "center": st.booleans(),
                "standardize": st.booleans(),
                "whiten": st.booleans(),
                "missing": st.sampled_from(["raise", "skip", "zero", "impute"]),
                "align": st.sampled_from([None, "sign", "rotate"]),
            }
        ),
    )
    def start(self, method, memory, timed, options):
        options = {**options, **({memory: f"{SPAN}s" if timed else SPAN} if memory else {})}
        try:
            self.pca = StreamingPCA(method=method, random_state=0, **options)
        except OptionError:
            self.pca = StreamingPCA(**options)
        self.clock, self.kept, self.last = 0.0, np.empty((0, 6)), None
        self.imputed = self.merged = False
        self.feed(self.pca, seed=0, n_rows=3, kind="array", weighted=False, gaps=False)

    def feed(self, pca, seed, n_rows, kind, weighted, gaps):
        rng, missing = np.random.default_rng(seed), pca.options.missing
        rows = make_rows(seed, n_rows, 4)
        if gaps and missing != "raise":
            rows[rng.random(rows.shape) < 0.1] = np.nan
        counts = rng.choice([0, 1, 2.5], n_rows) if weighted else np.ones(n_rows)
        times = self.clock + (np.arange(n_rows) - rng.integers(0, 5, n_rows)) / 32
        self.clock += min(n_rows / 32, 5)
        pca.partial_fit(
            KINDS[kind](rows),
            sample_weight=counts if weighted else None,
            times=times,
            columns=NAMES,
        )
        kept = np.column_stack([rows, counts, times])[counts > 0]
        incomplete = np.isnan(kept).any(axis=1)
        self.imputed |= missing == "impute" and incomplete.any()
        kept = kept[~incomplete] if missing == "skip" else kept
        self.kept = np.vstack([self.kept, np.nan_to_num(kept) if missing == "zero" else kept])

    @rule(batch=batches)
    def learn(self, batch):
        self.feed(self.pca, **batch)

    @precondition(lambda self: not self.pca.options.order_matters)
    @precondition(lambda self: "merge" in METHODS[self.pca.method_].abilities)
    @rule(batch=batches)
    def merge(self, batch):
        other = self.pca.fresh()
        self.feed(other, **batch)
        self.pca.merge(other)
        self.merged = True

    @rule(n_rows=st.sampled_from([1, 5000]), fault=st.sampled_from([np.inf, 1e200, "width"]))
    def refuse(self, n_rows, fault):
        rows = np.ones((n_rows, 5 if fault == "width" else 4))
        rows[-1, -1] = 0 if fault == "width" else fault
        with pytest.raises(StreamPCAError):
            self.pca.partial_fit(rows, times=self.clock + 1e6)

    @rule(how=st.sampled_from(["save", "pickle", "copy"]))
    def restart(self, how):
        if how == "save":
            with tempfile.TemporaryDirectory() as folder:
                self.pca.save(Path(folder, "model.npz"))
                self.pca, self.last = load(folder), None
        else:
            self.pca = self.pca.copy() if how == "copy" else pickle.loads(pickle.dumps(self.pca))

    @rule()
    def read(self):
        options, rows, counts, times = self.pca.options, self.kept[:, :4], *self.kept.T[4:]
        assert self.pca.n_samples_seen_ == counts.sum()
        ages = times.max() - times if options.timed else np.arange(len(rows))[::-1]
        fade = 0.5 ** (ages / SPAN) if options.half_life else np.ones(len(rows))
        fade *= ages < SPAN if options.window else 1
        if (counts * (fade > 0)).sum() <= 1:
            with pytest.raises(NotFittedError):
                _ = self.pca.basis
            return
        basis = self.pca.basis
        if self.last is not None and options.align:
            assert (np.vecdot(self.last.components, basis.components) >= 0).all()
        self.last = basis
        assert np.isfinite(basis.transform(rows)).all()
        if self.imputed:
            self.compare_with_one_batch(basis)
            return
        mode = {"center": options.center, "standardize": options.standardize}
        matrix = batch_covariance(rows, counts=counts, fade=fade, **mode)
        np.testing.assert_allclose(basis.mean, options.center * np.average(rows, 0, counts * fade))
        if basis.method == "oja":
            assert basis.total_variance == pytest.approx(matrix.trace())
            gram = basis.components @ basis.components.T
            np.testing.assert_allclose(gram, np.eye(len(gram)), atol=1e-8)
        else:
            assert_decomposes(basis, matrix, 1e-9)

    def compare_with_one_batch(self, basis):
        """Filled values have no closed form, but they depend on the sequence of rows alone."""
        if not self.merged and basis.method != "oja":
            rows, counts, times = self.kept[:, :4], *self.kept.T[4:]
            whole = (
                self.pca.fresh().fit(rows, sample_weight=counts, times=times).explained_variance_
            )
            np.testing.assert_allclose(basis.explained_variance, whole, atol=1e-7 * whole[0])

    def teardown(self):
        if hasattr(self, "pca"):
            self.read()


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=150, stateful_step_count=14)
