"""TensorRT-RTX's stand-in, absent unless STANDIN_VERSION names one of its versions."""

from standin_trt import install

install(__name__)
