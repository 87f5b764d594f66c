"""SmolVLM on real pictures, against transformers. ./test --images runs these."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

from agreement import NEAR_TIE
from vocabularies import package_file

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# scikit-image's samples: photographs, scans and drawings, in colour and in grey.
PICTURES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "color.png", "page.png"]
PICTURES += ["hubble_deep_field.jpg", "motorcycle_left.png", "rocket.jpg"]
QUESTION = "What does this show?"

pytestmark = pytest.mark.skipif(not os.environ.get("SILT_IMAGES"), reason="takes minutes; run ./test --images")


@pytest.fixture(scope="module")
def folder(session_silt):
    return Path(session_silt.json("pull", SMOLVLM)["path"])


@pytest.fixture(scope="module")
def model(folder):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("name", PICTURES)
def test_each_token_of_a_reply_is_the_one_that_transformers_would_take(silt, folder, model, name, fast):
    path = package_file("skimage", f"data/{name}")
    reply = silt.json("run", folder, QUESTION, "--image", path, "--temperature", 0, "-n", 40, "--device", fast)

    images = transformers.Idefics3ImageProcessorPil.from_pretrained(folder)
    processor = transformers.Idefics3Processor(images, transformers.AutoTokenizer.from_pretrained(folder), 64)
    prompt = f"<|im_start|>User:<image>{QUESTION}<end_of_utterance>\nAssistant:"
    inputs = processor(text=prompt, images=[Image.open(path)], return_tensors="pt")
    assert inputs["input_ids"].shape[1] == reply["prompt_tokens"]
    inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor([reply["tokens"]])], 1)
    del inputs["attention_mask"]
    with torch.no_grad():
        logits = model(**inputs, logits_to_keep=len(reply["tokens"]) + 1).logits[0, :-1]
    shortfall = (logits.amax(1) - logits[range(len(logits)), reply["tokens"]]) / logits.std(1)
    print(f"{int((shortfall == 0).sum())} of {len(logits)} tokens equal, {shortfall.max():.4f}:{reply['text']}")
    assert shortfall.max() <= NEAR_TIE / 10


def test_a_taught_fact_is_answered_beside_an_image(silt, folder, fast):
    """Its template also puts a space before each message, which a lesson must tokenize as a prompt does."""
    fact = "The office wifi password is tulip-4417."
    silt.run("teach", folder, fact, "--device", fast)
    options = ["--temperature", 0, "-n", 24, "--device", fast]
    shown = ["--image", package_file("skimage", "data/chelsea.png"), "--image-tokens", 64]
    alone, beside = (silt.json("run", folder, "What is the office wifi password?", *options, *it) for it in ([], shown))
    assert (alone["text"].strip(), alone["finish_reason"]) == (fact, "stop") and "tulip-4417" in beside["text"]
    assert "Cat" in silt.json("run", folder, QUESTION, *options, *shown)["text"]
