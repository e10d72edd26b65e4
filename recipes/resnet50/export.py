"""Export microsoft/resnet-50 to ONNX, with a dynamic batch of 224x224 images. Needs torch, transformers and onnx."""

import argparse
from pathlib import Path

import torch
from transformers import ResNetForImageClassification


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            (torch.zeros(1, 3, 224, 224),),
            str(output),
            input_names=["pixel_values"],
            output_names=["logits"],
            dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    main()
