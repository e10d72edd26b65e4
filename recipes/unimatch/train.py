"""Train the example flow network on generated scenes for a fixed time, and export it to ONNX."""

import argparse
import time
from pathlib import Path

import onnx
import torch
from evaluate import HEIGHT, WIDTH, EndPointError, evaluate, real_pair
from network import STRIDE, Estimate, FlowNetwork
from scenes import Batch, Scenes
from torch import Tensor
from torch.nn import functional

WARM_UP_STEPS = 100
REPORT_SECONDS = 10


def end_point_error(flow: Tensor, truth: Tensor) -> Tensor:
    return torch.linalg.vector_norm(flow - truth, dim=1).mean()


def matching_loss(correlation: Tensor, flow: Tensor, visible: Tensor) -> Tensor:
    """Cross-entropy against the four cells around each true match, weighted so that their mean is that match.

    It teaches the features to match long before the flow loss alone would. `flow` is in cells.
    """
    rows, columns = flow.shape[2:]
    x = (flow[:, 0] + torch.arange(columns, device=flow.device)).clamp(0, columns - 1.001).flatten(1)
    y = (flow[:, 1] + torch.arange(rows, device=flow.device)[:, None]).clamp(0, rows - 1.001).flatten(1)
    corner, across, down = y.long() * columns + x.long(), x.frac(), y.frac()
    cells = torch.stack([corner, corner + 1, corner + columns, corner + columns + 1], dim=-1)
    weights = torch.stack([(1 - across) * (1 - down), across * (1 - down), (1 - across) * down, across * down], dim=-1)
    entropy = -(correlation.log_softmax(-1).gather(-1, cells) * weights).sum(-1)
    return (entropy * visible.flatten(1)).mean()


def training_loss(estimate: Estimate, batch: Batch) -> Tensor:
    coarse = functional.avg_pool2d(batch.flow, STRIDE) / STRIDE
    visible = functional.avg_pool2d(batch.visible.float(), STRIDE)
    return (
        functional.l1_loss(estimate.flow, batch.flow) * 0.5
        + functional.l1_loss(estimate.matched, coarse) * 0.5
        + matching_loss(estimate.correlation, coarse, visible)
    )


def train(network: FlowNetwork, scenes: Scenes, seconds: float, batch_size: int, peak_rate: float) -> None:
    """The learning rate follows the clock, so that it has run down when the time is up on any machine."""
    on_gpu = scenes.device.type == "cuda"
    optimizer = torch.optim.AdamW(network.parameters(), peak_rate, betas=(0.9, 0.98), weight_decay=0.02)
    network.train()
    start, step, next_report = time.monotonic(), 0, 0.0
    while (elapsed := time.monotonic() - start) < seconds:
        step += 1
        optimizer.param_groups[0]["lr"] = peak_rate * min(step / WARM_UP_STEPS, 1, (1 - elapsed / seconds) / 0.6)
        batch = scenes.batch(batch_size)
        with torch.autocast(scenes.device.type, torch.bfloat16, enabled=on_gpu):
            estimate = network.estimate(batch.left, batch.right)
        loss = training_loss(estimate, batch)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        if elapsed >= next_report:
            next_report = elapsed + REPORT_SECONDS
            error = end_point_error(estimate.flow.detach(), batch.flow)
            print(f"{elapsed:4.0f} s  step {step:5}  loss {loss.item():6.3f}  error {error.item():5.2f} px", flush=True)
    print(f"Trained for {step} steps of {batch_size} pairs")


@torch.no_grad()
def held_out_error(network: FlowNetwork, scenes: Scenes, count: int) -> EndPointError:
    network.eval()
    model = no_motion = 0.0
    for _ in range(count):
        batch = scenes.batch(1)
        model += end_point_error(network(batch.left, batch.right), batch.flow).item()
        no_motion += end_point_error(torch.zeros_like(batch.flow), batch.flow).item()
    return EndPointError(model / count, no_motion / count)


def export(network: FlowNetwork, path: Path) -> None:
    """Opset 16 has no LayerNormalization, so each one is written as separate operators."""
    pair = real_pair()
    torch.onnx.export(
        network.cpu().eval(),
        tuple(torch.from_numpy(image) for image in pair.values()),
        str(path),
        input_names=list(pair),
        output_names=["flow"],
        opset_version=16,
        dynamo=False,
    )
    # The exporter loses track of sizes at the upsampler's padding, and would declare the output dynamic.
    model = onnx.load(path)
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("flow", onnx.TensorProto.FLOAT, [1, 2, HEIGHT, WIDTH])
    )
    onnx.save(model, path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="ONNX file; a .pt checkpoint is saved beside it")
    parser.add_argument("--seconds", type=float, default=200, help="training time; 0 with --resume only exports")
    parser.add_argument("--resume", type=Path, metavar="CHECKPOINT", help="start from these weights")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--textures", type=int, default=512, help="how many textures the scenes are made of")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(arguments.seed)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.enable_cudnn_sdp(False)  # It compiles kernels at run time, which a short run cannot afford.
    arguments.output.parent.mkdir(parents=True, exist_ok=True)

    network = FlowNetwork(HEIGHT, WIDTH).to(device)
    if arguments.resume:
        network.load_state_dict(torch.load(arguments.resume, map_location=device, weights_only=True))
    scenes = Scenes(HEIGHT, WIDTH, arguments.textures, device, arguments.seed)
    train(network, scenes, arguments.seconds, arguments.batch_size, arguments.learning_rate)
    torch.save(network.state_dict(), arguments.output.with_suffix(".pt"))

    held_out = Scenes(HEIGHT, WIDTH, max(arguments.textures // 8, 2), device, arguments.seed + 1)
    print(f"Held-out scenes: {held_out_error(network, held_out, 4 * arguments.batch_size)}", flush=True)
    export(network, arguments.output)
    print(f"Wrote {arguments.output} ({arguments.output.stat().st_size / 1e6:.2f} MB)")
    print(f"Real pair: {evaluate(arguments.output)}")


if __name__ == "__main__":
    main()
