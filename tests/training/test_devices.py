"""Check what a GPU needs. The `meta` device stands in for one, and a real one joins if present."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fedgen_app
from fedgen_app.common.determinism import make_deterministic
from fedgen_app.common.errors import FedGenError
from fedgen_app.models.networks import MLP
from fedgen_app.training import devices
from fedgen_app.training.batches import LocalWork, Rows
from fedgen_app.training.trainer import ClientJob, Trainer
from tests.tables import patients, three_sites
from tests.training import cases
from tests.training.cases import FEATURE_OF, NETWORKS, OBJECTIVES, make_config, make_state, train

ACCELERATOR = devices.choose_device("mps" if torch.backends.mps.is_available() else "auto")
needs_accelerator = pytest.mark.skipif(ACCELERATOR.type == "cpu", reason="no accelerator")
needs_cuda = pytest.mark.skipif(ACCELERATOR.type != "cuda", reason="no CUDA device")
PATHS = [("mlp", "fused"), *((kind, "batched") for kind in ("mlp", "cnn", "image-cnn", "gru"))]
PATHS += [("cnn", "lone")]
EVERY_PART = OBJECTIVES["fedgen"] | OBJECTIVES["fedprox"] | OBJECTIVES["weighted-classes"]
TASKS = {"classification": {}, "regression": {"label": "cost", "task": "regression"}}
TASKS |= {"survival": {"label": "cost > 0", "duration": "dose"}}
TRANSFERS = {"_to_copy", "copy_", "lift_fresh"}
NEED_VALUES = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2"}


class TransferCounter(TorchDispatchMode):
    """Count transfers to and from a device, and fail where a CPU tensor strays onto it."""

    def __init__(self):
        super().__init__()
        self.transfers, self.on_device = 0, Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name, keywords = operation.overloadpacket.__name__, keywords or {}
        with self:  # inference mode hands over `to` and `item` whole
            if (result := operation.decompose(*arguments, **keywords)) is not NotImplemented:
                return result
        tensors = [each for each in tree_leaves([arguments, keywords]) if torch.is_tensor(each)]
        # A scalar may be on the CPU, as it is passed by value.
        used = {each.device.type for each in tensors if each.ndim or not each.is_cpu}
        assert len(used) < 2 or name in TRANSFERS, f"{name} got a tensor from the CPU"
        target = keywords.get("device") if name == "_to_copy" else None
        used |= {target.type} if target else set()
        if used - {"cpu"}:
            # Only a CPU tensor that is converted as it leaves may hold doubles.
            kept = tensors[1:] if tensors and tensors[0].is_cpu and target else tensors
            made = keywords.get("dtype") or (tensors[0].dtype if target else None)
            dtypes = {made, *(each.dtype for each in kept if each.ndim)}
            assert torch.float64 not in dtypes, f"{name} needs double precision, which MPS lacks"
            self.on_device[name] += 1
            self.transfers += len(used) > 1 or name in {"lift_fresh", *NEED_VALUES}
        if used == {"meta", "cpu"} and tensors[0].is_meta and target:
            return torch.zeros(tensors[0].shape, dtype=tensors[0].dtype)  # it holds no values
        return operation(*arguments, **keywords)


def train_on(device, kind, stacking, work, optimizer="adam"):
    torch.manual_seed(0)
    build, time = NETWORKS[kind]
    network = build()
    rows = [each.rows for each in cases.make_jobs([20, 9], time, torch.float32)]
    rows = [Rows(each.inputs.to(device), each.targets.to(device)) for each in rows]
    jobs = [ClientJob(each, seed) for seed, each in enumerate(rows)]
    start, config = make_state(network, EVERY_PART), make_config(EVERY_PART, work, optimizer)
    return train(network.to(device), stacking, start, jobs, config, FEATURE_OF.to(device))


@pytest.mark.parametrize(("kind", "stacking"), PATHS)
@pytest.mark.parametrize("device", ["meta", pytest.param(ACCELERATOR, marks=needs_accelerator)])
def test_no_step_moves_a_number_to_or_from_the_device(device, kind, stacking):
    transfers = []
    for epochs in (1, 2):
        with TransferCounter() as counter:
            train_on(device, kind, stacking, LocalWork(8, epochs))
        transfers.append(counter.transfers)
    assert transfers[0] == transfers[1] > 0


def test_the_check_sees_a_stray_tensor_and_a_value_read_back():
    there = torch.ones(2, device="meta")
    with TransferCounter() as counter:
        there.tolist()
        assert counter.transfers == 1
        with pytest.raises(AssertionError, match="from the CPU"):
            there[torch.tensor([0])]


@pytest.mark.parametrize("strategy", ["lgfl", "finetune"])
def test_a_whole_run_keeps_to_its_device(run, monkeypatch, strategy):
    monkeypatch.setattr("fedgen_app.node.runtime.choose_device", lambda _: torch.device("meta"))
    brief = {"rounds": 2, "personal.rounds": 1, "training.steps": 1, "fedgen.guard": False}
    with TransferCounter() as counter:
        run(brief | {"strategy": strategy, "finetune.layers": "head", "lgfl.min-rows": 1})
    assert counter.on_device["_fused_adam_"] > 0


@pytest.mark.parametrize("strategy", ["fediir", "fedsr", "vrex"])
def test_a_rivals_terms_and_reports_keep_to_the_device(run, monkeypatch, strategy):
    monkeypatch.setattr("fedgen_app.node.runtime.choose_device", lambda _: torch.device("meta"))
    monkeypatch.setattr("fedgen_app.training.head.Generator", lambda _: torch.Generator())
    with TransferCounter() as counter:
        run({"strategy": strategy, "rounds": 1, "training.steps": 1, "track.dissimilarity": True})
    assert counter.on_device["nll_loss_backward"] > 0


@pytest.fixture(params=TASKS)
def default_recipe(request, tmp_path):
    """Return a config that reaches the audit, the exact start, the folds and the report's sums."""
    data = three_sites(tmp_path) | TASKS[request.param]
    return {"data": data, "rounds": 1, "training": {"steps": 2}, "deliver": "last"}


