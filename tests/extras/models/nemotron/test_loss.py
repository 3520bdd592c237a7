import pytest
import torch

from kencorpus.models.nemotron import learner
from kencorpus.models.nemotron.archive import asr_models

PIECES = 11


def joint_of(dropout=0.0):
    asr_models()
    from nemo.collections.asr.modules import RNNTJoint

    torch.manual_seed(0)
    sizes = {"encoder_hidden": 6, "pred_hidden": 5, "joint_hidden": 8}
    return RNNTJoint({**sizes, "activation": "relu", "dropout": dropout}, PIECES)


def batch_of(frames, lengths, scale=2.0):
    encoded = (scale * torch.randn(len(frames), max(frames), 6)).requires_grad_()
    predicted = (scale * torch.randn(len(frames), max(lengths) + 1, 5)).requires_grad_()
    tokens = torch.randint(PIECES, (len(frames), max(lengths)))
    return encoded, torch.tensor(frames), predicted, tokens, torch.tensor(lengths)


def gradients(losses, joint, batch):
    """Each clip weighs differently, so that a mix-up between clips would show."""
    total = (losses * torch.arange(1, len(losses) + 1)).sum()
    return torch.autograd.grad(total, [batch[0], batch[2], *joint.parameters()])


@pytest.mark.parametrize("block", [1, 300, learner.BLOCK_SCORES])
@pytest.mark.parametrize("fastemit", [0.0, 0.005, 0.5])
def test_value_and_gradients_are_nemos(monkeypatch, fastemit, block):
    monkeypatch.setattr(learner, "BLOCK_SCORES", block)
    joint = joint_of()
    from nemo.collections.asr.losses.rnnt import RNNTLoss

    batch = encoded, frames, predicted, tokens, lengths = batch_of([9, 1, 4, 7, 2], [3, 2, 6, 0, 1])
    nemos = RNNTLoss(PIECES, reduction=None, loss_kwargs={"fastemit_lambda": fastemit})
    scores = joint.joint(encoded, predicted)
    expected = nemos(log_probs=scores, targets=tokens, input_lengths=frames, target_lengths=lengths)
    found = learner.transducer_losses(joint, *batch, fastemit)

    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(gradients(found, joint, batch), gradients(expected, joint, batch), rtol=1e-4, atol=1e-4)


def test_the_backward_pass_drops_the_units_that_the_forward_pass_dropped(monkeypatch):
    monkeypatch.setattr(learner, "BLOCK_SCORES", 100)
    joint = joint_of(dropout=0.5)
    encoded, *rest = batch_of([6, 4], [3, 2])

    def seeded(encoded):
        torch.manual_seed(1)
        return learner.transducer_losses(joint, encoded, *rest, 0).sum()

    [gradient] = torch.autograd.grad(seeded(encoded), encoded)
    nudge = 0.01 * gradient / gradient.norm()
    slope = (seeded(encoded + nudge) - seeded(encoded - nudge)) / 0.02
    assert slope.item() == pytest.approx(gradient.norm().item(), rel=0.01)
    assert seeded(encoded) != learner.transducer_losses(joint, encoded, *rest, 0).sum()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_long_clip_with_extreme_scores_stays_finite_in_mixed_precision(dtype):
    joint = joint_of()
    batch = batch_of([500, 320], [230, 40], scale=100)
    exact = learner.transducer_losses(joint, *batch, 0.005)
    with torch.autocast("cpu", dtype):
        mixed = learner.transducer_losses(joint, *batch, 0.005)
    assert exact.min() > 1000
    torch.testing.assert_close(mixed, exact, rtol=0.02, atol=0)
    assert all(gradient.isfinite().all() for gradient in gradients(mixed / 270, joint, batch))


def test_no_tensor_of_every_piece_is_larger_than_a_block_or_is_kept(monkeypatch):
    monkeypatch.setattr(learner, "BLOCK_SCORES", 5_000)
    joint = joint_of()
    made, kept = [], []
    joint.joint_net.register_forward_hook(lambda _, inputs, scores: made.append(scores.numel()))
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        losses = learner.transducer_losses(joint, *batch_of([200, 200], [50, 50]), 0.005)
    losses.sum().backward()
    assert sum(made) >= 2 * 200 * 51 * (PIECES + 1)
    assert max(made) <= 5_000
    assert not [tensor for tensor in kept if tensor.dim() > 1 and tensor.shape[-1] == PIECES + 1]
