"""Small PyTorch networks, with settings drawn at random, for the pruning and resuming scripts."""

import zlib
from pathlib import Path

import numpy as np
import torch
from torch import nn

from common import docstrings, mnist

EPOCHS = 20


def settings(seed, count=10):
    generator = np.random.default_rng(seed)
    return [
        {
            "rate": float(10 ** generator.uniform(-4, -1)),
            "width": int(generator.choice([8, 16, 32])),
            "dropout": float(generator.choice([0, 0.2, 0.5])),
        }
        for _ in range(count)
    ]


def count_epoch(folder):
    with open(Path(folder, "epochs"), "a") as file:
        file.write(".")


def data(kind):
    if kind == "text":
        texts, labels = docstrings(300)
        words = [(text.split() * 40)[:40] for text in texts]
        return np.array([[zlib.crc32(w.encode()) % 3000 for w in e] for e in words]), np.array(
            labels
        )
    X, y = mnist()
    small = X.reshape(-1, 14, 2, 14, 2).mean((2, 4)).astype("float32")
    return small[::4], y[::4]


class Recurrent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cells = nn.GRU(14, width, batch_first=True)

    def forward(self, rows):
        return self.cells(rows)[1][0]


def network(kind, width, dropout):
    if kind == "text":
        body, size = [nn.EmbeddingBag(3000, width)], width
    elif kind == "recurrent":
        body, size = [Recurrent(width)], width
    else:
        convolution = nn.Conv2d(1, width, 4, stride=2)
        body, size = [nn.Unflatten(1, (1, 14)), convolution, nn.ReLU(), nn.Flatten()], 36 * width
    return nn.Sequential(*body, nn.Dropout(dropout), nn.Linear(size, 10))


class Training:
    """Each epoch has its own seed, so a resumed fit draws what an unbroken one does."""

    def __init__(self, kind, params, seed, X_train, y_train, X_test, y_test):
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        self.network, self._seed = network(kind, params["width"], params["dropout"]), seed
        self.optimiser = torch.optim.Adam(self.network.parameters(), params["rate"])
        self._rows = list(map(torch.tensor, (X_train, y_train, X_test, y_test)))

    def epoch(self, number):
        """Returns the accuracy on the test rows."""
        X_train, y_train, X_test, y_test = self._rows
        torch.manual_seed(self._seed + number)
        self.network.train()
        for batch in torch.randperm(len(X_train)).split(100):
            self.optimiser.zero_grad()
            nn.functional.cross_entropy(self.network(X_train[batch]), y_train[batch]).backward()
            self.optimiser.step()
        with torch.no_grad():
            return (self.network.eval()(X_test).argmax(1) == y_test).double().mean().item()
