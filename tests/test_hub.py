"""Downloads, against a mock of the hub."""

import email.utils
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch

import gguf_files
import quantized_folders
import small_models
import vocabularies
from mock_hub import REPOSITORY, MockHub, Refusal

WEIGHTS = "model.safetensors"
CONTENT = bytes(range(251)) * 4000
BUSY = Refusal(503, {"Retry_After": 0})
BALLAST = 17_000_000  # bytes; smaller downloads are not looked at first


def first(count):
    return lambda content: content[:count]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as server:
        for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        server.files = {"config.json": b"{}", "tokenizer.json": b"[]", "other.bin": b"unused", WEIGHTS: CONTENT}
        yield server


def pull(silt, name=REPOSITORY, **options):
    return Path(silt.json("pull", name, **options)["path"])


def test_first_use_downloads_and_the_next_needs_no_network(silt, hub, scripted):
    hub.files = {path.name: path.read_bytes() for path in scripted("Hello", "<|im_end|>").iterdir()}
    done = silt.run("run", REPOSITORY, "Hi", "--no-think")
    assert done.stdout == "Hello\n"
    assert f"{WEIGHTS} [{'#' * 24}] 100%" in done.stderr
    hub.requests = 0
    assert silt.run("run", REPOSITORY, "Hi", "--no-think").stdout == "Hello\n"
    assert hub.requests == 0


def test_huggingface_hub_reads_the_cache(silt, hub, tmp_path):
    folder = pull(silt)
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", WEIGHTS, "tokenizer.json"]
    found = huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS, cache_dir=tmp_path / "hub", local_files_only=True)
    assert Path(found) == folder / WEIGHTS
    assert Path(found).read_bytes() == CONTENT
    assert huggingface_hub.scan_cache_dir(tmp_path / "hub").warnings == []


def test_pull_fetches_only_what_a_new_revision_changed(silt, hub):
    old = pull(silt)
    hub.files["config.json"] = b'{"new": 1}'
    new = pull(silt)
    assert new != old and (new / "config.json").read_bytes() == b'{"new": 1}'
    assert hub.offsets(WEIGHTS) == [0]


def test_shards_are_those_of_the_index(silt, hub):
    hub.files |= {"a b.safetensors": b"1", "c.safetensors": b"2", "unlisted.safetensors": b"3"}
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"x": "a b.safetensors", "y": "c.safetensors"}}'
    assert sorted(path.name for path in pull(silt).glob("*.safetensors")) == ["a b.safetensors", "c.safetensors"]


def test_one_gguf_is_chosen_with_all_its_parts(silt, hub):
    parts = [f"Q4_K_M/m-Q4_K_M-0000{part}-of-00002.gguf" for part in (1, 2)]
    hub.files = {name: name.encode() for name in ["m-Q4_K_S.gguf", "m-Q8_0.gguf", *parts]}
    assert pull(silt, f"{REPOSITORY}:q4_k_m").read_text() == parts[0]
    assert [download.name for download in hub.downloads] == parts
    assert "m-Q8_0.gguf" in silt.error("pull", f"{REPOSITORY}:Q2_K")
    assert "choose one" in silt.error("pull", REPOSITORY)


@pytest.mark.parametrize(
    "offered",
    [
        ["mmproj-F16.gguf", "mmproj-BF16.gguf", "mmproj-F32.gguf"],
        ["mmproj-Seer-2B-Q8_0.gguf", "mmproj-Seer-9B-f16.gguf", "mmproj-model-f16.gguf"],
        ["Seer-2B.mmproj-f16.gguf", "Seer-2B.mmproj-Q8_0.gguf"],
    ],
)
def test_a_gguf_comes_with_its_mmproj(silt, hub, offered):
    hub.files = {name: name.encode() for name in ["Seer-2B-Q8_0.gguf", *offered]}
    assert pull(silt, f"{REPOSITORY}:Q8_0").read_text() == "Seer-2B-Q8_0.gguf"
    assert [download.name for download in hub.downloads] == [offered[0], "Seer-2B-Q8_0.gguf"]


