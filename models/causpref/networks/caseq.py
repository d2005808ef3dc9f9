"""CaseQ (Yang et al., NeurIPS 2022): the next event from a history, adjusted for a hidden context.

Shapes: B windows of L events, K units a layer, D layers, width d. A window may hold several
histories end to end; `starts` marks where each begins. Randomness comes only from a generator
passed as `noise`: without one, every call is deterministic.
"""

import math

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from causpref.data.schema import SequenceSettings
from causpref.scoring.sequence import NORM_EPSILON, Floats


def kronecker_posterior(log_gates: list[Tensor]) -> Tensor:
    """Equation 22 in log space: D of [..., K] to [..., K^D]. The first layer is a path's lowest digit."""
    paths = log_gates[0]
    for layer in log_gates[1:]:
        paths = (layer[..., :, None] + paths[..., None, :]).flatten(-2)
    return paths


def context_divergence(log_posterior: Tensor, log_prior: Tensor) -> Tensor:
    """KL(Q(C | S) ‖ P(C)) at each position: the second term of equation 21."""
    return (log_posterior.exp() * (log_posterior - log_prior)).sum(-1)


class ItemEmbedding(nn.Module):
    """A linear map of an item's features, plus a part of its own that a new item lacks."""

    def __init__(self, items: int, features: int, width: int, init: Generator) -> None:
        super().__init__()
        self.own = _normal((items, width), 0.02, init)
        self.from_features = _normal((features, width), 0.02 / math.sqrt(max(features, 1)), init)
        self.common = nn.Parameter(torch.zeros(width))

    def forward(
        self, rows: Tensor, features: Tensor, dropout: float = 0, noise: Generator | None = None
    ) -> Tensor:
        """Vectors [n, d] of the items at `rows`, whose features [n, f] may be dense or sparse."""
        own = functional.embedding(rows, self.own, sparse=True)
        if noise is not None and dropout:
            # Not rescaled: an item is either itself or exactly what it would be if new.
            own = own * (torch.rand(len(rows), 1, generator=noise, device=own.device) >= dropout)
        return own + features @ self.from_features + self.common


class AttentionUnits(nn.Module):
    """K causal one-head attentions. One full-width head needs only the product of its query and key maps."""

    def __init__(self, settings: SequenceSettings, init: Generator) -> None:
        super().__init__()
        k = settings.units
        d = settings.width
        self.query = _normal((k, d, d), 0.5 / math.sqrt(d), init)
        self.value = _normal((k, d, d), 0.5 / math.sqrt(d), init)
        # A score for each distance back. Units start with memories of different lengths.
        slopes = 2 * (torch.arange(k) + 0.5) / k
        self.recency = nn.Parameter(-slopes[:, None] * torch.arange(settings.window).log1p())

    def forward(self, inputs: Tensor, starts: Tensor) -> Tensor:
        """[B, L, d] to [K, B·L, d]."""
        batch, length, width = inputs.shape
        steps = torch.arange(length, device=inputs.device)
        history = starts.cumsum(1)
        distance = steps[:, None] - steps
        hidden = (history[:, :, None] != history[:, None, :]) | (distance < 0)  # [B, L, L]
        mask = torch.zeros_like(hidden, dtype=inputs.dtype).masked_fill_(hidden, -math.inf)
        recency = functional.embedding(distance.clamp(min=0), self.recency.T).permute(2, 0, 1).contiguous()
        queries = _each_unit(inputs, self.query / math.sqrt(width)).view(-1, batch, length, width)
        scores = (queries @ inputs.mT).add_(mask).add_(recency[:, None])  # [K, B, L, L]
        return (scores.softmax(-1) @ inputs).flatten(1, 2) @ self.value


class RecurrentUnits(nn.Module):
    """K GRUs that step together, and forget everything where a history starts."""

    def __init__(self, settings: SequenceSettings, init: Generator) -> None:
        super().__init__()
        k = settings.units
        d = settings.width
        self.input = _normal((k, d, 3 * d), 0.5 / math.sqrt(d), init)  # reset, keep, candidate
        self.feedback = _normal((k, d, 3 * d), 0.5 / math.sqrt(d), init)
        bias = torch.zeros(k, 1, 3 * d)
        bias[..., d : 2 * d] = torch.linspace(-1, 3, d)
        self.bias = nn.Parameter(bias)

    def forward(self, inputs: Tensor, starts: Tensor) -> Tensor:
        """[B, L, d] to [K, B·L, d]."""
        batch, length, width = inputs.shape
        steps = (_each_unit(inputs, self.input) + self.bias).view(-1, batch, length, 3 * width)
        state = inputs.new_zeros(len(steps), batch, width)
        states = []
        for step, goes_on in zip(steps.unbind(2), (~starts).to(inputs.dtype).unbind(1), strict=True):
            state = state * goes_on[:, None]
            gates, candidate = torch.split(step, 2 * width, -1)
            echo = torch.split(state @ self.feedback, 2 * width, -1)
            reset, keep = (gates + echo[0]).sigmoid().chunk(2, -1)
            state = torch.lerp(torch.addcmul(candidate, reset, echo[1]).tanh(), state, keep)
            states.append(state)
        return torch.stack(states, 2).flatten(1, 2)


