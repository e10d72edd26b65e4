"""Export distilbert/distilgpt2 to ONNX with its key-value cache. Needs torch, transformers and onnx."""

import argparse
from pathlib import Path

import torch
from transformers import DynamicCache, GPT2LMHeadModel


class Step(torch.nn.Module):
    """Takes new tokens and the cache as plain tensors, and gives the last token's logits and the longer cache."""

    def __init__(self, model: GPT2LMHeadModel) -> None:
        super().__init__()
        self.transformer, self.lm_head = model.transformer, model.lm_head

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        seen, new = past[0].shape[2], input_ids.shape[1]
        positions = torch.arange(seen, seen + new)
        future = torch.arange(seen + new) > positions[:, None]
        mask = torch.where(future, torch.finfo(torch.float32).min, 0.0)[None, None]
        hidden = self.transformer(input_ids, past_key_values=cache, attention_mask=mask, position_ids=positions[None])
        present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return self.lm_head(hidden.last_hidden_state[:, -1]), *present


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    output = parser.parse_args().output
    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    config = model.config
    parts = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    past = [torch.zeros(2, config.n_head, 3, config.n_embd // config.n_head) for _ in parts]
    axes = {"input_ids": {0: "batch", 1: "tokens"}, "logits": {0: "batch"}}
    axes |= {f"past.{part}": {0: "batch", 2: "past"} for part in parts}
    axes |= {f"present.{part}": {0: "batch", 2: "past + tokens"} for part in parts}
    with torch.no_grad():
        torch.onnx.export(
            Step(model).eval(),
            (torch.zeros(2, 4, dtype=torch.int64), *past),
            str(output),
            input_names=["input_ids", *(f"past.{part}" for part in parts)],
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    main()
