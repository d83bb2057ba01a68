# MOVED
from etl_cli.project.glob_overlaps import TooManyOverlapsError, rerouted

__all__ = ["TooManyOverlapsError", "rerouted"]
