"""Every variant of SAM as it is defined, with a copy of the weights for each group.

It uses none of the library's machinery, so that other tests can compare with it.
"""

from collections import defaultdict

import torch
from torch import nn
from torch.func import functional_call


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def take(tree, rows):
    """Dicts and tuples hold several parts of the batch. Anything else holds the examples."""
    if isinstance(tree, dict):
        return {name: take(part, rows) for name, part in tree.items()}
    return tuple(take(part, rows) for part in tree) if isinstance(tree, tuple) else tree[rows]


def join(parts):
    if isinstance(parts[0], dict):
        return {name: join([part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(join(each) for each in zip(*parts, strict=True))
    return torch.cat(parts)


def autocast(bf16):
    return torch.autocast("cpu", torch.bfloat16, enabled=bf16, cache_enabled=False)


def literal_gradient(
    model,
    loss_fn,
    x,
    y,
    *,
    rho,
    m=None,
    perturb_loss=None,
    gsam_alpha=0.0,
    gsam_normalized=False,
    adaptive=None,
    read=lambda output: output,
    batch_noise=False,
    bf16=False,
):
    """The unperturbed loss, and SAM's gradient as one vector. Changes nothing in the model.

    The losses take `read(output)`, which has the examples first. The groups draw dropout's masks in
    turn; or with `batch_noise`, each gets its rows of those that the whole batch would draw now.
    """
    named = {name: w for name, w in model.named_parameters() if w.requires_grad}
    w, size, rng_states = flat(named.values()), len(y), {0: torch.get_rng_state()}
    groups = [slice(start, start + (m or size)) for start in range(0, size, m or size)]
    perturb_loss = perturb_loss or loss_fn

    def outputs(vector, rows):
        parts = zip(named.items(), vector.split([w.numel() for w in named.values()]), strict=True)
        state = {name: part.view_as(weight) for (name, weight), part in parts}
        state |= {name: buffer.clone() for name, buffer in model.named_buffers()}
        given = x if batch_noise else take(x, rows)
        call = ((), given) if isinstance(given, dict) else (given,)
        with torch.random.fork_rng(devices=[]), autocast(bf16):
            torch.set_rng_state(rng_states[0 if batch_noise else rows.start])
            output = read(functional_call(model, state, *call))
            rng_states.setdefault(rows.stop, torch.get_rng_state())
        output = output.float() if bf16 else output
        return take(output, rows) if batch_noise else output

    def gradients(loss_fn, vectors, groups, y):
        vectors = [vector.detach().requires_grad_() for vector in vectors]
        loss = loss_fn(join([outputs(*each) for each in zip(vectors, groups, strict=True)]), y)
        if not loss.requires_grad or loss.isnan():  # A group with no counted label.
            return loss, [torch.zeros_like(w) for _ in vectors]
        return loss.detach(), torch.autograd.grad(loss, vectors, materialize_grads=True)

    def unit(vector):
        return vector / vector.norm() if vector.any() else vector

    scale = w.abs()
    if adaptive == "kwon":
        scale = flat(v.abs() + 0.01 if "weight" in n else v * 0 + 1 for n, v in named.items())
    own, directions = [], []
    for rows in groups:
        _, [g] = gradients(perturb_loss, [w], [rows], take(y, rows))
        own.append(g)
        d = unit(g * scale if adaptive in ("before", "both", "kwon", True) else g)
        directions.append(d * scale if adaptive in ("after", "both", "kwon", True) else d)
    _, h = gradients(loss_fn, [w + rho * d for d in directions], groups, y)
    if gsam_alpha:
        v = gradients(perturb_loss, [w] * len(groups), groups, y)[1]
        coupled = any(not unit(a).allclose(unit(b)) for a, b in zip(v, own, strict=True))
        if gsam_normalized or coupled:
            v = directions if gsam_normalized else own
            v = [part * len(y[rows]) / size for part, rows in zip(v, groups, strict=True)]
        h = [h - gsam_alpha * (v - v @ unit(h) * unit(h)) for h, v in zip(h, v, strict=True)]
    return loss_fn(join([outputs(w, rows) for rows in groups]), y).detach(), sum(h)


def literal_backward(model, loss_fn, x, y, *, weight=1.0, m=None, bf16=False, **options):
    """Add `literal_gradient` to `.grad`, and move batch norm's statistics. Returns the loss.

    The losses take logits.
    """
    options |= {"m": m, "bf16": bf16, "read": lambda output: getattr(output, "logits", output)}
    loss, gradient = literal_gradient(model, loss_fn, x, y, **options)
    trained = [w for w in model.parameters() if w.requires_grad]
    for w, part in zip(trained, gradient.split([w.numel() for w in trained]), strict=True):
        w.grad = weight * part.view_as(w) + (0 if w.grad is None else w.grad)

    norms = [layer for layer in model.modules() if getattr(layer, "track_running_stats", False)]
    seen = defaultdict(list)
    hooks = [n.register_forward_pre_hook(lambda n, x: seen[n].append(*x)) for n in norms]
    with torch.no_grad(), autocast(bf16):
        for group in x.split(m or len(y)) if norms else ():
            functional_call(model, {name: b.clone() for name, b in model.named_buffers()}, group)
        for hook in hooks:
            hook.remove()
        for layer, inputs in seen.items():  # Running statistics move once, on the pooled inputs.
            layer(torch.cat(inputs))
    return loss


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


def found_gradient(model):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return flat(torch.zeros_like(w) if w.grad is None else w.grad for w in trained)


def assert_near(found, expected, within=1e-9):
    error, size = float((found - expected).detach().norm()), float(expected.detach().norm())
    assert error <= within * size + 1e-13, f"off by {error:.2g} in {size:.2g}"
