"""A Lightning fold that reports each epoch, and resumes from the last one."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import foldpar

X, y = load_digits(return_X_y=True)
X = (X / 16).astype("float32")
EPOCHS = 4


class Network(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def train(fold):
    path = fold.dir / "last.ckpt"

    class Resumable(lightning.Callback):
        def on_train_epoch_end(self, trainer, network):
            trainer.save_checkpoint(path)
            fold.report(**trainer.callback_metrics)
            fold.save()

    network = Network()
    rows = TensorDataset(torch.tensor(fold.X_train), torch.tensor(fold.y_train))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=EPOCHS, devices=1, callbacks=[Resumable()], **quiet)
    trainer.fit(network, DataLoader(rows, 128, True), ckpt_path=path if path.exists() else None)
    return (network.layers(torch.tensor(fold.X_test)).argmax(1).numpy() == fold.y_test).mean()


if __name__ == "__main__":
    print(foldpar.run_folds(train, X, y, cv=3, executor=foldpar.Executor(checkpoint="runs/")))
