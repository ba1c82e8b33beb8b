"""Every way in other than NumPy arrays."""

from . import compiled, frameworks, labelled

TABLES = [*frameworks.TABLES, *labelled.TABLES, *compiled.TABLES]
