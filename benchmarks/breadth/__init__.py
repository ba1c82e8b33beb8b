"""Every public function, on many shapes and layouts of input."""

from . import companions, scores, simulation

TABLES = [*scores.TABLES, *simulation.TABLES, *companions.TABLES]
