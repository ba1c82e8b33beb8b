"""Other libraries' scores, each on its fastest path. Imported only by rows that need them."""

from functools import partial

NEEDS = ("numba", "scoringrules", "properscoring")
PROPERSCORING_NAMES = {"crps_normal": "crps_gaussian", "crps_ensemble": "crps_ensemble"}


def scoringrules(name, **options):
    """Return a scoringrules function with numba forced on, which it is not by default."""
    import scoringrules

    if hasattr(scoringrules, "set_config"):
        scoringrules.set_config(numba=True)
    else:  # before 0.12, the newest that installs on Python 3.11
        options["backend"] = "numba"
    return partial(getattr(scoringrules, name), **options)


def properscoring(name, **options):
    import properscoring
    import properscoring._gufuncs  # properscoring would hide a failure to load its numba kernels

    return partial(getattr(properscoring, name), **options)


def offering(name):
    """Every peer's version of a score, at its default options."""
    found = {"scoringrules": scoringrules(name)}
    if name in PROPERSCORING_NAMES:
        found["properscoring"] = properscoring(PROPERSCORING_NAMES[name])
    return found
