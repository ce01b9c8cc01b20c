"""1,797 scans of handwritten digits (Alpaydin and Kaynak, UCI), which scikit-learn ships."""

import json
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, Dataset

from digitnet.config import CFG

PIXELS = Path(__file__).with_name("pixels.json")


class Digits(Dataset):
    def __init__(self):
        digits = load_digits()
        self.images, self.labels = digits.images.astype("float32"), digits.target
        self.noise = 0.0

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        image = torch.tensor(self.images[row])[None]
        return image + self.noise * 16 * torch.randn_like(image), self.labels[row]


def batches(rows, *, training=False):
    rows.dataset.noise = CFG.noise if training else 0.0
    workers = CFG.num_workers if training else 0
    return DataLoader(rows, CFG.batch_size, shuffle=training, num_workers=workers)


def pixel_statistics():
    return json.loads(PIXELS.read_text())
