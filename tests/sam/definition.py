"""SAM as it is defined, with none of the library's machinery, for other tests to compare with."""

from collections import defaultdict

import torch
from torch import nn
from torch.func import functional_call


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def literal_backward(
    model, loss_fn, x, y, *, rho, m=None, perturb_loss=None, weight=1.0, bf16=False, one_draw=False
):
    """Add the gradient of the whole batch's loss, each example run under its group's weights.

    The losses take logits. With `one_draw`, dropout draws the whole batch's masks at once, as plain
    training does. Returns the unperturbed loss.
    """
    weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=bf16, cache_enabled=False)

    def logits(weights, rows):
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with autocast:
            output = functional_call(model, weights | buffers, x if one_draw else x[rows])
        output = getattr(output, "logits", output)[rows if one_draw else ...]
        return output.float() if bf16 else output

    norms = [layer for layer in model.modules() if getattr(layer, "track_running_stats", False)]
    seen, before, after, m = defaultdict(list), [], [], m or len(y)
    first_state = torch.get_rng_state()
    for rows in (slice(start, start + m) for start in range(0, len(y), m)):
        torch.set_rng_state(rng_state := first_state if one_draw else torch.get_rng_state())
        hooks = [n.register_forward_pre_hook(lambda n, x: seen[n].append(*x)) for n in norms]
        before.append(logits(weights, rows))
        for hook in hooks:
            hook.remove()
        g = torch.autograd.grad((perturb_loss or loss_fn)(before[-1], y[rows]), [*weights.values()])
        moved = weights
        if (norm := flat(g).norm()) > 0:  # A group with no counted label stays where it is.
            moved = {name: weights[name] + rho * g[i] / norm for i, name in enumerate(weights)}
        torch.set_rng_state(rng_state)
        after.append(logits(moved, rows))
    (weight * loss_fn(torch.cat(after), y)).backward()
    with torch.no_grad(), autocast:
        for layer, inputs in seen.items():  # Running statistics move once, on the pooled inputs.
            layer(torch.cat(inputs))
        return loss_fn(torch.cat(before), y)


def literal_steps(model, loss_fn, steps, optimizer=None, clip=None, schedule=None, **options):
    """Train on `steps`, each a list of batches whose gradients are averaged. Gives the weights."""
    optimizer, norms = optimizer or torch.optim.SGD(model.parameters(), lr=0.1), []
    for batches in steps:
        optimizer.zero_grad()
        for x, y in batches:
            literal_backward(model, loss_fn, x, y, **{"weight": 1 / len(batches)} | options)
        if clip:
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), clip))
        optimizer.step()
        if schedule:
            schedule.step()
    assert not clip or max(norms) > clip, "clipping was never put to the test"
    return flat(model.parameters())
