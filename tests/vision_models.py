"""Small random models that see, made with transformers, and their towers in other programs' layouts."""

import json

import gguf
import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

import gguf_files
import small_models
import vocabularies

# As in the released towers, neither a head's size (72) nor the MLP's is a multiple of 32.
QWEN_TOWER = {"depth": 2, "hidden_size": 288, "num_heads": 4, "intermediate_size": 208, "num_position_embeddings": 36}
IDEFICS_TOWER = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 96}
COLOURS = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.3, 0.4]}
IDEFICS_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<|im_end|>{% endfor %}assistant:"
)


def randomise_tower(tower):
    for name, tensor in tower.named_parameters():
        if tensor.ndim > 1:
            tensor.normal_(0, 1 / tensor[0].numel() ** 0.5)
        else:
            tensor.normal_(1 if name.endswith("weight") else 0, 0.2)
        tensor.copy_(tensor.bfloat16())


class Seer:
    """`text` is the language model alone, and `whole` has it and the tower."""

    def join(self, text, config, name):
        self.text = text
        self.whole = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
        self.whole.eval().requires_grad_(False)
        randomise_tower(self.whole)
        getattr(self.whole.model, name).load_state_dict(text.model.state_dict())
        self.whole.lm_head.load_state_dict(text.lm_head.state_dict())

    def save(self, folder):
        small_models.save(self.whole, folder)
        self.images.save_pretrained(folder)
        return vocabularies.save_tokenizer(self.tokenizer, folder)

    def logits(self, inputs):
        with torch.no_grad():
            return self.whole(**inputs, use_cache=False).logits[0].numpy()

    def text_gguf(self, folder):
        return gguf_files.add_tokenizer(gguf_files.convert(self.text), folder)

    def mmproj(self):
        """As llama.cpp's converter writes it, with the names that the gguf package gives."""
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 2)
        settings = {"block_count": 2, "patch_size": 16, "projection_dim": self.text.config.hidden_size}
        settings |= COLOURS | self.mmproj_settings | {"attention.layer_norm_epsilon": 1e-6}
        file = gguf_files.Gguf("clip", {f"clip.vision.{key}": value for key, value in settings.items()})
        file.settings["clip.projector_type"] = self.projector_type
        for name, tensor in self.tower_tensors().items():
            named = name if name.startswith(("v.", "mm.")) else names.get_name(name, (".weight", ".bias"))
            file.tensors[named] = tensor.numpy().copy()
        return file


class QwenSeer(Seer):
    projector_type = "qwen3vl_merger"
    mmproj_settings = {"attention.head_count": 4, "spatial_merge_size": 2, "image_min_pixels": 4096}

    def __init__(self, tower=None, **settings):
        self.tokenizer = vocabularies.qwen_tokenizer(2000)
        text = small_models.model_for(self.tokenizer, **settings)
        for name, tensor in text.named_parameters():  # so that the image decides the reply
            tensor.mul_(8 if name.endswith("o_proj.weight") else 1)
        self.pad = self.tokenizer.token_to_id("<|image_pad|>")
        config = transformers.AutoConfig.for_model(
            text.config.model_type.removesuffix("_text"),
            text_config=text.config.to_dict(),
            vision_config=QWEN_TOWER | {"out_hidden_size": text.config.hidden_size} | (tower or {}),
            image_token_id=self.pad,
        )
        self.join(text, config, "language_model")
        size = {"shortest_edge": 4096, "longest_edge": 16_777_216}
        self.images = transformers.Qwen2VLImageProcessorPil(size=size, patch_size=16, **COLOURS)

    def inputs(self, prompt, images):
        """The prompt has one pad for each image."""
        seen = self.images(images, return_tensors="pt")
        counts = iter(seen["image_grid_thw"].prod(1) // 4)
        plain = self.tokenizer.encode(prompt).ids
        tokens = torch.tensor([[it for token in plain for it in [token] * (next(counts) if token == self.pad else 1)]])
        return {**seen, "input_ids": tokens, "mm_token_type_ids": (tokens == self.pad).int()}

    def tower_tensors(self):
        tensors = {f"visual.{name}": value for name, value in self.whole.model.visual.state_dict().items()}
        frames = tensors.pop("visual.patch_embed.proj.weight").unbind(2)
        tensors["v.patch_embd.weight"], tensors["v.patch_embd.weight.1"] = frames
        for old, new in ("norm", "v.post_ln"), ("linear_fc1", "mm.0"), ("linear_fc2", "mm.2"):
            tensors |= {f"{new}.{part}": tensors.pop(f"visual.merger.{old}.{part}") for part in ("weight", "bias")}
        return tensors

    def ollama_gguf(self, folder):
        """With the tower in the model's own file."""
        file = self.text_gguf(folder)
        settings = {"block_count": 2, "patch_size": 16, "attention.head_count": 4, "shortest_edge": 4096} | COLOURS
        file.settings |= {"{arch}.vision." + key: value for key, value in settings.items()}
        for name, tensor in self.whole.model.visual.state_dict().items():
            for old, new in ("patch_embed.proj", "patch_embed"), ("blocks", "blk"), ("attn.proj", "attn_out"):
                name = name.replace(old, new)
            values = tensor.flatten(0, 1).numpy() if tensor.ndim == 5 else tensor.numpy()
            if "attn.qkv" in name:
                parts = zip("qkv", np.split(values, 3), strict=True)
                file.tensors |= {"v." + name.replace("attn.qkv", f"attn_{part}"): it for part, it in parts}
            else:
                file.tensors[f"v.{name}"] = values
        return file


class IdeficsSeer(Seer):
    projector_type = "idefics3"
    mmproj_settings = {
        "attention.head_count": 2,
        "image_size": 64,
        "preproc_image_size": 192,
        "projector.scale_factor": 2,
    }

    def __init__(self):
        self.tokenizer = vocabularies.qwen_tokenizer(2000)
        places = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
        added = ["<fake_token_around_image>", "<image>", "<end_of_utterance>", "<global-img>", *places]
        self.tokenizer.add_special_tokens([tokenizers.AddedToken(text, normalized=False) for text in added])
        text = small_models.model_for(self.tokenizer, kind="llama")
        config = transformers.Idefics3Config(
            text_config=text.config.to_dict(),
            vision_config=IDEFICS_TOWER | {"image_size": 64, "patch_size": 16},
            image_token_id=self.tokenizer.token_to_id("<image>"),
            scale_factor=2,
            pad_token_id=0,
        )
        self.join(text, config, "text_model")
        sizes = {"size": {"longest_edge": 192}, "max_image_size": {"longest_edge": 64}}
        self.images = transformers.Idefics3ImageProcessorPil(**sizes, **COLOURS)

    def save(self, folder):
        (super().save(folder) / "chat_template.jinja").write_text(IDEFICS_TEMPLATE)
        return folder

    def inputs(self, prompt, images):
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=self.tokenizer)
        processor = transformers.Idefics3Processor(self.images, tokenizer, image_seq_len=4)
        return dict(processor(text=prompt, images=[images], return_tensors="pt"))

    def tower_tensors(self):
        return {name: value for name, value in self.whole.state_dict().items() if "vision" in name or "connec" in name}


def as_mlx(folder):
    """Renames a Qwen's tower as mlx-vlm does, which has a convolution's channel last."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.startswith("model.visual.")]:
        value = tensors.pop(name)
        tensors[name.replace("model.visual", "vision_tower")] = value.movedim(1, -1) if value.ndim == 5 else value
    save_file({name: value.contiguous() for name, value in tensors.items()}, folder / "model.safetensors")
    return folder


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
