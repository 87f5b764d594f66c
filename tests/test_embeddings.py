"""Embeddings and reranking through the server, against transformers, on small random models."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import torch
import transformers
from gguf import PoolingType
from safetensors.torch import load_file, save_file

import encoder_models as small
from gguf_files import Type

TEXTS = [
    "The river bank.",
    "",
    "Unable to reach İstanbul's Café — «ΟΔΥΣΣΕΥΣ» 中文。",
    "a b " * 20,
    "banking, " * 250,  # longer than any of the models takes, and than a batch
    "x",
]


def states(model, tokenizer, *texts, limit=None):
    limit = limit or model.config.max_position_embeddings
    inputs = tokenizer(*([text] for text in texts), truncation=True, max_length=limit, return_tensors="pt")
    return model(**inputs)[0][0]


def expected_vectors(model, tokenizer, pooling, texts=TEXTS, limit=None):
    pool = {PoolingType.MEAN: lambda x: x.mean(0), PoolingType.CLS: lambda x: x[0], PoolingType.LAST: lambda x: x[-1]}
    pooled = torch.stack([pool[pooling](states(model, tokenizer, text, limit=limit)) for text in texts])
    return torch.nn.functional.normalize(pooled).numpy()


def embed(server, texts, **options):
    return np.array([item["embedding"] for item in server.call("/v1/embeddings", {"input": texts, **options})["data"]])


def assert_near(found, expected, limit):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected, axis=-1).max() < limit


def limit_on(device, sixteen_bits=False):
    """Of the distance between unit vectors. The two forms of GELU alone are 1e-4 apart."""
    return 2e-5 if device in ("reference", "cpu", "mlx") and not sixteen_bits else 3e-3


def refusal(server, path, body):
    response, content = server.attempt(path, body)
    assert response.status == 400, content
    return content["error"] if path.startswith("/api/") else content["error"]["message"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    model, tokenizer = small.bert(), small.word_piece()
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}
    folder = small.save_folder(tmp_path_factory.mktemp("bert"), model, tokenizer, **flags)
    small.edit_json(folder / "sentence_bert_config.json", max_seq_length=80)
    small.edit_json(folder / "config_sentence_transformers.json", prompts={"query": "the query: "})
    return model, tokenizer, folder


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    model, tokenizer = small.bert(transformers.BertForSequenceClassification, num_labels=1), small.word_piece()
    return model, tokenizer, small.save_folder(tmp_path_factory.mktemp("reranker"), model, tokenizer)


@pytest.fixture(scope="module")
def server(serve_for_module, bert):
    return serve_for_module(bert[2], "--device", "cpu")


@pytest.mark.on_mlx
def test_bert_equals_transformers(serve, bert, device):
    model, tokenizer, folder = bert
    found = embed(serve(folder, "--device", device), TEXTS)
    assert_near(found, expected_vectors(model, tokenizer, PoolingType.MEAN, limit=80), limit_on(device))


def test_a_cased_bert_with_old_names_the_other_gelu_and_its_first_token(serve, tmp_path):
    model, tokenizer = small.bert(hidden_act="gelu_new"), small.word_piece(cased=True)
    small.save_folder(tmp_path, model, tokenizer, pooling_mode="cls")
    tensors = load_file(tmp_path / "model.safetensors")
    old = {n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t for n, t in tensors.items()}
    save_file({"bert." + name: tensor.clone() for name, tensor in old.items()}, tmp_path / "model.safetensors")
    found = embed(serve(tmp_path, "--device", "cpu"), TEXTS)
    assert_near(found, expected_vectors(model, tokenizer, PoolingType.CLS), limit_on("cpu"))


@pytest.mark.parametrize(("cased", "pooling"), [(False, PoolingType.MEAN), (True, PoolingType.CLS)])
def test_bert_as_gguf(serve, tmp_path, cased, pooling):
    model, tokenizer = small.bert(), small.word_piece(cased)
    file = small.bert_gguf(small.save_folder(tmp_path, model, tokenizer), pooling)
    found = embed(serve(file.write(tmp_path / "model.gguf", Type.F16), "--device", "cpu"), TEXTS)
    assert_near(found, expected_vectors(model, tokenizer, pooling), limit_on("cpu", sixteen_bits=True))


@pytest.mark.on_mlx
def test_nomic_bert_equals_transformers(serve, tmp_path, fast):
    model, tokenizer = small.nomic_bert(), small.word_piece()
    small.save_folder(tmp_path, model, tokenizer, pooling_mode="mean")
    expected = expected_vectors(model, tokenizer, PoolingType.MEAN)
    file = small.bert_gguf(tmp_path, PoolingType.MEAN).write(tmp_path / "model.gguf", Type.F32)
    for path in (tmp_path, file):
        assert_near(embed(serve(path, "--device", fast), TEXTS), expected, limit_on(fast))


def test_qwen3_embedding_equals_transformers(serve, tmp_path, fast):
    model, tokenizer = small.qwen3(), small.byte_pairs()
    small.save_folder(tmp_path, model, tokenizer, pooling_mode_lasttoken=True)
    expected = expected_vectors(model, tokenizer, PoolingType.LAST)
    for path in (tmp_path, small.qwen3_gguf(model, tmp_path).write(tmp_path / "model.gguf", Type.F32)):
        assert_near(embed(serve(path, "--device", fast), TEXTS), expected, limit_on(fast, sixteen_bits=True))


def test_the_kv_cache_keeps_to_the_memory_cap(serve, tmp_path):
    model, tokenizer = small.qwen3(), small.byte_pairs()
    small.save_folder(tmp_path, model, tokenizer, pooling_mode_lasttoken=True)
    server = serve(tmp_path, "--device", "cpu", "--gpu-memory", "0.85MB")
    expected = expected_vectors(model, tokenizer, PoolingType.LAST, ["x"] * 32)
    assert_near(embed(server, ["x"] * 32), expected, limit_on("cpu", sixteen_bits=True))
    assert "an input of 600 tokens needs" in refusal(server, "/v1/embeddings", {"input": TEXTS[4]})


def test_word_piece_equals_tokenizers(server, bert):
    model, tokenizer, _ = bert
    words = "the river bank un able ing ed Straße İst ÉÈ e\u0301 ЖУК οδυσσεύς 한각 がカ 中文 \uf900 😀 $5 a#b ##ed"
    parts = words.split()
    parts += [*" \t\n\r\x00\x0b\x85\xa0\xad\u200b\u2028\u3000\ue000\ufeff\ufffd«—。'^`€©\u037e", "a" * 50]
    rng = random.Random(0)
    texts = ["a" * 100, "a" * 101, *("".join(rng.choices(parts, k=rng.randint(1, 12))) for _ in range(150))]
    assert_near(embed(server, texts), expected_vectors(model, tokenizer, PoolingType.MEAN, texts, 80), limit_on("cpu"))


def test_a_special_token_in_a_text_stays_text(server):
    assert (embed(server, "a [SEP] b") == embed(server, "a [ sep ] b")).all()


def test_a_vector_is_the_same_alone_and_among_other_requests(server):
    with ThreadPoolExecutor(6) as pool:
        together = pool.submit(embed, server, TEXTS * 12)
        alone = np.concatenate(list(pool.map(lambda text: embed(server, text), TEXTS)))
    assert (together.result() == np.tile(alone, (12, 1))).all()


def test_the_openai_client(server, bert):
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
    reply = client.embeddings.create(model="any", input=TEXTS)  # as base64
    whole = embed(server, TEXTS).astype(np.float32)
    assert (np.array([item.embedding for item in reply.data]) == whole).all()
    assert [(item.index, item.truncated) for item in reply.data] == [(at, at == 4) for at in range(len(TEXTS))]
    assert reply.usage.prompt_tokens == sum(map(len, bert[1](TEXTS, truncation=True, max_length=80)["input_ids"]))
    short = client.embeddings.create(model="any", input=TEXTS[0], dimensions=10).data[0].embedding
    assert_near(np.array(short), whole[0, :10] / np.linalg.norm(whole[0, :10]), 1e-6)


def test_the_ollama_client(server):
    import ollama

    client = ollama.Client(server.url)
    reply = client.embed("any", TEXTS, keep_alive="1m")
    assert (np.array(reply.embeddings) == embed(server, TEXTS)).all()
    assert reply.prompt_eval_count > 80 and reply.total_duration >= reply.load_duration
    assert client.embed("any", "").embeddings == []
    assert client.show("any").capabilities == ["embedding"]
    with pytest.raises(ollama.ResponseError, match="input 4 has 752 tokens, but the model takes 80"):
        client.embed("any", TEXTS, truncate=False)


def test_named_and_default_prompts(server, serve, bert, tmp_path):
    expected = embed(server, "the query: a river")
    assert (embed(server, "a river", prompt_name="query") == expected).all()
    assert (embed(server, "a river") != expected).any()
    folder = shutil.copytree(bert[2], tmp_path / "model")
    small.edit_json(folder / "config_sentence_transformers.json", default_prompt_name="query")
    assert (embed(serve(folder, "--device", "cpu"), "a river") == expected).all()


def test_a_reranker_equals_transformers(serve, reranker, device):
    model, tokenizer, folder = reranker
    server = serve(folder, "--device", device)
    documents = [*TEXTS, "b " * 47, "b " * 60, "b " * 61]
    for query in ("The bank?", "a " * 46, "a " * 60):  # on each side of half of the room
        results = server.call("/v1/rerank", {"query": query, "documents": documents})["results"]
        scores = [item["relevance_score"] for item in results]
        expected = [states(model, tokenizer, query, documents[item["index"]]).sigmoid().item() for item in results]
        assert sorted(item["index"] for item in results) == list(range(len(documents)))
        assert scores == sorted(scores, reverse=True)
        assert scores == pytest.approx(expected, abs=limit_on(device))


def test_the_options_of_reranking(serve, reranker, tmp_path):
    model, tokenizer, folder = reranker
    folder = shutil.copytree(folder, tmp_path / "model")
    small.edit_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    server = serve(folder, "--device", "cpu")
    body = {"query": "bank", "documents": [{"text": text} for text in TEXTS], "top_n": 2, "return_documents": True}
    found = [(r["relevance_score"], r["document"]["text"]) for r in server.call("/rerank", body)["results"]]
    best = sorted(((states(model, tokenizer, "bank", text).item(), text) for text in TEXTS), reverse=True)[:2]
    assert found == [(pytest.approx(score, abs=1e-4), text) for score, text in best]
    assert server.call("/v1/rerank", {"query": "bank", "documents": []})["results"] == []
    assert "input 4 has 754 tokens" in refusal(server, "/v1/rerank", body | {"truncate": False})
    assert "'documents' must hold strings" in refusal(server, "/v1/rerank", body | {"documents": [1]})
    assert "is not an embedding model" in refusal(server, "/v1/embeddings", {"input": "a"})


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/v1/embeddings", {}, "'input' is missing"),
        ("/v1/embeddings", {"input": [[1, 2]]}, "must be text"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, "at most 2048"),
        ("/v1/embeddings", {"input": "a", "dimensions": 65}, "only 64"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, "float, base64"),
        ("/v1/embeddings", {"input": "a", "prompt_name": "passage"}, "it has query"),
        ("/api/embed", {"input": {}}, "'input' must be"),
        ("/v1/rerank", {"query": "a", "documents": ["b"]}, "is not a reranker"),
        ("/v1/completions", {"prompt": "a"}, "does not generate text"),
    ],
)
def test_bad_requests(server, path, body, message):
    assert message in refusal(server, path, body)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling by max_tokens and mean_tokens"),
        ("1_Pooling/config.json", {"include_prompt": False}, "include_prompt"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"hidden_act": "relu"}, "the activation relu"),
        ("config.json", {"max_position_embeddings": 97}, "is 96 by 64, where 97 by 64"),
        ("config.json", {"num_attention_heads": 3}, "do not fit the settings"),
        ("config.json", {"num_hidden_layers": 1}, "more layers than the 1"),
        ("config.json", {"model_type": "mpnet"}, "'mpnet' is not supported for embeddings"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "only BERT's WordPiece"),
        ("tokenizer.json", {"added_tokens": [{"content": "covid", "special": False}]}, "covid"),
    ],
)
def test_a_folder_that_would_give_other_vectors_is_refused(silt, bert, tmp_path, file, changes, message):
    folder = shutil.copytree(bert[2], tmp_path / "model")
    small.edit_json(folder / file, **changes)
    assert message in silt.error("serve", folder, "--port", 0, "--device", "cpu")


def test_models_that_lack_a_part_or_have_another_use_are_refused(silt, bert, reranker, tmp_path):
    def error(path):
        return silt.error("serve", path, "--port", 0, "--device", "cpu")

    folder = shutil.copytree(bert[2], tmp_path / "model")
    assert "is an embedding model or a reranker" in silt.error("run", folder, "Hello")
    small.list_modules(folder, "Transformer", "Pooling", "Dense")
    assert "Dense" in error(folder)
    (folder / "modules.json").write_text(json.dumps([{"type": "a.Pooling", "path": "../other"}]))
    assert "outside its folder" in error(folder)
    (folder / "modules.json").unlink()
    assert "has no modules.json" in error(folder)
    file = small.bert_gguf(reranker[2], PoolingType.RANK).write(tmp_path / "model.gguf", Type.F32)
    assert "lacks the reranker's pooler" in error(file)