def test_broken_connections_are_taken_up_again(silt, hub):
    hub.faults = [first(1000), first(300_000)]
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT
    assert hub.offsets(WEIGHTS) == [0, 1000, 301_000]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_the_next_run_resumes_a_failed_download(silt, hub, honours_ranges):
    hub.faults = [first(400_000), *[BUSY] * 9]
    assert "HTTP 503" in silt.error("info", REPOSITORY)
    assert "HF_HUB_OFFLINE" in silt.error("info", REPOSITORY, env={"HF_HUB_OFFLINE": 1})
    hub.honours_ranges = honours_ranges
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT
    assert hub.offsets(WEIGHTS)[-1] == (400_000 if honours_ranges else 0)


def test_failures_with_data_between_them_never_end_a_download(silt, hub):
    hub.faults = [first(1000), BUSY, Refusal(429, {"Retry_After": 0})] * 30
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT and hub.faults == []


def test_every_kind_of_request_is_sent_again(silt, hub):
    hub.refusals = [BUSY, None] * 7
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT and hub.refusals == []


def test_it_waits_as_long_as_it_says(silt, hub):
    hub.faults = [Refusal(502, {})]
    started = time.monotonic()
    assert "HTTP 502; trying again in 1 s" in silt.run("pull", REPOSITORY).stderr
    assert time.monotonic() - started >= 1


@pytest.mark.parametrize("kind", ["seconds", "date", "window"])
def test_a_long_wait_is_named_and_not_sat_out(silt, hub, kind):
    headers = {
        "seconds": {"Retry_After": 3599},
        "date": {"Retry_After": email.utils.formatdate(time.time() + 3599, usegmt=True)},
        "window": {"RateLimit": '"api";r=0;t=3599'},
    }
    hub.refusals = [Refusal(429, headers[kind])]
    assert "HTTP 429; it asks to wait 35" in silt.error("pull", REPOSITORY)
    assert hub.requests == 1


def with_ballast(folder):
    tensors = safetensors.torch.load_file(folder / WEIGHTS) | {"unused": torch.zeros(BALLAST, dtype=torch.uint8)}
    return {path.name: path.read_bytes() for path in folder.iterdir()} | {WEIGHTS: safetensors.torch.save(tensors)}


def sent(hub):
    return sum(download.length for download in hub.downloads)


def test_a_folder_that_cannot_load_is_refused_before_its_weights(silt, hub, tmp_path):
    tokenizer = vocabularies.qwen_tokenizer(300)
    model = small_models.model_for(tokenizer, kind="qwen3", head_dim=32, num_hidden_layers=1)
    folder, _ = quantized_folders.save(model, tmp_path / "model", quantized_folders.Gptq())
    sound = with_ballast(vocabularies.save_tokenizer(tokenizer, folder))
    for name, change, cause in [
        ("config.json", {"model_type": "mamba"}, "architecture 'mamba' is not supported"),
        ("config.json", {"quantization_config": {"quant_method": "hqq"}}, "method 'hqq' is not supported"),
        ("config.json", {"num_attention_heads": 8}, "do not fit the settings"),
        ("tokenizer.json", {"normalizer": {"type": "NFKD"}}, "cannot follow the normalizer"),
    ]:
        hub.files = sound | {name: json.dumps(json.loads(sound[name]) | change).encode()}
        assert cause in silt.error("pull", REPOSITORY)
    assert sent(hub) < 2_000_000
    hub.files = sound
    assert (pull(silt) / WEIGHTS).read_bytes() == sound[WEIGHTS]


