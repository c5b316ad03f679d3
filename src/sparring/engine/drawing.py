"""Draws tokens by inverting their distribution, at each reply's own random numbers.

Axes: R rows, V vocabulary, K draws from a row.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.engine.requests import Request
from sparring.engine.sampling import PendingReply

_BLOCK = 128
_JUST_UNDER_ONE = 1 - 2**-50
Floats = NDArray[np.floating[Any]]
Drawn = tuple[int, float]  # a token and its log-probability


class _Draw(NamedTuple):
    row: int
    temperature: float
    top_p: float
    point: float  # from 0 to 1


class Distributions(ABC):
    """Next-token distributions, a row each."""

    def __init__(self, logits_RV: Tensor) -> None:
        self._logits_RV = logits_RV

    @staticmethod
    def of(logits_RV: Tensor) -> "Distributions":
        """MPS has no fp64, and shares the host's memory anyway."""
        return OnDevice(logits_RV) if logits_RV.is_cuda else OnHost(logits_RV.cpu())

    def expect(self, plans: Iterable[tuple[PendingReply, Sequence[int]]]) -> None:  # noqa: B027
        """Say from which rows each reply will probably draw, in order. It changes only speed."""

    def draw(self, row: int, reply: PendingReply) -> None:
        """Append the reply's next token, drawn from this row."""
        token, logprob = self._pick(_draw_for(row, reply.request, reply.random))
        logits_V = None
        # Masks are slow, and most draws need none. Drawing again gives the same distribution.
        while reply.constraint and not reply.constraint.take(token):
            logits_V = self._logits_RV[row] if logits_V is None else logits_V
            logits_V = _masked(logits_V, reply.constraint.allowed(), token)
            if logits_V.max() == -torch.inf:
                token = min(reply.request.stop_ids)
                break
            again = _draw_for(0, reply.request, reply.random)
            token, logprob = type(self)(logits_V[None])._pick(again)
        reply.tokens.append(token)
        reply.logprobs.append(logprob)

    @abstractmethod
    def _pick(self, draw: _Draw) -> Drawn: ...


class OnHost(Distributions):
    """Draws one at a time, in two steps, since a CPU is slow at a whole running sum."""

    def __init__(self, logits_RV: Tensor) -> None:
        super().__init__(logits_RV)
        self._by_temperature: dict[float, tuple[Floats, Floats]] = {}

    def _pick(self, draw: _Draw) -> Drawn:
        if (scale := draw.temperature or 1.0) not in self._by_temperature:
            self._by_temperature[scale] = self._in_blocks(scale)
        blocks, ends = (table[draw.row] for table in self._by_temperature[scale])
        if draw.temperature == 0:
            token = int(blocks.argmax())
        elif draw.top_p < 1:
            token = _from_nucleus(blocks.ravel(), draw.top_p, draw.point)
        else:
            point = draw.point * ends[-1]
            block = int(ends.searchsorted(point, side="right"))
            start = ends[block - 1] if block else 0.0
            within = blocks[block].cumsum(dtype=np.float64)
            share = min((point - start) / (ends[block] - start), _JUST_UNDER_ONE)
            token = block * _BLOCK + int(within.searchsorted(share * within[-1], side="right"))
        return token, math.log(blocks.flat[token])

    def _in_blocks(self, temperature: float) -> tuple[Floats, Floats]:
        """The probabilities, block by block, and their running sum at the end of each block."""
        logits_RV = self._logits_RV if temperature == 1 else self._logits_RV / temperature
        chances_RV = torch.softmax(logits_RV, dim=1)
        if missing := -chances_RV.shape[1] % _BLOCK:
            chances_RV = torch.nn.functional.pad(chances_RV, (0, missing))
        blocks = chances_RV.view(len(chances_RV), -1, _BLOCK)
        return blocks.numpy(), blocks.sum(2).cumsum(1, dtype=torch.float64).numpy()


class OnDevice(Distributions):
    """Makes all expected draws at once, so that a pass sends the host only their tokens."""

    def __init__(self, logits_RV: Tensor) -> None:
        super().__init__(logits_RV)
        self._drawn: dict[_Draw, Drawn] = {}

    def expect(self, plans: Iterable[tuple[PendingReply, Sequence[int]]]) -> None:
        alike: dict[tuple[float, float], list[_Draw]] = defaultdict(list)
        ahead = Random(0)
        for reply, rows in plans:
            ahead.setstate(reply.random.getstate())
            request = reply.request
            alike[request.temperature, request.top_p] += [
                _draw_for(row, request, ahead) for row in rows
            ]
        for draws in alike.values():
            self._make(draws)

    def _pick(self, draw: _Draw) -> Drawn:
        if draw not in self._drawn:
            self._make([draw])
        return self._drawn[draw]

    def _make(self, draws: Sequence[_Draw]) -> None:
        """These must have one temperature and one `top_p`."""
        by_row: dict[int, list[_Draw]] = defaultdict(list)
        for draw in draws:
            by_row[draw.row].append(draw)
        most = max(map(len, by_row.values()))
        table = [own + own[:1] * (most - len(own)) for own in by_row.values()]
        points = [[draw.point for draw in own] for own in table]
        logits_RV, (_, temperature, top_p, _) = self._logits_RV[list(by_row)], draws[0]
        chances_RV = torch.softmax(logits_RV / (temperature or 1.0), dim=1)
        if temperature == 0:
            tokens_RK = chances_RV.argmax(1, keepdim=True).expand(-1, most)
        else:
            points_RK = logits_RV.new_tensor(points, dtype=torch.float64)
            tokens_RK = _inverted(chances_RV, top_p, points_RK)
        logprobs_RK = chances_RV.gather(1, tokens_RK).double().log()
        results = torch.stack([tokens_RK.double(), logprobs_RK], -1).flatten(0, 1).tolist()
        for draw, (token, logprob) in zip(chain(*table), results, strict=True):
            self._drawn[draw] = int(token), logprob


def _draw_for(row: int, request: Request, source: Random) -> _Draw:
    point = source.random() if request.temperature else 0.0
    return _Draw(row, request.temperature, request.top_p, point)


def _inverted(chances_RV: Tensor, top_p: float, points_RK: Tensor) -> Tensor:
    order_RV = None
    if top_p < 1:
        chances_RV, order_RV = chances_RV.sort(dim=1, descending=True, stable=True)
    ends_RV = chances_RV.cumsum(1, dtype=torch.float64)
    last_R1 = torch.searchsorted(ends_RV, top_p * ends_RV[:, -1:])
    places_RK = torch.searchsorted(ends_RV, points_RK * ends_RV.gather(1, last_R1), right=True)
    places_RK = places_RK.minimum(last_R1)
    return places_RK if order_RV is None else order_RV.gather(1, places_RK)


def _masked(logits_V: Tensor, allowed: bytes | None, refused: int) -> Tensor:
    barred_V = np.full(len(logits_V), allowed is not None)  # a model may have spare rows
    known = np.frombuffer(allowed or b"", np.uint8)[: len(logits_V)]
    barred_V[: len(known)] = known == 0
    barred_V[refused] = True
    return logits_V.masked_fill(torch.from_numpy(barred_V).to(logits_V.device), -torch.inf)


def _from_nucleus(chances: Floats, top_p: float, draw: float) -> int:
    """Draw from the smallest set of tokens whose probabilities add up to `top_p`."""
    order = np.argsort(-chances, kind="stable")
    ends = chances[order].cumsum(dtype=np.float64)
    total = ends[ends.searchsorted(top_p * ends[-1])]
    return int(order[ends.searchsorted(draw * total, side="right")])
