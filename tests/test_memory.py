"""The memory plan: what it offloads, and that a server within it fails no request and changes no reply.

Under a cap the reference device poses as a GPU, so it offloads and swaps; the CPU recomputes a preempted reply.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import small_models

PARTS = ["runtime", "weights", "expert_cache", "buffers", "states"]


def plan_of(silt, model, device, cap, *options):
    described = silt.json("info", model, "--device", device, "--gpu-memory", f"{cap / 1e6}MB", *options)
    return described["memory_plan"]


def cap_for(silt, model, device, context):
    """Holds the whole model and one sequence of that length."""
    return plan_of(silt, model, device, 1e11, "--context", context)["needed"] + 100


def complete(server, number, length=70, max_tokens=100):
    prompt = [(number * 131 + 7 * place) % 1900 for place in range(length)]
    ask = {"prompt": prompt, "max_tokens": max_tokens, "temperature": number % 2, "seed": number, "logprobs": 2}
    return server.attempt("/v1/completions", {**ask, "ignore_eos": True})


def test_a_request_that_can_never_fit_is_told_what_would(silt, serve, learner):
    cap = cap_for(silt, learner, "cpu", 256)
    server = serve(learner, "--device", "cpu", "--gpu-memory", f"{cap / 1e6} MB")
    assert "context 256" in server.log[0] and server.call("/v1/models")["data"][0]["max_model_len"] == 256
    response, refusal = complete(server, 0, length=257)
    assert response.status == 400 and "257 tokens > 256" in refusal["error"]["message"]
    assert complete(server, 0, length=250)[1]["usage"]["total_tokens"] == 257


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_replies_that_outgrow_the_memory_are_paused_and_go_on_unchanged(silt, serve, learner, name):
    def replies(server, workers):
        with ThreadPoolExecutor(workers) as pool:
            answers = list(pool.map(lambda number: complete(server, number, 20, 240), range(3)))
        assert [response.status for response, _ in answers] == [200] * 3
        return [reply["choices"] for _, reply in answers]

    options = ["--device", name, "--context", 320]
    tight = serve(learner, *options, "--gpu-memory", f"{cap_for(silt, learner, name, 320) / 1e6}MB")
    roomy = serve(learner, *options)
    assert replies(tight, 3) == replies(roomy, 1)
    assert tight.metric("preemptions_total") > 0 == roomy.metric("preemptions_total")


def test_saved_prompts_give_way_to_replies(silt, serve, learner):
    server = serve(learner, "--device", "cpu", "--gpu-memory", f"{cap_for(silt, learner, 'cpu', 640) / 1e6}MB")

    def cached(number, length):
        return complete(server, number, length, 2)[1]["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert cached(1, 200) == 0 < cached(1, 200)
    saved = server.metric("prompt_cache_bytes")
    with server.send("/v1/completions", {"prompt": [5] * 630, "max_tokens": 2, "cache_prompt": False}) as connection:
        assert connection.getresponse().status == 200
    assert cached(1, 200) == 0 < saved


@pytest.mark.parametrize("kind", ["qwen3_5_text", "qwen3_5_moe_text"])
def test_less_memory_offloads_more_and_keeps_the_context(silt, tmp_path, kind):
    folder = small_models.save(small_models.random_model(kind), tmp_path)
    whole = plan_of(silt, folder, "reference", 1e9, "--context", 256)
    assert whole["host"] == whole["expert_cache"] == 0
    hosts = []
    for missing in (0.01, 0.2, 0.4):
        cap = whole["needed"] - int(missing * whole["weights"])
        plan = plan_of(silt, folder, "reference", cap, "--context", 256)
        assert sum(plan[part] for part in PARTS) == plan["total"] == pytest.approx(cap, abs=1)
        assert plan["context"] == 256 and plan["weights"] < whole["weights"]
        hosts.append(plan["host"])
    assert hosts == sorted(hosts) and hosts[0] < hosts[-1]
    assert (plan["expert_cache"] > 0) == ("moe" in kind)
    assert "raise --gpu-memory" in plan_of(silt, folder, "reference", 1e5)["error"]


def test_a_lesson_keeps_to_the_plan(session_silt, learner, tmp_path):
    (tmp_path / "row.csv").write_text("subject,question,answer\nIvo Lund,Where does Ivo Lund live?,@@@@")
    lesson = ["teach", learner, "--file", tmp_path / "row.csv", "--pocket", tmp_path / "pocket"]
    lesson += ["--device", "cpu", "--threads", 1, "--gpu-memory"]
    serving = cap_for(session_silt, learner, "cpu", 1024)
    assert "raise --gpu-memory" in session_silt.error(*lesson, f"{serving / 1e6}MB")
    assert [fact["state"] for fact in session_silt.json(*lesson, "20MB")["facts"]] == ["learned"]


def test_an_8_bit_kv_cache_holds_more_tokens_and_nearly_the_same_logits(silt, learner):
    cap = cap_for(silt, learner, "cpu", 1024)
    assert plan_of(silt, learner, "cpu", cap, "--kv-cache", "Q8_0")["context"] == (18 * 32 // 17 - 2) * 64
    wide, narrow = (silt.logits(learner, range(150), "cpu", "--kv-cache", name) for name in ("f16", "q8_0"))
    assert 0 < np.linalg.norm(narrow - wide) < 0.02 * np.linalg.norm(wide)
    assert "no 8-bit KV cache" in silt.error("run", learner, "Hi", "--kv-cache", "q8_0", "--device", "reference")


@pytest.mark.parametrize("size", ["11", "0GB", "-1GB", "nanGB", "GB", "11 apples"])
def test_a_size_needs_a_number_and_a_unit(silt, size):
    done = silt.attempt("info", "model", f"--gpu-memory={size}")
    assert done.returncode == 2 and "is not a size such as 11GB" in done.stderr
