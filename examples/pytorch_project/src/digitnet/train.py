import copy
import logging

import torch
from torch.nn.functional import cross_entropy
from tqdm import trange

from digitnet.config import CFG
from digitnet.data import batches, pixel_statistics
from digitnet.model import Network

log = logging.getLogger(__name__)


@torch.no_grad()
def evaluate(network, rows):
    network.eval()
    outputs = [(network(images), labels) for images, labels in batches(rows)]
    scores, labels = map(torch.cat, zip(*outputs, strict=True))
    return cross_entropy(scores, labels).item(), (scores.argmax(1) == labels).double().mean()


def train(fold):
    torch.set_num_threads(1)  # more threads would add in another order, and change the last digits
    fit_rows, watched_rows, _, _ = fold.split_train(0.15)
    network = Network(**pixel_statistics())
    optimiser = torch.optim.Adam(network.parameters(), CFG.learning_rate)
    losses = []
    for epoch in trange(CFG.epochs, desc="epochs"):
        network.train()
        for images, labels in batches(fit_rows, training=True):
            optimiser.zero_grad()
            cross_entropy(network(images), labels).backward()
            optimiser.step()
        losses.append(evaluate(network, watched_rows)[0])
        if losses[-1] == min(losses):
            best_epoch, weights = epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= CFG.patience:
            break
    log.info("Fold %d keeps the weights of epoch %d.", fold.index, best_epoch + 1)
    network.load_state_dict(weights)
    fold.keep(network=network, losses=losses)
    loss, accuracy = evaluate(network, fold.X_test)
    return {"accuracy": accuracy, "loss": loss}
