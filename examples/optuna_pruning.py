"""Let Optuna stop a hopeless trial after its first folds. Workers and data stay warm."""

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

import foldpar

X, y = load_digits(return_X_y=True)
folds = StratifiedKFold(10, shuffle=True, random_state=0)


def objective(trial):
    def report(fold):  # this pruner pairs folds by number, so their order does not matter
        trial.report(fold.score, step=fold.index)
        if trial.should_prune():
            raise optuna.TrialPruned

    model = SVC(gamma=trial.suggest_float("gamma", 1e-5, 1e-2, log=True))
    return foldpar.cross_validate(
        model, X, y, cv=folds, executor=foldpar.Executor(on_fold=report)
    ).mean


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.RandomSampler(seed=0),
    pruner=optuna.pruners.WilcoxonPruner(),
)
study.optimize(objective, n_trials=8)
pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(
    f"Best accuracy {study.best_value:.4f} with {study.best_params}; {len(pruned)} trials pruned."
)
