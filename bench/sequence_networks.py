"""Recommenders and recurrent models."""

# mypy: allow-subclassing-any

from itertools import pairwise

import torch
from torch import Tensor, nn

# As in Criteo's click logs, but with tables that fit one file.
DENSE_FEATURES, TABLES, TABLE_ROWS = 13, 26, 50_000
WORDS = 10_000


def _mlp(*widths: int) -> nn.Module:
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        nn.init.kaiming_normal_(layers[-2].weight)
    return nn.Sequential(*layers)


class Tables(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(TABLE_ROWS, width) for _ in range(TABLES))

    def forward(self, ids: Tensor) -> list[Tensor]:
        return [table(ids[:, index]) for index, table in enumerate(self.tables)]


class Dlrm(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.tables, self.bottom = Tables(width), _mlp(DENSE_FEATURES, 512, 256, width)
        rows, columns = torch.tril_indices(TABLES + 1, TABLES + 1, -1)
        self.register_buffer("pairs", rows * (TABLES + 1) + columns)
        self.top = nn.Sequential(_mlp(width + len(rows), 1024, 1024, 512, 256), nn.Linear(256, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        dense = self.bottom(dense)
        features = torch.stack([dense, *self.tables(ids)], 1)
        products = (features @ features.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        return self.top(torch.cat([dense, products], 1))


class DeepAndCross(nn.Module):
    """DCN-v2, stacked, with cross layers of low rank."""

    def __init__(self, width: int = 32, rank: int = 256) -> None:
        super().__init__()
        total = DENSE_FEATURES + TABLES * width
        self.tables = Tables(width)
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(total, rank, bias=False), nn.Linear(rank, total)) for _ in range(3)
        )
        self.top = nn.Sequential(_mlp(total, 768, 768), nn.Linear(768, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        x = first = torch.cat([dense, *self.tables(ids)], 1)
        for cross in self.crosses:
            x = x + first * cross(x)
        return self.top(x)


class LstmLanguageModel(nn.Module):
    """Zaremba's medium model of the Penn Treebank."""

    def __init__(self, width: int = 650) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, width), nn.Linear(width, WORDS)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.words(ids))[0])


class DeepSpeech2(nn.Module):
    """Two convolutions over a spectrogram of 161 bins, then GRUs in both directions."""

    def __init__(self, width: int = 512) -> None:
        super().__init__()
        layers = []
        for conv in (nn.Conv2d(1, 32, (41, 11), 2, (20, 5)), nn.Conv2d(32, 32, (21, 11), (2, 1), (10, 5))):
            layers += [conv, nn.BatchNorm2d(32), nn.Hardtanh(0, 20)]
        self.convs, self.head = nn.Sequential(*layers), nn.Linear(2 * width, 29)
        self.gru = nn.GRU(32 * 41, width, 3, batch_first=True, bidirectional=True)

    def forward(self, spectrogram: Tensor) -> Tensor:
        frames = self.convs(spectrogram).flatten(1, 2).transpose(1, 2)
        return self.head(self.gru(frames)[0]).log_softmax(2)
