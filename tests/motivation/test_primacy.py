import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.motivation.primacy import MOVES, STARTS, Agent, make_agent, move, success_rate, train


@given(st.floats(-1, 1), st.floats(-1, 1), st.integers(0, 3))
def test_a_move_stays_in_the_room_and_earns_at_most_one(x, y, action):
    next_state, reward = move(torch.tensor([x, y]), torch.tensor(action))
    assert next_state.abs().max() <= 1 and reward.abs() <= 1 + 1e-5


def test_each_run_reads_true_steps_from_its_own_buffer():
    buffer = make_agent(3, seed=0).buffer
    state, action, reward, next_state = buffer.sample()
    assert all(map(torch.allclose, move(state, action), (next_state, reward)))
    assert (state[:, :, None] == buffer.rows[:, None, :, :2]).all(-1).any(-1).all()


@pytest.mark.parametrize(("direction", "share"), [(-1, 1), (1, 0)])
def test_heading_home_scores_one_and_fleeing_zero(direction, share):
    agent = Agent(1, seed=0)
    agent.q = lambda states: direction * states.reshape(1, -1, 2) @ MOVES.T
    assert success_rate(agent).tolist() == [share]


def test_a_reset_keeps_the_buffer_and_nothing_else():
    agent = make_agent(2, seed=0, priming=2)
    rows, values = agent.buffer.rows.clone(), agent.q(STARTS)
    agent.reset()
    assert agent.buffer.rows.equal(rows) and not agent.optimizer.state
    assert not torch.allclose(agent.q(STARTS), values)


def test_learning_needs_a_buffer():
    with pytest.raises(UsageError, match="buffer is empty"):
        Agent(1, seed=0).update()


@pytest.mark.trains
def test_an_ordinary_agent_learns_the_way_home():
    assert train(make_agent(4, seed=0, discount=0.8), intervals=6)[-1].mean() > 0.7
