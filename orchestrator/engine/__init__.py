"""All that touches TensorRT or CUDA, which happens in a child process."""
