"""Random MTP heads, which transformers runs, and the layouts that they are stored in."""

import copy
import json
import sys

import torch
from safetensors.torch import save_file
from transformers.modeling_layers import MtpLayer, MtpLayerHC

import gguf_files
import qwen4_files
import small_models
from train_head import add_to_folder, as_stored


class Head:
    def __init__(self, model):
        self.model, self.config = model, copy.deepcopy(model.config)
        self.has_streams = hasattr(self.config, "hc_count")
        self.config.layer_types = [model.config.layer_types[-1]]
        self.config.num_hidden_layers, self.config.ple_layer_ids = 1, []
        block = type(model.model.layers[-1])
        self.module = sys.modules[block.__module__]
        norm = getattr(self.module, block.__name__.replace("DecoderLayer", "RMSNorm"))
        if self.has_streams:
            self.layer = MtpLayerHC(self.config, block, norm, type(model.model.hyper_connection_mixer), 0)
        else:
            self.layer = MtpLayer(self.config, block, norm, 0)
        torch.manual_seed(1)
        for name, tensor in self.layer.eval().requires_grad_(False).named_parameters():
            small_models.randomise(name, tensor, True)
        self.layer.mtp_block.self_attn.o_proj.weight.mul_(8)  # so that wrong keys show

    def with_state(self, owner, run):
        """What `run` gives, and the hidden state that a head takes from it."""
        if not self.has_streams:
            return (out := run()), out
        streams = []
        with owner.hyper_connection_mixer.register_forward_pre_hook(lambda _, given: streams.extend(given)):
            return run(), streams[0]

    def run(self, states, tokens):
        embedded = self.model.model.embed_tokens(torch.tensor([tokens]))
        places = torch.arange(len(tokens))[None]
        turns = self.model.model.rotary_emb(embedded, places.expand(3, -1, -1))
        mask = torch.full([1, 1, len(tokens), len(tokens)], -torch.inf).triu(1)
        if self.has_streams:
            mask = self.module.create_compression_mask(self.config, embedded, attention_mask=None, cache=None)
        return self.with_state(self.layer, lambda: self.layer(embedded, states, turns, mask, places, None))

    def logits(self, tokens, drafts=()):
        """A row for each of the tokens and drafts but the first."""
        text = self.model.model
        _, states = self.with_state(text, lambda: text(torch.tensor([tokens[:-1]]), use_cache=False).last_hidden_state)
        out, own = self.run(states, tokens[1:])
        for count in range(1, len(drafts) + 1):
            states = torch.cat([states, own[:, -1:]], 1)
            out, own = self.run(states, [*tokens[1:], *drafts[:count]])
        return self.model.lm_head(out[0]).numpy()

    def save(self, folder):
        return add_to_folder(self.layer, small_models.save(self.model, folder))

    def save_as_mlx_drafter(self, folder):
        folder.mkdir()
        shifted = {name: value + (value.ndim == 1) for name, value in as_stored(self.layer).items()}
        save_file(shifted, folder / "model.safetensors", {"format": "mlx"})
        config = {"model_type": "qwen3_5_mtp", "text_config": self.model.config.to_dict()}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def model_gguf(self):
        return (qwen4_files if hasattr(self.config, "num_experts") else gguf_files).convert(self.model)

    def block_tensors(self):
        """With a GGUF's names and values, and without a block's prefix."""
        tensors = {}
        for name, value in self.layer.mtp_block.state_dict().items():
            parts = qwen4_files.parts_of(f"model.layers.0.{name}", value.numpy(), self.config, False)
            tensors |= {qwen4_files.gguf_name(part).removeprefix("blk.0."): it for part, it in parts.items()}
        return tensors

    def to_gguf(self, alone=False):
        own = {name: value + (value.ndim == 1) for name, value in self.layer.state_dict().items()}
        renamed = {"enorm": own["enorm.weight"], "hnorm": own["hnorm.weight"]}
        if self.has_streams:
            renamed["eh_proj"] = torch.cat([own["e_proj.weight"], own["h_proj.weight"]], 1)
            mixer = {"norm": "hc_norm", "down": "input_mix_weight_down", "up": "input_mix_weight_up"}
            renamed |= {f"hc_head_{new}": own[f"hyper_connection_mixer.{old}.weight"] for new, old in mixer.items()}
        else:
            renamed |= {"eh_proj": own["eh_proj.weight"], "shared_head_norm": own["post_norm.weight"]}
        block = self.block_tensors() | {f"nextn.{name}.weight": value.numpy() for name, value in renamed.items()}
        file = self.model_gguf()
        file.settings |= {"{arch}.block_count": 5, "{arch}.nextn_predict_layers": 1}
        file.tensors = {name: value for name, value in file.tensors.items() if not (alone and name.startswith("blk"))}
        file.tensors |= {f"blk.4.{name}": value for name, value in block.items()}
        return file

    def to_ollama(self):
        """Its layer has a GGUF's names, but a tensor for each expert, and no norm has 1 added."""
        file = self.model_gguf()
        file.tensors |= {
            f"mtp.{name}": it.numpy() for name, it in as_stored(self.layer).items() if "layers" not in name
        }
        for name, value in self.block_tensors().items():
            if name.endswith("_exps.weight"):
                part = name.split("_")[1]
                file.tensors |= {f"mtp.layers.0.mlp.experts.{at}.{part}_proj.weight": it for at, it in enumerate(value)}
            else:
                file.tensors[f"mtp.layers.0.{name}"] = value - name.endswith("norm.weight")
        return file
