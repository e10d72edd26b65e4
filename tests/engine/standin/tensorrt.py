"""Classic TensorRT's stand-in, absent unless STANDIN_VERSION names a classic version."""

from standin_trt import install

install(__name__)
