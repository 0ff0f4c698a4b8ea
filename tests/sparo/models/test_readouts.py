"""Every row of `READOUTS` is also tried by the tests of CLIP, encoders, saving and the recipes."""

import pytest
import torch
from torch.testing import assert_close

from cogbottle.lab.errors import UsageError
from cogbottle.sparo import SPARO
from cogbottle.sparo.models.readouts import (
    READOUTS,
    AttentionPool,
    Average,
    MixedHeads,
    ReadoutConfig,
)

MASK = torch.arange(5) < torch.tensor([[5], [2], [0]])
CONFIG = ReadoutConfig(slots=2, slot_dim=3, attn_dim=4, heads=2)
MODULES = {name: row.wrap(row.build(8, CONFIG)) for name, row in READOUTS.items() if row.build}


@pytest.mark.parametrize("name", MODULES)
def test_a_read_out_gives_as_many_numbers_as_its_configuration_says(name):
    assert MODULES[name](torch.randn(3, 5, 8), None).shape in [(3, 6), (3, 2, 3)]


def test_the_attention_pool_is_pytorchs_multi_head_attention():
    torch.manual_seed(0)
    pool, tokens = AttentionPool(12, 3, 12), torch.randn(2, 5, 12)
    stock = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    stock.load_state_dict(
        {
            "in_proj_weight": torch.cat([torch.eye(12), pool.key.weight, pool.value.weight]),
            "in_proj_bias": torch.cat([torch.zeros(12), torch.randn(12), pool.value.bias]),
            **pool.out.state_dict(prefix="out_proj."),
        }
    )
    query = pool.query.view(1, 1, 12).expand(2, 1, 12)
    expected, _ = stock(query, tokens, tokens, key_padding_mask=~MASK[:2])
    assert_close(pool(tokens, MASK[:2]), expected[:, 0])


@pytest.mark.parametrize("pool", [Average(None), *MODULES.values()], ids=type)
def test_what_is_masked_has_no_effect_and_gives_no_nan(pool):
    tokens = torch.randn(3, 5, 8).masked_fill(~MASK[..., None], torch.nan).requires_grad_()
    pooled = pool(tokens, MASK)
    pooled.sum().backward()
    assert pooled.isfinite().all() and tokens.grad.isfinite().all()
    assert_close(pooled[1:2], pool(tokens[1:2, :2]))


@pytest.mark.parametrize("dtype", [torch.long, torch.uint8, torch.float32, torch.bfloat16])
def test_a_mask_of_zeros_and_ones_is_read_as_booleans(dtype):
    tokens, heads = torch.randn(3, 5, 8), SPARO(8, 2, 3, 4)
    for read in (heads, heads.attention, Average(None), AttentionPool(8, 2, 3), MixedHeads(heads)):
        assert read(tokens, MASK.to(dtype)).equal(read(tokens, MASK))


def test_heads_must_share_the_width_evenly():
    with pytest.raises(UsageError, match="multiple of heads=3"):
        AttentionPool(8, 3, 4)
