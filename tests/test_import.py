"""Importing the package is light, and picks a working instruction set."""

import os

from support import run_python

import energyscore as es


def test_import_and_a_first_score_load_nothing_heavy():
    loaded = run_python("""
        import sys
        import energyscore as es

        es.es_normal([0, 0], [1, 1], [[2, 1], [1, 2]])
        es.es_ensemble([0, 0], [[2, 1], [1, 2]])
        print(*sys.modules)
    """).split()
    heavy = {"scipy", "pandas", "matplotlib", "torch", "jax", "xarray", "dask", "sklearn", "numba"}
    assert not heavy & set(loaded)


def test_every_exported_name_exists_and_is_documented():
    for name in set(es.__all__) - {"__version__"}:
        assert getattr(es, name).__doc__, name


def test_the_instruction_set_is_the_one_asked_for():
    assert es.instruction_set() in ("baseline", "avx2", "avx512")
    assert es.instruction_set() == (os.environ.get("ENERGYSCORE_ISA") or es.instruction_set())


def test_the_baseline_can_be_forced_on_any_machine(monkeypatch):
    monkeypatch.setenv("ENERGYSCORE_ISA", "baseline")
    assert run_python("import energyscore as es; print(es.instruction_set())") == "baseline\n"


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("ENERGYSCORE_ISA", "abacus")
    message = run_python("""
        try:
            import energyscore
        except (ImportError, ValueError) as error:
            print(error)
    """)
    assert "ENERGYSCORE_ISA" in message
