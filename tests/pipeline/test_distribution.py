import pytest

from etl_local.stage.deployment import LocalStage
from tests.stages import Installed, json_lines, wait_until

# Put in front of the real script: once the job is done, it asks the executors where they run and what they import.
WITNESS = b"""
import pyspark.sql
def stop(spark, _stop=pyspark.sql.SparkSession.stop):
    def look(_):
        import os, etl_loader, etl_core
        return [("SPARK_EXECUTOR_DIRS" in os.environ, *("etl_job.zip" in m.__file__ for m in (etl_loader, etl_core)))]
    print("WITNESS", set(spark.sparkContext.parallelize(range(4), 4).mapPartitions(look).collect()), flush=True)
    _stop(spark)
pyspark.sql.SparkSession.stop = stop
"""


@pytest.mark.interop
def test_six_files_landed_together_never_have_more_than_three_batches_alive(cloud):
    installed = Installed(cloud, slot_wait_seconds=270)
    with LocalStage(cloud, installed.stage):
        for number in range(6):
            installed.upload(f"input/{number}.json", json_lines({"n": number, f"only_{number}": True}))
        wait_until(lambda: installed.states() == ["loaded"] * 6, 300)

    assert (cloud.batches.peak, len(cloud.batches.resources())) == (3, 6)
    assert installed.query("SELECT list(n ORDER BY n), count(only_5) FROM etl_output") == [([0, 1, 2, 3, 4, 5], 1)]


@pytest.mark.interop
def test_executors_in_their_own_jvms_load_a_large_file_from_the_shipped_zip(cloud):
    cloud.faults.spark_master = "local-cluster[2,1,1024]"
    installed = Installed(cloud, script_preamble=WITNESS)
    count = 400_000
    with LocalStage(cloud, installed.stage):
        installed.upload("input/large.json", json_lines(*({"n": n, "pad": "x" * 200} for n in range(count))))
        wait_until(lambda: installed.states() == ["loaded"] and not cloud.batches.alive(), 300)

    assert installed.query("SELECT count(*), count(DISTINCT n) FROM etl_output") == [(count, count)]
    assert "WITNESS {(True, True, True)}" in cloud.driver_log(installed.reports()[0].batch_id).read_text()
