"""The local Pub/Sub, through Google's own client."""

import pytest
from google.api_core.exceptions import BadRequest, Conflict, NotFound

from etl_local.google.pubsub import own_subscription, passes
from etl_local.server.json_api import ApiError
from tests.subscriber import pubsub_client

TOPIC = "projects/p/topics/loads"
OWN, OTHER = own_subscription(TOPIC), "projects/p/subscriptions/other"


@pytest.fixture(scope="module")
def publish(shared_cloud):
    shared_cloud.pubsub.create_topic(TOPIC)
    client = pubsub_client(shared_cloud, "PublisherClient")
    return lambda *messages, topic=TOPIC: client.publish(topic=topic, messages=messages).message_ids


def test_each_subscription_keeps_what_passes_its_filter_until_that_is_acknowledged(shared_cloud, publish):
    client = pubsub_client(shared_cloud, "SubscriberClient")

    def pull(name):
        received = client.pull(subscription=name, max_messages=5).received_messages
        return {one.message.data: one.ack_id for one in received}

    publish({"data": b"early", "attributes": {"feed": "a"}})
    client.create_subscription({"name": OTHER, "topic": TOPIC, "filter": 'attributes.feed = "a"'})
    publish({"data": b"\xff\xfe", "attributes": {"feed": "a"}}, {"data": b"b", "attributes": {"feed": "b"}})

    assert list(pull(OTHER)) == [b"\xff\xfe"]
    first = pull(OWN)
    assert (list(first), pull(OWN)) == ([b"early", b"\xff\xfe", b"b"], {})
    client.acknowledge(subscription=OWN, ack_ids=[first[b"early"]])
    client.modify_ack_deadline(subscription=OWN, ack_ids=first.values(), ack_deadline_seconds=0)
    assert list(pull(OWN)) == [b"\xff\xfe", b"b"]

    with pytest.raises(Conflict):
        client.create_subscription(name=OTHER, topic=TOPIC)
    client.delete_subscription(subscription=OTHER)
    with pytest.raises(NotFound):
        pull(OTHER)
    with pytest.raises(NotFound):
        publish({"data": b"x"}, topic=f"{TOPIC}-2")


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (1, {}),
        (1001, {"data": b"x"}),
        (1, {"data": bytes(8_000_000)}),
        (1, {"attributes": {str(number): "" for number in range(101)}}),
        (1, {"attributes": {"k" * 257: ""}}),
        (1, {"attributes": {"googkey": ""}}),
        (1, {"attributes": {"file": "é" * 513}}),
    ],
)
def test_it_keeps_to_googles_limits(publish, count, message):
    with pytest.raises(BadRequest):
        publish(*[message] * count)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("", True),
        ('attributes.feed != "orders"', False),
        ('attributes.other != "orders"', True),
        ('hasPrefix(attributes.file, "a \\"b") AND attributes:"feed"', True),
        ('NOT attributes:feed OR attributes.feed = "OR"', False),
        ('attributes:file AND (attributes.feed = "x" OR -attributes:other)', True),
    ],
)
def test_filters(expression, expected):
    assert passes(expression, {"feed": "orders", "file": 'a "b".json'}) is expected


@pytest.mark.parametrize(
    "expression",
    [
        'feed = "a"',
        "attributes.feed = a",
        "attributes:a and attributes:b",
        "attributes:a AND attributes:b OR attributes:c",
        "(attributes:a",
        "attributes:a AND",
        f'attributes.file = "{"x" * 256}"',
    ],
)
def test_a_filter_that_google_would_refuse(expression):
    with pytest.raises(ApiError, match="Invalid filter"):
        passes(expression, {})
