"""`compare` on real sentence embeddings, 5,000 a side."""

import numpy as np
import pytest

from scripts.corpus import OTHERS, two_weeks
from stream_pca import StreamingPCA, compare

pytestmark = pytest.mark.slow


def drift_rate(trials, **change):
    rng = np.random.default_rng(0)
    pairs = (two_weeks(rng, **change) for _ in range(trials))
    return np.mean([compare(*(StreamingPCA(64).fit(w) for w in pair)).drifted for pair in pairs])


def test_samples_of_one_corpus_seldom_drift():
    assert drift_rate(200) <= 0.05


@pytest.mark.parametrize("topic", OTHERS)
def test_a_tenth_from_a_new_topic_is_drift(topic):
    assert drift_rate(30, topic=topic, share=0.1) >= 0.9