class Branching(nn.Module):
    """s_k = a_k · tanh(W_k h): how well each unit suits the context."""

    def __init__(self, settings: SequenceSettings, init: Generator) -> None:
        super().__init__()
        k = settings.units
        d = settings.width
        g = settings.gate_width
        self.views = _normal((d, k * g), 1 / math.sqrt(d), init)
        self.contexts = _normal((k, g), 0.5 / math.sqrt(g), init)

    def forward(self, inputs: Tensor) -> Tensor:
        """log q_t, [B, L, K]."""
        views = torch.unflatten((inputs @ self.views).tanh(), -1, self.contexts.shape)
        return (views * self.contexts).sum(-1).log_softmax(-1)


class ContextLayer(nn.Module):
    """K inference units, each recalling the past and feeding it forward, and the gate that chooses."""

    def __init__(self, settings: SequenceSettings, init: Generator) -> None:
        super().__init__()
        k = settings.units
        d = settings.width
        self.recall = (AttentionUnits if settings.unit == "attention" else RecurrentUnits)(settings, init)
        self.expand = _normal((k, d, d), 1 / math.sqrt(d), init)
        self.contract = _normal((k, d, d), 0.5 / math.sqrt(d), init)
        self.branching = Branching(settings, init)

    def forward(self, hidden: Tensor, normal: Tensor, starts: Tensor, gates: Tensor) -> Tensor:
        """Σ_k q_t[k] · unit_k(h)_t, less the residual h that all units share. `normal` is h normalised."""
        recalled: Tensor = self.recall(normal, starts)
        inner = (_normalize(hidden.flatten(0, 1) + recalled) @ self.expand).relu_()
        updates = torch.baddbmm(recalled, inner, self.contract)
        return (gates.flatten(0, 1).T.contiguous()[:, :, None] * updates).sum(0).view_as(hidden)


class CaseQ(nn.Module):
    """The network. With a `temperature`, training samples each gate by Gumbel-softmax."""

    def __init__(
        self,
        settings: SequenceSettings,
        items: int,
        features: int,
        init: Generator,
        *,
        dropout: float = 0,
        temperature: float | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.dropout = dropout
        self.temperature = temperature
        self.items = ItemEmbedding(items, features, settings.width, init)
        self.layers = nn.ModuleList(ContextLayer(settings, init) for _ in range(settings.layers))
        self.gain = nn.Parameter(torch.ones(settings.width))
        self.offset = nn.Parameter(torch.zeros(settings.width))

    def forward(
        self, vectors: Tensor, starts: Tensor, noise: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Item vectors [B, L, d] to states [B, L, d] and log Q(C | S), [B, L, K^D]."""
        hidden, log_posterior = self._descend(vectors, starts, noise, len(self.layers))
        return _normalize(hidden) * self.gain + self.offset, log_posterior

    def pseudo_prior(self, vectors: Tensor, noise: Generator | None = None) -> Tensor:
        """log P(C), [K^D]: the mean posterior at the end of R pseudo sequences [R, L, d]."""
        starts = torch.zeros(vectors.shape[:2], dtype=torch.bool, device=vectors.device)
        _, log_posterior = self._descend(vectors, starts, noise, len(self.layers) - 1)
        return log_posterior[:, -1].logsumexp(0) - math.log(len(vectors))

    def reader_weights(self) -> dict[str, Floats]:
        """What `SequenceReader` needs: all but the items' own parts."""
        weights = self.state_dict().items()
        return {name: value.cpu().numpy().copy() for name, value in weights if name != "items.own"}

    def _descend(
        self, vectors: Tensor, starts: Tensor, noise: Generator | None, depth: int
    ) -> tuple[Tensor, Tensor]:
        """Run the units of the first `depth` layers, and the gates of all."""
        hidden = self._drop(vectors * math.sqrt(self.settings.width), noise)
        log_gates = []
        for number, layer in enumerate(self.layers):
            assert isinstance(layer, ContextLayer)
            normal = _normalize(hidden)
            log_gates.append(layer.branching(normal))
            if number < depth:
                hidden = hidden + self._drop(
                    layer(hidden, normal, starts, self.sample_gates(log_gates[-1], noise)), noise
                )
        return hidden, kronecker_posterior(log_gates)

    def sample_gates(self, log_gates: Tensor, noise: Generator | None) -> Tensor:
        if noise is None or self.temperature is None:
            return log_gates.exp()
        gumbel = -torch.empty_like(log_gates).exponential_(generator=noise).clamp_(min=1e-20).log()
        return ((log_gates + gumbel) / self.temperature).softmax(-1)

    def _drop(self, values: Tensor, noise: Generator | None) -> Tensor:
        if noise is None or not self.dropout:
            return values
        kept = torch.rand(values.shape, generator=noise, device=values.device).ge_(self.dropout)
        return values * kept.div_(1 - self.dropout)


def _each_unit(inputs: Tensor, weights: Tensor) -> Tensor:
    """[B, L, d] by [K, d, e] to [K, B·L, e]."""
    return torch.bmm(inputs.flatten(0, 1).expand(len(weights), -1, -1), weights)


def _normalize(values: Tensor) -> Tensor:
    return functional.layer_norm(values, values.shape[-1:], eps=NORM_EPSILON)


def _normal(shape: tuple[int, ...], scale: float, init: Generator) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape, generator=init) * scale)
