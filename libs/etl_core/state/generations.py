# MOVED
from etl_core.state.bucket import all_versions, are_adjacent, stored_generations

__all__ = ["all_versions", "are_adjacent", "stored_generations"]
