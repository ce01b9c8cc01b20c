from dataclasses import dataclass


@dataclass
class Config:
    epochs: int = 30
    patience: int = 3
    learning_rate: float = 0.01
    batch_size: int = 64
    num_workers: int = 2
    noise: float = 0.1


CFG = Config()