def test_the_default_recipe_needs_no_doubles_on_the_device(default_recipe, monkeypatch, tmp_path):
    monkeypatch.setattr("fedgen_app.node.runtime.choose_device", lambda _: torch.device("meta"))
    with TransferCounter() as counter:
        fedgen_app.run(default_recipe, {"strategy": "fedavg"}, out=tmp_path / "out")
    assert counter.on_device["addcdiv_"] > 0


@needs_accelerator
def test_the_default_recipe_gives_the_cpus_model(default_recipe, tmp_path):
    there, here = (
        fedgen_app.run(default_recipe, {"device": each}, out=tmp_path / each)
        for each in (ACCELERATOR.type, "cpu")
    )
    assert there.summary["gates"] == here.summary["gates"]
    rows = patients()
    found, expected = (pd.DataFrame(each.predict(rows)) for each in (there, here))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-4)


@pytest.fixture
def tf32_allowed():
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.allow_tf32, matmul.allow_tf32
    cudnn.allow_tf32 = matmul.allow_tf32 = True
    yield
    cudnn.allow_tf32, matmul.allow_tf32 = before


def test_cuda_is_set_to_full_precision_and_a_fixed_order(tf32_allowed, monkeypatch):
    calls = []
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda on, **_: calls.append(on))
    make_deterministic(torch.device("cuda"))
    assert calls == [True]
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


@needs_cuda
def test_products_on_cuda_keep_single_precision(tf32_allowed):
    make_deterministic(ACCELERATOR)
    rows = torch.randn(64, 256, 32, generator=torch.Generator().manual_seed(0))
    for product in (lambda x: x.mT @ x, lambda x: torch.conv1d(x, x[..., :3])):
        found = product(rows.to(ACCELERATOR)).cpu().double()
        torch.testing.assert_close(found, product(rows.double()), atol=2e-3, rtol=1e-5)


def test_stacks_and_rows_are_sized_by_a_gpus_free_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**30, 2**34))
    cuda = torch.device("cuda")
    assert devices.stack_capacity(cuda) * devices.BYTES_PER_NUMBER == 2**27
    assert devices.row_capacity(cuda, 5) * 4 == 2**28
    assert devices.row_capacity(torch.device("cpu"), 5) == 5
    assert devices.stack_capacity(cuda, gpu_share=0.25) * devices.BYTES_PER_NUMBER == 2**25
    assert devices.row_capacity(cuda, 5, gpu_share=0.25) * 4 == 2**26


def test_a_stack_holds_no_more_than_there_is_room_for(monkeypatch):
    trainer = Trainer(MLP(5, 3, (7,)), FEATURE_OF, "fused")
    per_client = 6 * 7 + 8 * 3 + 10 * (5 + 7)
    for capacity, size in [(3 * per_client, 3), (3 * per_client - 1, 2), (0, 1)]:
        monkeypatch.setattr("fedgen_app.training.trainer.stack_capacity", lambda *_, n=capacity: n)
        assert trainer.stack_size(torch.zeros(1, 5), batch_size=10) == size


@needs_accelerator
@pytest.mark.parametrize(("kind", "stacking"), PATHS)
@pytest.mark.parametrize(("optimizer", "tolerance"), [("sgd", 1e-3), ("adam", 1e-2)])
def test_an_accelerator_agrees_with_the_cpu(kind, stacking, optimizer, tolerance):
    job = kind, stacking, LocalWork(8), optimizer
    for result, expected in zip(train_on(ACCELERATOR, *job), train_on("cpu", *job), strict=True):
        for name, values in result.state.learned.items():
            np.testing.assert_allclose(values, expected.state.learned[name], atol=tolerance)


@needs_cuda
@pytest.mark.parametrize(("kind", "stacking"), PATHS)
def test_a_seed_fixes_the_result_on_cuda(kind, stacking):
    make_deterministic(ACCELERATOR)
    first, second = (train_on(ACCELERATOR, kind, stacking, LocalWork(8))[0] for _ in range(2))
    np.testing.assert_equal(first.state.learned, second.state.learned)


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "cpu"), (False, False, "cpu")]
)
def test_auto_takes_the_best_device_present(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.choose_device("auto").type == chosen
    assert devices.choose_device("cpu").type == "cpu"


def test_an_absent_device_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FedGenError, match=r"device is 'cuda'.*'auto' or 'cpu'"):
        devices.choose_device("cuda")
