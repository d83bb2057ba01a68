"""Connects the trigger to Google."""

from datetime import datetime
from functools import cache, partial

from etl_core.clock import Clock
from etl_core.config.stage import Stage
from etl_core.gcp.clients import Google
from etl_core.gcp.storage import GcsBucket
from etl_core.state.ledger import Ledger
from etl_core.state.shipped_feeds import with_shipped_feeds
from etl_trigger.http import Routes
from etl_trigger.outbox.delivery import Delivery
from etl_trigger.outbox.senders import receivers
from etl_trigger.outbox.topic import Topic, publisher
from etl_trigger.scheduler.dataproc import Dataproc
from etl_trigger.scheduler.express_runner import ExpressClient
from etl_trigger.scheduler.loop import Scheduler
from etl_trigger.sweep.steps import Sweep


def connect(stage: Stage, google: Google, express_started_at: datetime | None = None) -> Routes:
    storage = google.storage()
    stage = with_shipped_feeds(stage, GcsBucket(storage, stage.processed_bucket))
    state, clock = GcsBucket(storage, stage.state_bucket), Clock()
    topic = Topic(stage, Ledger(state, clock), publisher(stage, google))
    ledger = Ledger(state, clock, notify=topic.announce)
    raw = GcsBucket(storage, stage.raw_bucket)
    express = ExpressClient(cache(partial(google.service_session, stage.express_url)), stage.express_url)
    batches = Dataproc(google.dataproc(stage.region), stage)
    scheduler = Scheduler(stage, ledger, raw, batches, express, express_started_at)
    delivery = Delivery(stage, ledger, receivers(stage, google), topic)
    sweep = Sweep(stage, ledger, scheduler, raw, delivery.run)
    return Routes(stage, ledger, scheduler, sweep)
