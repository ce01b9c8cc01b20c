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


def best_epoch(history):
    return min(range(len(history)), key=lambda epoch: history[epoch]["loss"], default=0)


def train(fold):
    torch.set_num_threads(1)  # more threads would add in another order, and change the last digits
    fit_rows, watched_rows, _, _ = fold.split_train(0.15)
    network = Network(**pixel_statistics())
    rate = fold.params.get("learning_rate", CFG.learning_rate)
    optimiser = torch.optim.Adam(network.parameters(), rate)
    latest, best = fold.dir / "latest.pt", fold.dir / "best.pt"
    if latest.exists():  # an earlier attempt was cut off
        for part, state in zip((network, optimiser), torch.load(latest), strict=True):
            part.load_state_dict(state)
    fold.n_steps = CFG.epochs
    for epoch in trange(len(fold.history), CFG.epochs, desc="epochs"):
        if epoch - best_epoch(fold.history) > CFG.patience:
            break
        torch.manual_seed(fold.seed + epoch)  # so that a resumed fold draws the same numbers
        network.train()
        for images, labels in batches(fit_rows, training=True):
            optimiser.zero_grad()
            cross_entropy(network(images), labels).backward()
            optimiser.step()
        loss, accuracy = evaluate(network, watched_rows)
        fold.report(loss=loss, accuracy=accuracy)
        if best_epoch(fold.history) == epoch:
            torch.save(network.state_dict(), best)
        torch.save([network.state_dict(), optimiser.state_dict()], latest)
        fold.save()
    log.info("Fold %d keeps the weights of epoch %d.", fold.index, best_epoch(fold.history) + 1)
    network.load_state_dict(torch.load(best))
    fold.keep(network=network)
    loss, accuracy = evaluate(network, fold.X_test)
    return {"accuracy": accuracy, "loss": loss}
