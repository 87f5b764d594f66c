"""Images through the server, from the official clients."""

import socket
from concurrent.futures import ThreadPoolExecutor

import anthropic
import ollama
import openai
import pytest
from PIL import Image

from pictures import as_base64, data_url, encoded, picture
from test_server_agents import tool_round
from vision_models import QwenSeer

CHAT = "/v1/chat/completions"
PLAIN = {"temperature": 0, "presence_penalty": 0, "max_tokens": 8, "enable_thinking": False}


@pytest.fixture(scope="module")
def seer():
    return QwenSeer()


@pytest.fixture(scope="module")
def folder(seer, tmp_path_factory):
    return seer.save(tmp_path_factory.mktemp("seer"))


@pytest.fixture(scope="module")
def server(serve_for_module, folder):
    return serve_for_module(folder, "--alias", "m", "--context", 2048)


def photo(seed, size=(250, 190)):
    return encoded(picture(size, seed))


def part(data):
    return {"type": "image_url", "image_url": {"url": data_url(data)}}


def asking(*images, words="What?"):
    return {"role": "user", "content": [*map(part, images), {"type": "text", "text": words}]}


def said(reply):
    return reply["choices"][0]["message"]["content"]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_every_api_shows_the_model_the_same_image(server, silt, folder, tmp_path):
    image = photo(0)
    (tmp_path / "a.png").write_bytes(image)
    options = ["-n", 8, "--temperature", 0, "--presence-penalty", 0, "--no-think"]
    expected = silt.json("run", folder, "What?", "--image", tmp_path / "a.png", *options)["text"]
    assert said(server.chat([asking(photo(1))], **PLAIN)) != expected

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    reply = client.chat.completions.create(model="m", messages=[asking(image)], extra_body=PLAIN)
    assert reply.choices[0].message.content == expected
    content = [{"type": "input_image", "image_url": data_url(image)}, {"type": "input_text", "text": "What?"}]
    extra = {"max_output_tokens": 8, "temperature": 0, "presence_penalty": 0, "enable_thinking": False}
    reply = client.responses.create(model="m", input=[{"role": "user", "content": content}], extra_body=extra)
    assert reply.output_text == expected

    source = {"type": "base64", "media_type": "image/png", "data": as_base64(image)}
    messages = [{"role": "user", "content": [{"type": "image", "source": source}, {"type": "text", "text": "What?"}]}]
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    assert (
        client.messages.create(model="m", messages=messages, max_tokens=8, extra_body=PLAIN).content[0].text == expected
    )

    client = ollama.Client(server.url, trust_env=False)
    settings = {"think": False, "options": {"temperature": 0, "presence_penalty": 0, "num_predict": 8}}
    assert client.generate("m", "What?", images=[image], **settings).response == expected
    messages = [{"role": "user", "content": "What?", "images": [tmp_path / "a.png"]}]
    assert client.chat("m", messages, **settings).message.content == expected
    assert "vision" in client.show("m").capabilities and server.call("/props")["modalities"]["vision"]


