"""What only matters on an accelerator, checked on the CPU with stand-ins for one."""

import pytest

import sampletables.pipeline as sp
from sampletables.errors import DeviceError
from tests.pipeline.training.models import Net, item_loss, nn, sgd, torch

dist = torch.distributed


class PretendGpu(torch.overrides.TorchFunctionMode):
    """A tensor that is asked for on "cuda" is a copy on the CPU, and is listed in `tensors`."""

    def __init__(self):
        super().__init__()
        self.tensors = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.tensor and kwargs.get("device") == "cuda":
            self.tensors.append(function(*args, **kwargs | {"device": "cpu"}))
        elif function is torch.Tensor.to and args[1:] == ("cuda",):
            self.tensors.append(args[0].clone())
        else:
            return function(*args, **kwargs)
        return self.tensors[-1]

    def exchange(self, tensor, *source):
        """As if another rank had changed it."""
        assert any(tensor is own for own in self.tensors), "No backend type associated with device type cpu"
        tensor += 1


@pytest.fixture
def ranks(monkeypatch):
    """Two ranks, as `init_process_group()` with no arguments leaves them on a GPU machine."""
    from sampletables.pipeline.training.ranks import Ranks

    monkeypatch.setattr(dist, "get_backend", lambda: "undefined")
    monkeypatch.setattr(dist, "get_backend_config", lambda: "cuda:nccl")
    monkeypatch.setattr(dist, "all_gather_object", lambda values, value: None)
    monkeypatch.setattr(Ranks, "current", lambda: Ranks(0, 2))
    return Ranks(0, 2)


def test_a_group_with_no_cpu_backend_is_given_no_cpu_tensor(ranks, monkeypatch):
    gpu, layer = PretendGpu(), nn.BatchNorm1d(2)
    monkeypatch.setattr(dist, "all_reduce", gpu.exchange)
    monkeypatch.setattr(dist, "broadcast", gpu.exchange)
    with gpu:
        assert ranks.sum([1, 2.5]) == [2, 3.5]
        ranks.share(dict(layer.named_buffers()))
    assert layer.running_var.tolist() == [2, 2]


def test_a_model_on_a_device_that_the_group_lacks_is_refused(ranks):
    model = Net()
    with pytest.raises(DeviceError, match="on cpu, but the process group has only cuda:nccl"):
        sp.Trainer(model, sgd(model), item_loss)


def test_an_optimisers_state_moves_with_the_model():
    model = Net()
    optimizer = torch.optim.Adagrad(model.parameters())
    # So that a parameter keeps its identity on "meta", as it does on a GPU.
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        sp.Trainer(model, optimizer, item_loss, device="meta")
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    states = [optimizer.state[parameter] for parameter in model.parameters()]
    assert {(state["sum"].device.type, state["step"].device.type) for state in states} == {("meta", "cpu")}


@pytest.mark.parametrize("name", ["mps", "xpu"])
def test_an_accelerators_generator_goes_on_where_it_was(tmp_path, monkeypatch, name):
    generator, module = torch.Generator(), getattr(torch, name)
    with monkeypatch.context() as patch:
        patch.setattr(module, "is_available", lambda: True)
        patch.setattr(module, "is_initialized", lambda: True, raising=False)
        patch.setattr(module, "get_rng_state", generator.get_state)
        patch.setattr(module, "set_rng_state", generator.set_state)
        sp.save_checkpoint(tmp_path / "c.pt", {})
        wanted = torch.rand(3, generator=generator)
        sp.load_checkpoint(tmp_path / "c.pt", {})
        assert torch.equal(torch.rand(3, generator=generator), wanted)
    sp.load_checkpoint(tmp_path / "c.pt", {})  # Also on a machine without one.
