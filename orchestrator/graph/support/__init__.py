"""What each TensorRT release takes."""
