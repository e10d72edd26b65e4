import pytest

from tests.e2e import forks


@pytest.fixture(scope="session")
def host_memos(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(scope="module", autouse=True)
def _one_probe(host_memos):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(forks.MEMOS, str(host_memos))
        patch.setattr(forks.local, "probe_host", forks.probe_once)
        yield
