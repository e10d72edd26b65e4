"""Builds many models in one process, and prints those that fail. Reads their paths and input shapes as JSON."""

import json
import sys

import tensorrt_rtx as trt


class Logger(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors = []

    def log(self, severity, message):
        if int(severity) <= int(trt.ILogger.ERROR):
            self.errors.append(" ".join(message.split()))


def builds(builder, logger, path, shapes):
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = trt.OnnxParser(network, logger)
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    profile = builder.create_optimization_profile()
    for name, shape in shapes.items():
        profile.set_shape(name, shape, shape, shape)
    config.add_optimization_profile(profile)
    return parser.parse_from_file(path) and builder.build_serialized_network(network, config) is not None


if __name__ == "__main__":
    jobs, logger = json.load(sys.stdin), Logger()
    builder = trt.Builder(logger)
    for path, shapes in jobs.items():
        logger.errors.clear()
        if not builds(builder, logger, path, shapes):
            print(path.split("/")[-2], logger.errors[:1], flush=True)
    print(len(jobs), "tried")
