"""Networks as people write them, for onnx_test.py to export."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Activations(nn.Module):
    """A branch for each activation, with widths that fill no vector."""

    def __init__(self) -> None:
        super().__init__()
        kinds = [
            *(nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.ELU()),
            *(nn.LeakyReLU(0.15), nn.Softplus(), nn.Softplus(2.0), nn.SELU(), nn.Mish()),
            *(nn.PReLU(), nn.Hardtanh(), nn.Softsign(), nn.LogSigmoid(), nn.Softmax(1)),
            *(nn.LogSoftmax(-1), nn.GLU(), nn.Dropout()),
        ]
        self.branches = nn.ModuleList(nn.Sequential(nn.Linear(9, 22), kind) for kind in kinds)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], dim=1)


class Residual(nn.Module):
    """Normalisation, a skip connection, and two heads."""

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.randn(9))
        self.first = nn.Linear(9, 133)
        self.block = nn.Sequential(nn.LayerNorm(133), nn.Linear(133, 70), nn.BatchNorm1d(70))
        self.back = nn.Linear(70, 133, bias=False)
        self.head = nn.Linear(133, 6)
        for tensor in [*self.block.parameters(), *self.block.buffers()]:
            if tensor.ndim == 1:
                tensor.data.uniform_(0.5, 1.5)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        h = self.first((x - self.mean) / 3)
        h = h + self.back(functional.elu(self.block(h)))
        centre, spread = self.head(h).chunk(2, dim=1)
        return centre, functional.softplus(spread).sum(-1)


class Column(nn.Module):
    """Profiles and scalars, with transforms, masks and assignments around the layers."""

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.Linear(3, 4)
        self.mix = nn.Linear(23, 10)

    def forward(self, profiles: Tensor, scalar: Tensor) -> Tensor:
        h = torch.tanh(self.levels(profiles.transpose(1, 2)))
        h = (h * h.amax(dim=1, keepdim=True)).reshape(h.shape[0], -1)
        safe = torch.log(profiles[:, 0, ::2].abs().clamp(min=0.1, max=2.0))
        y = self.mix(torch.cat([h, safe], 1)) * torch.exp(scalar).unsqueeze(1)
        y = torch.where(y > 0, y**2, torch.zeros_like(y)) + y[:, [1, 0, 4, 4, 2, 9, 8, 7, 6, 5]]
        y[:, 2:4] = 0
        y[:, 7] = torch.sin(h[:, 0]) + (1 + scalar**2) ** 0.3
        return y.view(-1, 2, 5).flip(2)


class Algebra(nn.Module):
    """Products within a sample, shared weights, and shapes that the model asks for."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(6, 9) / 3)
        self.ensemble = nn.Parameter(torch.randn(2, 3, 4))
        self.token = nn.Parameter(torch.randn(1, 2))

    def forward(self, x: Tensor) -> Tensor:
        h = torch.cos(x @ self.weight.T)
        matrix = (h @ self.weight).view(x.size(0), 3, 3)
        pairs = torch.einsum("nei,eio->neo", h.view(-1, 2, 3), self.ensemble)
        parts = [
            (matrix @ matrix.transpose(1, 2)).flatten(1),
            torch.stack(pairs.unbind(1), dim=2).flatten(1).cumsum(1),
            self.token.expand(x.shape[0], -1),
            functional.normalize(functional.pad(h, (1, 2)), dim=1),
            h.mean(1, keepdim=True).repeat(1, 2),
            (matrix.reshape(-1, 3) * h.new_ones(3)).reshape(-1, 9),
            h[:, :1].squeeze(1).unsqueeze(-1),
        ]
        return torch.cat(parts, dim=1)


MODELS: list[tuple[type[nn.Module], list[tuple[int, ...]]]] = [
    (Activations, [(9,)]),
    (Residual, [(9,)]),
    (Column, [(3, 5), ()]),
    (Algebra, [(9,)]),
]
