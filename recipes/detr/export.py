"""Export facebook/detr-resnet-50 to ONNX, for one 480x640 image. Needs torch, transformers and onnx."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig, logging

REPOSITORY = "facebook/detr-resnet-50"
STORED_BACKBONE = "model.backbone.conv_encoder.model"
COCO_LABELS = 91


def backbone_units(resnet: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, str, str]]:
    """Yields each convolution-and-norm unit, with the names that the checkpoint has for its two parts."""
    yield resnet.embedder.embedder, "conv1", "bn1"
    for number, stage in enumerate(resnet.encoder.stages, start=1):
        yield stage.layers[0].shortcut, f"layer{number}.0.downsample.0", f"layer{number}.0.downsample.1"
        for position, bottleneck in enumerate(stage.layers):
            for index, unit in enumerate(bottleneck.layer, start=1):
                yield unit, f"layer{number}.{position}.conv{index}", f"layer{number}.{position}.bn{index}"


def load() -> DetrForObjectDetection:
    """The checkpoint's backbone is timm's ResNet-50. Filling transformers' equal one saves timm and torchvision."""
    logging.set_verbosity_error()  # Otherwise it lists the backbone's weights as missing.
    config = DetrConfig(backbone_config=ResNetConfig(out_indices=[4]), num_labels=COCO_LABELS)
    model = DetrForObjectDetection.from_pretrained(REPOSITORY, config=config, attn_implementation="eager")
    with safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "pt") as checkpoint:
        for unit, convolution, norm in backbone_units(model.model.backbone.model):
            for module, name in ((unit.convolution, convolution), (unit.normalization, norm)):
                for key, tensor in module.state_dict().items():
                    tensor.copy_(checkpoint.get_tensor(f"{STORED_BACKBONE}.{name}.{key}"))
    return model


class Detector(torch.nn.Module):
    """Leaves out the hidden states that the model returns beside its detections."""

    def __init__(self) -> None:
        super().__init__()
        self.detr = load()

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        detections = self.detr(pixel_values)
        return detections.logits, detections.pred_boxes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        torch.onnx.export(
            Detector().eval(),
            (torch.zeros(1, 3, 480, 640),),
            str(output),
            input_names=["pixel_values"],
            output_names=["logits", "pred_boxes"],
            opset_version=16,
            dynamo=False,
        )


if __name__ == "__main__":
    main()
