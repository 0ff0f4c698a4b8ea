from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.il.generator import gumbel, shapes_generator
from cogbottle.il.programs import ARITY, PAD, TOKENS, WORDS, decode, encode, parse

QUESTIONS = encode(["is a circle red".split(), "is a red shape above a square".split()], WORDS, 8)


@given(st.integers(0, 1000), st.integers(1, 9), st.sampled_from(TOKENS), st.booleans())
def test_whatever_the_weights_every_program_parses(seed, length, favourite, sample):
    rng = torch.manual_seed(seed)
    generator = shapes_generator(length=length, width=4)
    generator.writer.from_state.bias.data[TOKENS.index(favourite)] = 50.0 * (seed % 3)
    noise = gumbel((16, length, len(TOKENS)), rng) if sample else None
    output = generator(QUESTIONS.repeat(8, 1), noise=noise)
    for row in output.programs:
        parse(decode(row))
        assert (row[len(decode(row)) :] == PAD).all()
    (output.log_prob + output.entropy).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in generator.parameters())


def every_program(length):
    for size in range(1, length + 1):
        for tokens in product(ARITY, repeat=size):
            try:
                parse(tokens)
            except ValueError:
                continue
            yield tokens


@torch.no_grad()
def test_samples_follow_the_stated_probabilities_which_sum_to_one():
    rng = torch.manual_seed(0)
    generator, programs = (
        shapes_generator(length=3, width=4),
        encode([*every_program(3)], TOKENS, 3),
    )
    exact = generator(QUESTIONS[:1].repeat(len(programs), 1), programs).log_prob.exp()
    assert float(exact.sum()) == pytest.approx(1, abs=1e-5)
    count = 20_000
    sampled = generator(QUESTIONS[:1].repeat(count, 1), noise=gumbel((count, 3, len(TOKENS)), rng))
    seen = (sampled.programs[:, None] == programs).all(-1).float().mean(0)
    assert ((seen - exact).abs() < 5 * (exact / count).sqrt()).all()
    entropy = -(exact * exact.log()).sum()
    assert float(sampled.entropy.mean()) == pytest.approx(float(entropy), abs=0.05)


def test_given_rows_are_followed_and_the_others_are_free():
    torch.manual_seed(0)
    generator = shapes_generator()
    given = encode(["and circle scene red scene".split(), []], TOKENS, 7)
    programs = generator(QUESTIONS, given).programs
    assert programs[0].equal(given[0]) and programs[1].equal(generator(QUESTIONS).programs[1])


def test_padding_and_neighbours_change_nothing():
    torch.manual_seed(0)
    generator = shapes_generator()
    alone, padded = generator(QUESTIONS[:1, :4]), generator(F.pad(QUESTIONS, (0, 3)))
    assert alone.programs[0].equal(padded.programs[0])
    torch.testing.assert_close(alone.log_prob[0], padded.log_prob[0])


def test_spectral_norm_bounds_both_matrices():
    torch.manual_seed(0)
    cell = shapes_generator(spectral_norm=True).writer.cell
    for weight in (cell.weight_ih, cell.weight_hh):
        assert torch.linalg.matrix_norm(weight, 2).item() == pytest.approx(1, abs=0.1)


def test_decoding_never_reads_a_value_back_to_the_host():
    generator = shapes_generator().to("meta")  # such tensors have no values to read
    questions, noise = QUESTIONS.to("meta"), torch.empty(2, 7, len(TOKENS), device="meta")
    assert generator(questions, noise=noise).programs.shape == (2, 7)


def test_batched_decoding_is_the_equation_for_one_question():
    rng = torch.manual_seed(0)
    generator = shapes_generator(width=4).double()
    decoder, noise = generator.writer, gumbel((2, 7, len(TOKENS)), rng)
    output, totals = generator(QUESTIONS, noise=noise), []
    for row, question in enumerate(QUESTIONS):
        alone, context = (part[0] for part in generator.reader(question[None, question != PAD]))
        state, token, slots, total = (context.mean(0), 0 * context[0]), PAD, 1, 0
        for place in range(7):
            state = decoder.cell(decoder.embed.weight[token], state)
            attention = (context @ decoder.query(state[0]) / 8**0.5).softmax(0)
            scores = decoder.from_state(state[0]) + decoder.from_words(attention @ alone)
            fits = [not slots] + [slots > 0 and slots + n <= 7 - place for n in ARITY.values()]
            log_p = scores.masked_fill(~torch.tensor(fits), -torch.inf).log_softmax(0)
            token = int((log_p + noise[row, place]).argmax())
            assert token == output.programs[row, place]
            total, slots = total + log_p[token], max(0, slots + ARITY.get(TOKENS[token], 0) - 1)
        totals.append(total)
    weights = list(generator.parameters())
    fast, slow = (
        (each, *torch.autograd.grad(each.sum(), weights))
        for each in (output.log_prob, torch.stack(totals))
    )
    torch.testing.assert_close(fast, slow, rtol=1e-9, atol=1e-9)
