"""A real S3-compatible server on loopback. `with s3_server() as s3:` gives a URL and the environment to reach it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

BUCKET = "engines"


def s3_environment(port: int) -> dict[str, str]:
    """Leaves botocore no reason to ask anything but this port: no AWS, no metadata service, no proxy, no profile."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@dataclass(frozen=True)
class S3:
    url: str
    """An empty bucket."""
    env: dict[str, str]
    fs: Any
    """An fsspec file system for looking at objects and tampering with them."""


@contextmanager
def s3_server() -> Iterator[S3]:
    """Meanwhile `os.environ` holds `env`, so child processes reach the server too."""
    moto_server = pytest.importorskip("moto.server")
    s3fs = pytest.importorskip("s3fs")
    server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        env = s3_environment(server.get_host_and_port()[1])
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
                patch.delenv(name)
            for name, value in env.items():
                patch.setenv(name, value)
            endpoint = env["AWS_ENDPOINT_URL"]
            fs = s3fs.S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True, use_listings_cache=False)
            # All of moto's servers in one process share their buckets.
            bucket = f"{BUCKET}-{os.urandom(4).hex()}"
            fs.mkdir(bucket)
            yield S3(f"s3://{bucket}", env, fs)
    finally:
        server.stop()
