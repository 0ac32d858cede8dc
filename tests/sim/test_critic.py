import torch

from sim_train.learning.critic import Critic, interval_loss
from sim_train.seeds import seeded


def test_the_interval_covers_its_share_and_is_wider_where_the_outcome_is_less_certain():
    with seeded(0):
        critic, state = Critic(1, [16]), torch.rand(4000, 1)
        returns = 3 * state + (0.1 + state) * torch.randn(4000, 1)
    optimiser = torch.optim.Adam(critic.parameters(), 0.02)
    for _ in range(400):
        optimiser.zero_grad()
        interval_loss(returns - critic(state)).mean().backward()
        optimiser.step()
    low, value, high = critic(state).detach().split(1, dim=1)
    assert (low <= value).all() and (value <= high).all()
    assert 0.87 < ((low <= returns) & (returns <= high)).float().mean() < 0.93
    assert (high - low)[state > 0.8].mean() > 3 * (high - low)[state < 0.2].mean()


def test_rescaling_changes_no_value():
    with seeded(0):
        critic, state = Critic(3, [8]), torch.randn(50, 3)
    before = critic(state)[:, 1]
    critic.rescale(torch.tensor(200.0), torch.tensor(3600.0), rate=0.5)
    assert critic.scale > 20
    torch.testing.assert_close(critic(state)[:, 1], before, atol=1e-4, rtol=0)
