import torch

from kencorpus.base import devices


def test_a_device_is_tried_in_a_child_process_and_success_is_remembered(monkeypatch):
    monkeypatch.setattr(devices, "_usable", set())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(devices, "_try", None)  # calling it in this process would fail
    assert devices.why_unusable("cpu:0") is None
    assert "CUDA" in devices.why_unusable("cuda:99")
    assert devices._usable == {"cpu:0"}


def test_a_process_that_has_started_cuda_tries_the_device_itself(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(devices, "_try_in_child", None)
    assert "meta" in devices.why_unusable("meta")  # it holds tensors, and cannot compute
