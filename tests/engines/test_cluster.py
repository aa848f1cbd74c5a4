import pytest
import torch

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.engines.cluster import cluster_address, for_cluster
from fedgen_app.engines.processes import free_port


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("127.0.0.1:{port}", "refused"),
        ("ray://127.0.0.1:{port}", "refused"),
        ("127.0.0.1", "not HOST:PORT"),
        ("127.0.0.1:six", "integer"),
    ],
)
def test_an_absent_cluster_is_refused_at_once(tmp_path, monkeypatch, address, cause):
    monkeypatch.setenv("RAY_ADDRESS", address.format(port=free_port()))
    with pytest.raises(FedGenError, match=f"no cluster answers there: .*{cause}.*unset it"):
        fedgen_app.run(out=tmp_path / "out", engine="ray")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("value", "found"), [("", None), ("local", None), ("auto", "auto")])
def test_which_addresses_name_a_cluster(monkeypatch, value, found):
    monkeypatch.setenv("RAY_ADDRESS", value)
    assert cluster_address() == found


def test_a_cluster_is_joined_with_the_users_own_ray_settings(monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", "theirs")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    quiet = {"RAY_USAGE_STATS_ENABLED": "0"}
    private = quiet | {"RAY_TMPDIR": "ours", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    assert for_cluster(private) == quiet | {"RAY_TMPDIR": "theirs"}


def test_a_share_of_no_gpu_is_refused(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FedGenError, match="--gpu-share needs a CUDA device"):
        fedgen_app.run(out=tmp_path / "out", engine="ray", gpu_share=0.5)
