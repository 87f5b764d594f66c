"""When two sets of logits, [positions, vocabulary], count as the same."""

import numpy as np

REFERENCE_ERROR = 1e-4
LEAST_COSINE = 0.996
NEAR_TIE = 0.25  # of the logits' deviation: twice the typical error in a difference that LEAST_COSINE allows


def cosines(found, expected):
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    return (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)


def mean_kl(found, expected):
    def log_softmax(logits):
        shifted = logits - logits.max(1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True, dtype=np.float64))

    p, q = log_softmax(expected), log_softmax(found)
    return float((np.exp(p) * (p - q)).sum(1).mean())


def assert_agree(found, expected, device):
    """Returns the figure that it judged by."""
    assert found.shape == expected.shape
    if device == "reference":
        error = np.abs(found - expected).max()
        assert error <= REFERENCE_ERROR
        return f"largest error {error:.1e}"
    cosine = cosines(found, expected).min()
    assert cosine >= LEAST_COSINE
    shortfall = expected.max(1) - expected[np.arange(len(found)), found.argmax(1)]
    assert (shortfall / expected.std(1)).max() <= NEAR_TIE
    return f"least cosine {cosine:.5f}"
