"""A PyTorch loop that stops early, on rows carved from each training fold."""

import copy

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy

import foldpar

X, y = load_digits(return_X_y=True)
X = (X / 16).astype("float32")

# Built once, here. Each fold gets its own copy, so no weights carry over.
network = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))


def train(fold, patience=10):
    X_fit, X_watch, y_fit, y_watch = map(torch.from_numpy, fold.split_train(0.15))
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    losses = []
    for epoch in range(500):
        optimiser.zero_grad()
        cross_entropy(network(X_fit), y_fit).backward()
        optimiser.step()
        losses.append(cross_entropy(network(X_watch), y_watch).item())
        if losses[-1] == min(losses):
            best_epoch, weights = epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= patience:
            break
    network.load_state_dict(weights)
    fold.keep(losses=losses, weights=weights)
    guesses = network(torch.from_numpy(fold.X_test)).argmax(dim=1)
    accuracy = (guesses == torch.from_numpy(fold.y_test)).float().mean()
    return {"accuracy": accuracy, "epochs": best_epoch + 1}


print(foldpar.run_folds(train, X, y))
