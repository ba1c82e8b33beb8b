"""Train a network that forecasts a mean and a full covariance, on the exact energy score."""

import torch

from energyscore import Diagonal, Factor
from energyscore.torch import es_normal

D = 4


def simulate(n):
    """Targets share one noise term, whose size depends on the input."""
    x = torch.rand(n, 1) * 4 - 2
    mean = torch.sin(x * torch.linspace(0.5, 2, D))
    truth = torch.distributions.LowRankMultivariateNormal(
        mean, (0.6 + 0.2 * x).expand(n, D)[..., None], torch.full((D,), 0.02)
    )
    return x, truth.sample(), truth


def forecast(network, x):
    output = network(x)
    return output[:, :D], output[:, D:].reshape(-1, D, D)  # any matrix is a valid factor


torch.manual_seed(0)
network = torch.nn.Sequential(
    torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, D + D * D)
)
optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 800)
for _ in range(schedule.T_max):
    x, y, _ = simulate(256)
    mean, factor = forecast(network, x)
    optimiser.zero_grad()
    es_normal(y, mean, Factor(factor)).mean().backward()
    optimiser.step()
    schedule.step()

with torch.no_grad():
    x, y, truth = simulate(20_000)
    mean, factor = forecast(network, x)
    print("Mean energy score on new data")
    print(f"model                 {es_normal(y, mean, Factor(factor)).mean():.4f}")
    print(f"model, no correlation {es_normal(y, mean, Diagonal((factor**2).sum(-1))).mean():.4f}")
    print(f"true distribution     {es_normal(y, truth).mean():.4f}")
