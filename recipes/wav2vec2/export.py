"""Export facebook/wav2vec2-base-960h to ONNX, for sound of any length. Needs torch, transformers and onnx."""

import argparse
from pathlib import Path

import torch
from transformers import Wav2Vec2ForCTC


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    output = parser.parse_args().output
    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h", attn_implementation="eager")
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            (torch.zeros(1, 16000),),
            str(output),
            input_names=["sound"],
            output_names=["logits"],
            dynamic_axes={"sound": {1: "samples"}, "logits": {1: "frames"}},
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    main()
