"""Reading a local stage's topic with Google's client."""

import json

from google import pubsub_v1
from google.auth.credentials import AnonymousCredentials

from etl_local.google.pubsub import own_subscription


def pubsub_client(cloud, kind):
    options = {"api_endpoint": cloud.endpoint}
    return getattr(pubsub_v1, kind)(transport="rest", credentials=AnonymousCredentials(), client_options=options)


class Subscriber:
    def __init__(self, stepped, filter=None):
        self._client = pubsub_client(stepped.cloud, "SubscriberClient")
        self._name = own_subscription(stepped.stage.topic) + ("-filtered" if filter else "")
        if filter:
            self._client.create_subscription({"name": self._name, "topic": stepped.stage.topic, "filter": filter})

    def pull(self):
        """The new messages' bodies, each with its attributes under that key."""
        received = self._client.pull(subscription=self._name, max_messages=1000).received_messages
        if received:
            self._client.acknowledge(subscription=self._name, ack_ids=[one.ack_id for one in received])
        return [json.loads(one.message.data) | {"attributes": dict(one.message.attributes)} for one in received]
