"""SmolLM2's trained weights on real text."""

import os
from pydoc_data.topics import topics

import pytest
import torch
import transformers

import small_models
from agreement import mean_kl


@pytest.fixture(scope="module")
def model(smollm):
    return transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)


@pytest.fixture(scope="module")
def tokens(smollm):
    """From Python's language reference."""
    found = transformers.AutoTokenizer.from_pretrained(smollm).encode(" ".join(topics["execmodel"].split()))[:1000]
    assert len(found) == 1000
    return found


@pytest.fixture(scope="module")
def expected(model, tokens):
    return small_models.logits_of(model, tokens)


@pytest.fixture(scope="module")
def reference_logits(session_silt, quantised, tokens):
    if not os.environ.get("SILT_SLOW") and not os.environ.get("SILT_DEVICES"):
        pytest.skip("1,000 tokens in F64 take most of a minute; run ./test --trained")
    return session_silt.logits(quantised, tokens, "reference")


def test_divergence_from_transformers(silt, smollm, tokens, expected, device):
    count = 100 if device == "reference" else len(tokens)
    divergence = mean_kl(silt.logits(smollm, tokens[:count], device), expected[:count])
    print(f"mean KL {divergence:.2e}")
    assert divergence <= (1e-8 if device == "reference" else 0.002)


@pytest.mark.parametrize("options", [[], ["--step"]], ids=["one-pass", "token-by-token"])
def test_divergence_from_the_reference_on_a_quantised_file(silt, quantised, tokens, reference_logits, options, fast):
    divergence = mean_kl(silt.logits(quantised, tokens, fast, *options), reference_logits)
    print(f"mean KL {divergence:.2e}")
    assert divergence <= 0.006


@pytest.mark.parametrize("container", ["smollm", "quantised"])
def test_answers_a_question(silt, request, container, fast):
    reply = silt.json("run", request.getfixturevalue(container), "What is the capital of France?", "--device", fast)
    assert "Paris" in reply["text"]
    assert (reply["finish_reason"], reply["device"]) == ("stop", fast)
