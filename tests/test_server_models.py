"""Several models in one server, which the official Ollama client lists, pulls, runs and deletes."""

import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import huggingface_hub
import ollama
import pytest

import encoder_models
import gguf_files
import small_models
from mock_hub import REPOSITORY, MockHub

HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def gguf(scripted, tmp_path_factory):
    folder = scripted("He", "llo", " there", "<|im_end|>")
    file = gguf_files.add_tokenizer(gguf_files.convert(small_models.load(folder)), folder)
    file.settings["tokenizer.ggml.merges"] = ["H e"]  # the format has no empty list
    return file.write(tmp_path_factory.mktemp("gguf") / "model.gguf").read_bytes()


@pytest.fixture
def hub(tmp_path, monkeypatch, scripted, gguf):
    with MockHub() as server:
        for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
        server.files = {path.name: path.read_bytes() for path in scripted("Hello", "<|im_end|>").iterdir()}
        server.files["model-BF16.gguf"] = gguf
        yield server


@pytest.fixture
def store(hub, tmp_path):
    """store("library/name/tag", model=bytes) adds a model as Ollama stores it."""

    def blob(content):
        digest = hashlib.sha256(content).hexdigest()
        (tmp_path / "ollama/blobs").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"ollama/blobs/sha256-{digest}").write_bytes(content)
        return {"digest": f"sha256:{digest}", "size": len(content)}

    def add(name, is_list=False, **layers):
        listed = [{"mediaType": f"application/vnd.ollama.image.{kind}", **blob(data)} for kind, data in layers.items()]
        manifest = {"schemaVersion": 2, "layers": listed}
        if is_list:
            manifest = {"manifests": [{"digest": "sha256:" + "0" * 64}, blob(json.dumps(manifest).encode())]}
        path = tmp_path / "ollama" / ("manifests-v2/ollama.com" if is_list else "manifests/registry.ollama.ai") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(manifest))

    return add


def client_of(server, key=""):
    return ollama.Client(server.url, headers={"Authorization": f"Bearer {key}"} if key else {}, trust_env=False)


def names(listing):
    return [model.model for model in listing.models]


def say(client, model, **options):
    return client.chat(model, HELLO, think=False, **options).message.content


def refusal(call, *arguments, **options):
    with pytest.raises(ollama.ResponseError) as caught:
        call(*arguments, **options)
    return caught.value.status_code, caught.value.error


def test_models_are_pulled_listed_run_and_deleted(serve, hub, gguf, tmp_path):
    server = serve(None)
    client, quantised = client_of(server), f"{REPOSITORY}:BF16"
    assert names(client.list()) == [] and refusal(say, client, REPOSITORY)[0] == 404 and hub.requests == 0

    lines = list(client.pull(f"hf.co/{quantised}", stream=True))
    assert lines[-1].status == "success" and lines[-2].completed == lines[-2].total == len(gguf)
    assert client.pull(REPOSITORY).status == "success"
    assert "Hugging Face" in refusal(client.pull, "llama3.2")[1]
    assert "has no GGUF file" in refusal(lambda: list(client.pull(f"{REPOSITORY}:Q2_K", stream=True)))[1]
    assert [(each.model, each.details.format) for each in client.list().models] == [
        (REPOSITORY, "safetensors"),
        (quantised, "gguf"),
    ]
    assert client.list().models[1].size == len(gguf)

    for _ in range(2):
        assert say(client, f"{REPOSITORY}:latest") == "Hello"
        assert server.chat("Hi", model=quantised.lower(), think=False)["model"] == quantised
    assert server.metric("model_loads_total") == 2 and names(client.ps()) == [REPOSITORY, quantised]

    assert client.delete(REPOSITORY).status == "success"
    assert names(client.list()) == names(client.ps()) == [quantised]
    cache = huggingface_hub.scan_cache_dir(tmp_path / "hub")
    assert cache.warnings == [] and cache.size_on_disk == len(gguf)
    client.delete(quantised)
    assert list((tmp_path / "hub").glob("models--*")) == [] and refusal(client.delete, quantised)[0] == 404


