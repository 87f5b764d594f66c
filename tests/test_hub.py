"""Downloads, against a mock of the hub."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest

from mock_hub import REPOSITORY, MockHub

WEIGHTS = "model.safetensors"
CONTENT = bytes(range(251)) * 4000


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
    hub.files = {name: name.encode() for name in ["m-Q4_K_S.gguf", "mmproj-Q4_K_M.gguf", "m-Q8_0.gguf", *parts]}
    assert pull(silt, f"{REPOSITORY}:q4_k_m").read_text() == parts[0]
    assert [download.name for download in hub.downloads] == parts
    assert "m-Q8_0.gguf" in silt.error("pull", f"{REPOSITORY}:Q2_K")
    assert "choose one" in silt.error("pull", REPOSITORY)


def test_broken_connections_are_taken_up_again(silt, hub):
    hub.faults = [first(1000), first(300_000)]
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT
    assert hub.offsets(WEIGHTS) == [0, 1000, 301_000]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_the_next_run_resumes_a_failed_download(silt, hub, honours_ranges):
    hub.faults = [first(400_000), 503]
    assert "HTTP 503" in silt.error("info", REPOSITORY)
    assert "HF_HUB_OFFLINE" in silt.error("info", REPOSITORY, env={"HF_HUB_OFFLINE": 1})
    hub.honours_ranges = honours_ranges
    assert (pull(silt) / WEIGHTS).read_bytes() == CONTENT
    assert hub.offsets(WEIGHTS)[-1] == (400_000 if honours_ranges else 0)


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
