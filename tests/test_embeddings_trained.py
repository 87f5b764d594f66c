"""Trained embedding models and a reranker, against sentence-transformers. ./test --embeddings runs these."""

import numpy as np
import pytest
from gguf import PoolingType

from conftest import ROOT

sentence_transformers = pytest.importorskip("sentence_transformers", reason="run ./test --embeddings")

import encoder_models  # noqa: E402
from gguf_files import Type  # noqa: E402

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MANUAL = (ROOT / "docs/architecture.md").read_text()
TEXTS = [
    *MANUAL.split("\n\n"),  # prose, tables and code
    MANUAL,
    "",
    "  Crème brûlée in İstanbul costs €5 — naïve?\r\n",
    "東京は日本の首都です。 서울 Москва Αθήνα القاهرة दिल्ली 😀",
]


def embed(server):
    return np.array([item["embedding"] for item in server.call("/v1/embeddings", {"input": TEXTS})["data"]])


def assert_alike(found, reference):
    cosines = (found * reference.encode(TEXTS, normalize_embeddings=True)).sum(axis=1)
    print(f"the lowest cosine of {len(cosines)}: {cosines.min():.7f}")
    assert cosines.min() > 0.999


def rerank(server, query):
    results = server.call("/v1/rerank", {"query": query, "documents": TEXTS})["results"]
    return np.array([item["relevance_score"] for item in sorted(results, key=lambda item: item["index"])])


@pytest.mark.parametrize("name", [MINILM, "intfloat/e5-small-v2"])
def test_a_pulled_model(serve, fast, name, tmp_path, monkeypatch):
    reference = sentence_transformers.SentenceTransformer(name, device="cpu")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))  # so that silt fetches all that it reads
    assert_alike(embed(serve(name, "--device", fast)), reference)


def test_a_folder_that_sentence_transformers_saved_and_its_gguf(serve, fast, tmp_path):
    reference = sentence_transformers.SentenceTransformer(MINILM, device="cpu")
    reference.save(str(tmp_path))
    assert_alike(embed(serve(tmp_path, "--device", fast)), reference)
    reference.max_seq_length = 512  # a GGUF knows only the number of positions
    file = encoder_models.bert_gguf(tmp_path, PoolingType.MEAN)
    assert_alike(embed(serve(file.write(tmp_path / "model.gguf", Type.F16), "--device", fast)), reference)


def test_the_reranker(serve, fast, tmp_path):
    reference = sentence_transformers.CrossEncoder(RERANKER, device="cpu")
    reference.save(str(tmp_path))
    query = "How is the KV cache shared between sequences?"
    expected = reference.predict([(query, text) for text in TEXTS])
    for model in (RERANKER, tmp_path):
        found = rerank(serve(model, "--device", fast), query)
        print(f"the largest difference of {len(found)} logits: {np.abs(found - expected).max():.6f}")
        assert found == pytest.approx(expected, abs=1e-3 if fast == "cpu" else 3e-2)


def test_the_servers_packing_spares_an_embedding_model(serve, fast):
    reference = sentence_transformers.SentenceTransformer(MINILM, device="cpu")
    assert_alike(embed(serve(MINILM, "--device", fast, "--quantize", "q8_0")), reference)
