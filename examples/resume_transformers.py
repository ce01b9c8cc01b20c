"""A transformers fold that reports each epoch, and resumes from the last one.

The model is a tiny BERT that reads a digit's pixels as words, so nothing is downloaded.
"""

import numpy as np
import transformers
from sklearn.datasets import load_digits

import foldpar

X, y = load_digits(return_X_y=True)
X = X.astype(int) // 6 + 3 * np.arange(64)
EPOCHS = 4


def rows(X, y):
    return [
        {"input_ids": ids.tolist(), "labels": int(label)} for ids, label in zip(X, y, strict=True)
    ]


def train(fold):
    class Resumable(transformers.TrainerCallback):
        def on_save(self, arguments, state, control, **_):
            fold.report(**state.log_history[-1])
            fold.save()

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=192, num_attention_heads=2, num_labels=10, **sizes)
    arguments = transformers.TrainingArguments(
        fold.dir,
        num_train_epochs=EPOCHS,
        logging_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        learning_rate=0.01,
        per_device_train_batch_size=32,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        arguments,
        train_dataset=rows(fold.X_train, fold.y_train),
        callbacks=[Resumable()],
    )
    trainer.train(resume_from_checkpoint=bool(fold.history))
    guesses = trainer.predict(rows(fold.X_test, fold.y_test)).predictions.argmax(1)
    return (guesses == fold.y_test).mean()


if __name__ == "__main__":
    print(foldpar.run_folds(train, X, y, cv=3, executor=foldpar.Executor(checkpoint="runs/")))
