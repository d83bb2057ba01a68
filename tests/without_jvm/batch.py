"""Takes the arguments of the local stage's driver.py, and its place."""

import json
import runpy
import sys

if __name__ == "__main__":
    _, shipped = json.loads(sys.argv[1])
    sys.argv = sys.argv[2:]
    sys.path[:0] = shipped

    from etl_loader.staging.engine import InProcessEngine
    from etl_spark import engine

    engine.SparkEngine = lambda session, settings, storage: InProcessEngine(storage)
    runpy.run_path(sys.argv[0], run_name="__main__")
