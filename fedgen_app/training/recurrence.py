"""A GRU's loop over time for a whole stack, with its derivative by hand.

In `torch.nn.GRU`'s terms, with `x` and `u` the products of the input and of the last state:
`r, z = sigmoid(x + u)`, `n = tanh(x + r * u)` and `h = (1 - z) * n + z * h_before`.
Autograd would spend longer on recording each small step than on computing it.
"""

from typing import Any

import torch
from torch import Tensor


def recur(read: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """From `x` as `[time, clients, 3 * units, batch]` to `h` as `[time, clients, units, batch]`."""
    return _Recurrence.apply(read, weight, bias)  # type: ignore[no-untyped-call]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, read: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        steps, clients, _, batch = read.shape
        units, bias = weight.shape[2], bias[..., None]
        gates = read.clone(memory_format=torch.contiguous_format)
        kept, states = torch.empty_like(gates), read.new_zeros(steps + 1, clients, units, batch)
        both = (each[:, :, : 2 * units] for each in (gates, kept))
        series = (states[:-1], states[1:], kept, kept[:, :, -units:], *both, *gates.chunk(3, 2))
        for before, after, u, u_n, rz, u_rz, r, z, n in _by_step(*series):
            torch.baddbmm(bias, weight, before, out=u)
            rz.add_(u_rz).sigmoid_()
            torch.lerp(n.addcmul_(r, u_n).tanh_(), before, z, out=after)
        context.save_for_backward(weight, gates, kept[:, :, -units:], states)
        return states[1:]

    @staticmethod
    def backward(context: Any, from_above: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, gates, u_n, states = context.saved_tensors
        (r, z, n), before, back = gates.chunk(3, 2), states[:-1], weight.mT
        # The derivatives of `h` by each part of `x` and of `u` are known for all steps at once.
        by_n = (1 - z) * (1 - n * n)
        by_u_n = by_n * r
        by_u = torch.stack([by_u_n * u_n * (1 - r), (before - n) * z * (1 - z), by_u_n], dim=2)
        of_h, of_u = torch.cat([torch.zeros_like(states[:1]), from_above]), by_u.flatten(2, 3)
        series = (of_h[:-1], of_h[1:], of_h[1:, :, None], by_u, of_u, z)
        for earlier, now, for_each_gate, factors, u, z_now in reversed(_by_step(*series)):
            factors.mul_(for_each_gate)  # which makes them `u`
            earlier.addcmul_(now, z_now).baddbmm_(back, u)
        of_u, before = (each.permute(1, 2, 0, 3).flatten(2) for each in (of_u, before))
        of_weight, of_bias = torch.bmm(of_u, before.mT), of_u.sum(dim=2)
        torch.mul(by_n, of_h[1:], out=by_u[:, :, 2])  # only for `n` does `x` differ from `u`
        return by_u.flatten(2, 3), of_weight, of_bias


def _by_step(*series: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(each.unbind() for each in series), strict=True))
