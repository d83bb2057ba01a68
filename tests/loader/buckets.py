"""Reads files to staging through the real storage client: on Spark if it is given a session."""

import json
import uuid
from contextlib import nullcontext
from dataclasses import replace

from etl_core.config.settings import Settings
from etl_core.config.stage import Stage
from etl_core.gcp.storage import GcsBucket, source_file
from etl_core.model.loads import Failed, Load
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.store import SchemaStore
from etl_loader.staging.cloud_storage import CloudStorage
from etl_loader.staging.driver import prepare_reading
from etl_loader.staging.engine import InProcessEngine
from etl_loader.staging.tasks import PartFormat, ReadOptions
from etl_spark.engine import SparkEngine
from etl_transform import read_to_staging
from tests.loader.table import HASH_KEY, Loaded


class Pipeline:
    def __init__(self, spark, cloud):
        self.spark, self.google, self.client = spark, cloud.google, cloud.google.storage()
        self.stage = Stage("project", "us-west1", f"t{uuid.uuid4().hex[:8]}", "subnet", "spark@x", "dataset", "r1")
        for bucket in (self.stage.raw_bucket, self.stage.processed_bucket, self.stage.state_bucket):
            cloud.create_bucket(bucket, versioned=bucket == self.stage.raw_bucket)
        self.state = self.client.bucket(self.stage.state_bucket)
        self.schemas = SchemaStore(GcsBucket(self.client, self.stage.state_bucket))

    def land(self, content, name=None, content_encoding=None):
        blob = self.client.bucket(self.stage.raw_bucket).blob(name or f"input/{uuid.uuid4().hex}.json")
        blob.content_encoding = content_encoding
        blob.upload_from_string(content)
        return Load(source_file(blob), "parquet")

    def run(self, *loads, tuning=None, transform=None, **settings):
        name = transform and (transform if ":" in transform else f"tests.spark.transforms:{transform}")
        stage = replace(self.stage, settings=Settings(transform=name, **settings))
        part_format = PartFormat(partition_columns=loads[0].destination == "bigquery")
        options = ReadOptions(stage.default_feed, run_id="run", tuning=tuning or Tuning(), part_format=part_format)
        storage = CloudStorage(self.google, stage.state_bucket)
        engine = (
            SparkEngine(nullcontext(self.spark), stage.settings, storage) if self.spark else InProcessEngine(storage)
        )
        buckets = (GcsBucket(self.client, name) for name in (stage.state_bucket, stage.processed_bucket))
        results = read_to_staging(prepare_reading(loads, options, stage, *buckets, engine, lambda: HASH_KEY))
        return [self._read_back(results[load.id]) for load in loads]

    def put_schema_file(self, text):
        self.client.bucket(self.stage.processed_bucket).blob(
            self.stage.scripts + "schema_file.json"
        ).upload_from_string(text)

    def _read_back(self, result):
        if isinstance(result, Failed):
            return result
        rejects = b"".join(self.state.blob(file.name).download_as_bytes() for file in result.rejects)
        parts = [self.state.blob(part.name, generation=part.generation).download_as_bytes() for part in result.parts]
        return Loaded(result, parts, [json.loads(line) for line in rejects.splitlines()])