def test_the_settings_among_a_qwen4s_weights_are_fetched_for_the_check(silt, hub, tmp_path):
    ngrams = {"ple_layer_ids": [2], "ngram_vocab_size_base": 200, "split_ngram_parts": 2, "ple_embed_dim": 128}
    sizes = {"hidden_size": 64, "intermediate_size": 64, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
    folder = small_models.save_babbler(tmp_path / "model", kind="qwen4_exp_text", **ngrams, **sizes)
    hub.files = with_ballast(folder)
    pull(silt)
    assert len(hub.offsets(WEIGHTS)) > 2


def test_a_gguf_that_cannot_load_is_refused_by_its_header(silt, hub, learner, tmp_path):
    def publish():
        first_part = file.write(tmp_path / "m-Q8_0.gguf", split_max_tensors=40)
        hub.files = {path.name: path.read_bytes() for path in first_part.parent.glob("m-Q8_0-*")}

    file = gguf_files.add_tokenizer(gguf_files.convert(small_models.load(learner)), learner)
    file.settings["general.description"] = "long " * 120_000  # so that the header takes several requests
    file.tensors["unused"] = np.zeros(BALLAST, np.int8)
    sound = file.tensors["blk.4.ffn_up.weight"]
    file.tensors["blk.4.ffn_up.weight"] = gguf_files.Packed(gguf_files.Type.I8, sound.astype(np.int8))
    publish()
    assert "unsupported type I8" in silt.error("pull", f"{REPOSITORY}:Q8_0") and sent(hub) < 2_000_000
    hub.honours_ranges = False
    assert pull(silt, f"{REPOSITORY}:Q8_0").exists()
    hub.honours_ranges = True
    file.tensors["blk.4.ffn_up.weight"] = sound
    publish()
    assert silt.json("info", pull(silt, f"{REPOSITORY}:Q8_0"))["architecture"] == "qwen35"


def test_a_wrong_checksum_discards_the_file(silt, hub, tmp_path):
    hub.faults = [lambda content: content[:-1] + b"!"]
    assert "wrong checksum" in silt.error("pull", REPOSITORY)
    assert max(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 100
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT


def test_a_full_disk_is_named_and_keeps_what_has_come(silt, hub):
    message = silt.error("pull", REPOSITORY, limit="--fsize=8192")
    assert "cannot write" in message
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT
    assert hub.offsets(WEIGHTS) == [0, 8192]


def test_two_processes_share_one_download(silt, hub):
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: pull(silt), range(3)))) == 1
    assert hub.offsets(WEIGHTS) == [0]


def test_the_token_goes_to_the_hub_alone(silt, hub, tmp_path):
    hub.token = "made-up"
    assert "HF_TOKEN" in silt.error("pull", REPOSITORY)
    with MockHub() as hub.storage:
        hub.storage.files = hub.files
        assert (pull(silt, env={"HF_TOKEN": hub.token}) / WEIGHTS).read_bytes() == CONTENT
    assert [download.authorization for download in hub.storage.downloads] == [None]
    (tmp_path / "token").write_text(hub.token + "\n")
    assert pull(silt).is_dir()


def test_the_commit_is_read_from_a_redirect_to_the_storage(silt, hub):
    with MockHub() as hub.storage:
        hub.files = hub.storage.files = dict(reversed(hub.files.items()))
        assert pull(silt).name == hub.commit


def test_a_file_name_cannot_leave_the_cache(silt, hub):
    hub.files["../../outside-Q4_0.gguf"] = b"x"
    assert "unsafe file name" in silt.error("pull", f"{REPOSITORY}:Q4_0")
    assert hub.downloads == []


def test_what_cannot_be_found_is_named(silt, hub):
    assert "does not exist" in silt.error("pull", "maker/other")
    assert "not a hub name" in silt.error("pull", "model")
    del hub.files["tokenizer.json"]
    assert "has no tokenizer.json" in silt.error("pull", REPOSITORY)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot download {REPOSITORY} from {url}" in silt.error("pull", REPOSITORY, env={"HF_ENDPOINT": url})
