"""`foldpar bench`."""

from typing import Any

from foldpar.bench import sides
from foldpar.cli.models import prepare
from foldpar.cli.outputs import check_outputs
from foldpar.cli.run import address_of
from foldpar.wording import plain


def bench_command(options: Any) -> bool:
    """Returns whether every way gave the same scores."""
    check_outputs([options.data], plot=options.plot)
    if len(options.models or ()) > 1:
        raise ValueError("bench times one model.")
    if options.data is None:
        options.data = "digits"
        if not options.models and not options.grids:
            options.models = ["sklearn.ensemble.RandomForestClassifier"]
            options.grids = ["n_estimators=25,50,75,100", "max_features=sqrt,log2"]
    problem, models, scoring = prepare(options)
    ((name, model),) = models.items()
    address, dask_cores = address_of(options.scheduler), None
    if address:
        with sides.dask_client(address) as client:
            dask_cores = sum(client.nthreads().values())
    print(*map(plain, problem.notes), "Timing each way in a fresh process.\n", sep="\n", flush=True)
    groups = {} if problem.groups is None else {"groups": problem.groups}
    job = sides.Workload(
        model.estimator, problem.X, problem.y, problem.splitter, model.grid or None, scoring, groups
    )
    timings = sides.time_every_way(job, address)
    title = f"{name}, {'a search' if model.grid else 'cross-validated'}"
    print(sides.table(title, timings, dask_cores))
    if options.plot:
        sides.chart({name: timings}, options.plot)
    serial = next(iter(timings.values()))
    return all(each.gap_to(serial) <= sides.EQUAL for each in timings.values())
