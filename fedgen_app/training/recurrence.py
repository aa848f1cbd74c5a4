"""Run a GRU's loop over time for a whole stack, with a hand-written backward pass.

In `torch.nn.GRU`'s terms, with `x` and `u` the products of the input and of the last state:
`r, z = sigmoid(x + u)`, `n = tanh(x + r * u)` and `h = (1 - z) * n + z * h_before`.
Autograd would spend longer on recording each small step than on computing it.
"""

from typing import Any

import torch
from torch import Tensor


def gru_states(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Map `x` as `[time, clients, 3 * units, batch]` to `h` as `[time, clients, units, batch]`."""
    return _Recurrence.apply(x, weight, bias)  # type: ignore[no-untyped-call]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        steps, clients, _, batch = x.shape
        units, bias = weight.shape[2], bias[..., None]
        gates = x.clone(memory_format=torch.contiguous_format)
        hidden, states = torch.empty_like(gates), x.new_zeros(steps + 1, clients, units, batch)
        both = (each[:, :, : 2 * units] for each in (gates, hidden))
        series = states[:-1], states[1:], hidden, hidden[:, :, -units:], *both, *gates.chunk(3, 2)
        for before, after, u, u_n, rz, u_rz, r, z, n in _by_step(*series):
            torch.baddbmm(bias, weight, before, out=u)
            rz.add_(u_rz).sigmoid_()
            torch.lerp(n.addcmul_(r, u_n).tanh_(), before, z, out=after)
        ctx.save_for_backward(weight, gates, hidden[:, :, -units:], states)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, gates, u_n, states = ctx.saved_tensors
        (r, z, n), before, transposed = gates.chunk(3, 2), states[:-1], weight.mT
        # The derivatives of `h` by each part of `x` and of `u` are known for all steps at once.
        dh_dn = (1 - z) * (1 - n * n)
        dh_du_n = dh_dn * r
        dh_du = torch.stack([dh_du_n * u_n * (1 - r), (before - n) * z * (1 - z), dh_du_n], dim=2)
        grad_h, grad_u = torch.cat([torch.zeros_like(states[:1]), grad_output]), dh_du.flatten(2, 3)
        series = (grad_h[:-1], grad_h[1:], grad_h[1:, :, None], dh_du, grad_u, z)
        for earlier, now, for_each_gate, factors, u, z_now in reversed(_by_step(*series)):
            factors.mul_(for_each_gate)  # which makes them `u`
            earlier.addcmul_(now, z_now).baddbmm_(transposed, u)
        grad_u, before = (each.permute(1, 2, 0, 3).flatten(2) for each in (grad_u, before))
        grad_weight, grad_bias = torch.bmm(grad_u, before.mT), grad_u.sum(dim=2)
        torch.mul(dh_dn, grad_h[1:], out=dh_du[:, :, 2])  # only for `n` does `x` differ from `u`
        return dh_du.flatten(2, 3), grad_weight, grad_bias


def _by_step(*series: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(each.unbind() for each in series), strict=True))