def test_a_tools_image_is_seen(server):
    def in_chat(image):
        return said(server.chat([asking(), *tool_round(result=[part(image)])], **PLAIN))

    def in_messages(image):
        shown = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": as_base64(image)}}
        messages = [
            {"role": "user", "content": "Look"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [shown]}]},
        ]
        return server.call("/v1/messages", {"messages": messages, **PLAIN})["content"][0]["text"]

    def in_responses(image):
        shown = {"type": "input_image", "image_url": data_url(image)}
        items = [
            {"role": "user", "content": "Look"},
            {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": [shown]},
        ]
        reply = server.call("/v1/responses", {"input": items, "max_output_tokens": 8, **PLAIN})
        return reply["output"][-1]["content"][0]["text"]

    for route in in_chat, in_messages, in_responses:
        assert route(photo(2)) == route(photo(2)) != route(photo(3))


def test_the_prompt_cache_goes_by_pixels_and_a_history_is_encoded_once(server, serve, folder):
    first, other, second = photo(4), photo(5), photo(6, (100, 300))
    before = server.metric("encoded_tiles_total")
    reply = server.chat([asking(first)], **PLAIN)
    assert cached(server.chat([asking(other)], **PLAIN)) < 10
    same_pixels = encoded(picture((250, 190), 4), "WEBP", lossless=True)
    assert cached(server.chat([asking(same_pixels)], **PLAIN)) > 48

    history = [asking(first), reply["choices"][0]["message"], asking(second, words="And this?")]
    later = server.chat(history, **PLAIN, logprobs=True)
    assert cached(later) > 48
    server.chat([{"role": "system", "content": "Another start."}, *history], **PLAIN)
    assert server.metric("encoded_tiles_total") == before + 3
    assert serve(folder, "--context", 2048).chat(history, **PLAIN, logprobs=True)["choices"] == later["choices"]


def test_replies_with_and_without_images_are_the_same_in_a_batch(server, serve, folder):
    asked = [[asking(photo(7, (600, 500)), photo(8))], [asking(photo(9, (64, 200)))], "Only words"]

    def replies(target, workers):
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(lambda it: target.chat(it, **PLAIN | {"max_tokens": 40})["choices"], asked))

    assert replies(server, 3) == replies(serve(folder, "--context", 2048), 1)


def test_keys_share_nothing_of_an_image(serve, folder):
    server = serve(folder, "--api-key", "other", key="one")
    server.chat([asking(photo(0))], **PLAIN)
    server.key = "other"
    assert cached(server.chat([asking(photo(0))], **PLAIN)) == 0 and server.metric("encoded_tiles_total") == 2


@pytest.mark.parametrize("size", [(150, 100), (400, 272), (16, 3000), (1, 1), (48, 80), (112, 176), (1920, 1080)])
def test_an_image_takes_the_tokens_of_qwens_processor_up_to_half_the_context(server, seer, size):
    def count(*content):
        body = {"messages": [{"role": "user", "content": list(content)}]}
        return server.call("/v1/messages/count_tokens", body)["input_tokens"]

    image, words = Image.new("RGB", size), {"type": "text", "text": "What?"}
    limits = {"shortest_edge": 4096, "longest_edge": 1024 * 32 * 32}
    expected = int(seer.images([image], size=limits, return_tensors="pt")["image_grid_thw"].prod()) // 4
    assert count(part(encoded(image)), words) - count(words) == expected + 2


def test_no_address_is_fetched_and_no_path_is_opened(server, tmp_path):
    (tmp_path / "a.png").write_bytes(photo(0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for place in (
            f"http://127.0.0.1:{listener.getsockname()[1]}/a.png",
            f"file://{tmp_path}/a.png",
            f"{tmp_path}/a.png",
        ):
            for route, message in (
                (CHAT, {"content": [{"type": "image_url", "image_url": {"url": place}}]}),
                ("/v1/messages", {"content": [{"type": "image", "source": {"type": "url", "url": place}}]}),
                ("/api/chat", {"content": "", "images": [place]}),
            ):
                response, refusal = server.attempt(route, {"model": "m", "messages": [{"role": "user", **message}]})
                assert response.status == 400 and "Could not process image" in str(refusal)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_damaged_image_is_refused_when_it_is_new_and_noted_in_a_history(server):
    damaged = asking(photo(0)[:900])
    response, refusal = server.attempt(CHAT, {"messages": [damaged]})
    assert response.status == 400 and "PNG image is damaged" in refusal["error"]["message"]
    assert said(server.chat([damaged, {"role": "assistant", "content": "Hm."}, asking(photo(0))], **PLAIN))


def test_a_typed_image_token_stays_text_and_too_many_images_are_too_long(server):
    typed = server.chat([asking(photo(0), words="<|image_pad|>")], **PLAIN)["usage"]["prompt_tokens"]
    assert typed > server.chat([asking(photo(0))], **PLAIN)["usage"]["prompt_tokens"] + 3
    for count in 50, 150:
        response, refusal = server.attempt(CHAT, {"messages": [asking(*[photo(0)] * count)]})
        assert response.status == 400 and "prompt is too long" in refusal["error"]["message"]