def test_embedding_models_are_pulled_or_found_in_ollamas_store(serve, hub, store, tmp_path):
    model, tokenizer = encoder_models.bert(), encoder_models.word_piece()
    folder = encoder_models.save_folder(tmp_path / "bert", model, tokenizer, pooling_mode="cls")
    hub.files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
    file = encoder_models.bert_gguf(folder, encoder_models.gguf.PoolingType.CLS)
    store("library/minilm/latest", model=file.write(tmp_path / "bert.gguf", gguf_files.Type.F32).read_bytes())
    client = client_of(serve(None, "--device", "cpu"))
    client.pull(REPOSITORY)
    [vector] = client.embed(REPOSITORY, "The river").embeddings
    assert len(vector) == 64 and client.embed("minilm", "The river", keep_alive=0).embeddings == [vector]
    assert names(client.ps()) == [REPOSITORY]


def test_only_the_owner_pulls_and_deletes_and_no_request_names_a_path(serve, silt, hub, babbler):
    silt.run("pull", REPOSITORY)
    server = serve(None, "--api-key", "second", key="first")
    proxied = ollama.Client(serve(None).url, headers={"X-Forwarded-For": "192.0.2.1"}, trust_env=False)
    for other in (client_of(server, "second"), proxied):
        assert refusal(other.pull, REPOSITORY)[0] == refusal(other.delete, REPOSITORY)[0] == 403
    owner = client_of(server, "first")
    assert refusal(say, owner, str(babbler))[0] == refusal(owner.delete, str(babbler))[0] == 404
    assert refusal(owner.delete, f"{REPOSITORY}@alice")[0] == 400
    assert refusal(client_of(serve(REPOSITORY)).delete, REPOSITORY)[0] == 501
    assert "'model' is missing" in server.attempt("/v1/chat/completions", {"messages": HELLO})[1]["error"]["message"]
    assert owner.delete(REPOSITORY).status == "success"


def test_the_models_of_ollama_run_in_place(serve, silt, store, gguf):
    store("library/tiny/latest", model=gguf)
    store("someone/mario/v2", True, model=gguf, system=b"You are Mario.", params=b'{"stop": [" there"], "top_k": 3}')
    store("library/tuned/latest", model=gguf, adapter=b"would be left out")
    store("library/foreign/latest", model=b"no GGUF")
    client = client_of(serve(None))
    assert names(client.list()) == ["someone/mario:v2", "tiny:latest"]
    assert say(client, "tiny") == "Hello there" == silt.json("run", "tiny", "Hi", "--no-think")["text"]
    assert say(client, "someone/mario:v2") == "Hello"
    assert say(client, "someone/mario:v2", options={"stop": ["never"]}) == "Hello there"
    own = client.generate("tiny", "Hi", system="You are Mario.").prompt_eval_count
    assert (
        own
        == client.generate("someone/mario:v2", "Hi").prompt_eval_count
        > client.generate("tiny", "Hi").prompt_eval_count
    )
    assert client.show("someone/mario:v2").parameters.split() == ["stop", '"', 'there"', "top_k", "3"]
    assert "cannot be run" in refusal(say, client, "foreign")[1]
    assert "ollama rm tiny" in refusal(client.delete, "tiny")[1]


def test_idle_models_are_unloaded(serve, store, gguf):
    store("library/a/latest", model=gguf)
    client = client_of(serve(None, "--keep-alive", "1h30m"))

    def minutes_left():
        return [round((each.expires_at - datetime.now(UTC)).total_seconds() / 60) for each in client.ps().models]

    assert client.generate("a").done_reason == "load" and minutes_left() == [90]
    assert say(client, "a", keep_alive=-1) and minutes_left()[0] > 1e6
    assert client.chat("a", keep_alive=0).done_reason == "unload" and minutes_left() == []
    assert say(client, "a", keep_alive="20ms") == "Hello there"
    deadline = time.monotonic() + 60
    while minutes_left():
        assert time.monotonic() < deadline
    assert refusal(say, client, "a", keep_alive="soon")[0] == 400


def test_models_take_turns_when_there_is_room_for_one(serve, silt, store, gguf):
    store("library/a/latest", model=gguf)
    silt.run("pull", REPOSITORY)
    server = serve(None, "--max-models", 1)
    client = client_of(server)
    with ThreadPoolExecutor(6) as clients:
        replies = list(clients.map(lambda model: say(client, model), ["a", REPOSITORY] * 6))
    assert replies == ["Hello there", "Hello"] * 6 and len(client.ps().models) == 1
    server.process.terminate()
    assert server.process.wait(60) == 0
