"""Open WebUI with the server as its Ollama, through the routes that its page calls. Run by ./test --webui."""

import json
import os
import shutil
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import encoder_models
from mock_hub import REPOSITORY, MockHub
from other_servers import free_port, running
from random_pocket import named_pocket, write_pocket

pytestmark = pytest.mark.skipif("SILT_WEBUI" not in os.environ, reason="run ./test --webui")

EMBEDDER = "maker/bert"


class WebUi:
    def __init__(self, port):
        self.url, self.token = f"http://127.0.0.1:{port}", ""

    def text(self, path, body=None, method=None):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as response:
            return response.read().decode()

    def call(self, path, body=None, method=None):
        return json.loads(self.text(path, body, method))

    def models(self):
        return {model["id"] for model in self.call("/api/models?refresh=true")["data"] if model["owned_by"] == "ollama"}


@pytest.fixture
def server(serve, scripted, tmp_path, monkeypatch):
    bert = encoder_models.bert(), encoder_models.word_piece()
    (tmp_path / "bert").mkdir()
    folder = encoder_models.save_folder(tmp_path / "bert", *bert, pooling_mode_mean_tokens=True)
    shutil.copytree(folder, tmp_path / "hub/models--maker--bert/snapshots/0")
    with MockHub() as hub:
        model = scripted("Hm.", "</think>", "Hello", " there", "<|im_end|>")
        hub.files = {path.name: path.read_bytes() for path in model.iterdir()}
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path / "hub", "OLLAMA_MODELS": tmp_path / "none"}
        for name, value in {**settings, "HF_HUB_OFFLINE": 0, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, str(value))
        yield serve(None)


@pytest.fixture
def webui(server, tmp_path):
    port = free_port()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DATA_DIR": str(tmp_path), "OLLAMA_BASE_URL": server.url}
    env |= {"RAG_EMBEDDING_ENGINE": "ollama", "RAG_EMBEDDING_MODEL": EMBEDDER}
    env |= {"OFFLINE_MODE": "true", "ENABLE_OPENAI_API": "false", "ANONYMIZED_TELEMETRY": "false"}
    command = [Path(os.environ["SILT_WEBUI"]) / "bin/open-webui", "serve", "--host", "127.0.0.1", "--port", port]
    client = WebUi(port)
    with running(command, tmp_path, env, patience=900) as wait_until:
        wait_until(lambda: client.call("/health"))
        user = {"name": "Owner", "email": "owner@example.com", "password": "a password for this test"}
        client.token = client.call("/api/v1/auths/signup", user)["token"]
        yield client


def test_it_pulls_lists_chats_embeds_and_deletes(webui, server, silt):
    assert webui.call("/ollama/api/version")["version"] == server.call("/api/version")["version"]
    pulled = webui.text("/ollama/api/pull/0", {"model": f"hf.co/{REPOSITORY}"}).splitlines()
    assert json.loads(pulled[-1]) == {"status": "success"}
    info = silt.json("info", REPOSITORY)
    write_pocket(named_pocket(silt.home, "alice", info), info, ["A fact."], shut=True)
    assert webui.models() == {EMBEDDER, REPOSITORY, f"{REPOSITORY}@alice"}

    chat = {"messages": [{"role": "user", "content": "Hi"}], "params": {"temperature": 0, "num_ctx": 4096}}
    message = webui.call("/api/chat/completions", {**chat, "model": REPOSITORY, "stream": False})["choices"][0][
        "message"
    ]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Hello there")
    events = webui.text("/api/chat/completions", {**chat, "model": f"{REPOSITORY}@alice", "stream": True})
    chunks = [json.loads(line[6:]) for line in events.splitlines() if line.startswith("data: {")]
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == "Hello there"
    assert chunks[-1]["usage"]["completion_tokens"] == 5

    texts = ["The river bank.", "x"]
    vectors = webui.call("/ollama/api/embed", {"model": EMBEDDER, "input": texts})["embeddings"]
    direct = server.call("/v1/embeddings", {"model": EMBEDDER, "input": texts})["data"]
    assert np.allclose(vectors, [each["embedding"] for each in direct], atol=1e-6)
    for text in texts:
        webui.call("/api/v1/memories/add", {"content": text})
    assert webui.call("/api/v1/memories/query", {"content": texts[0], "k": 1})["documents"][0][0].endswith(texts[0])

    assert {model["model"] for model in webui.call("/ollama/api/ps")["models"]} == {EMBEDDER, REPOSITORY}
    webui.call("/ollama/api/unload", {"model": REPOSITORY})
    assert [model["model"] for model in server.call("/api/ps")["models"]] == [EMBEDDER]
    webui.call("/ollama/api/delete/0", {"model": REPOSITORY}, "DELETE")
    assert webui.models() == {EMBEDDER}
