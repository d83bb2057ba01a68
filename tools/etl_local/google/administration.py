"""The few administrative calls that deploying and checking a stage make: Cloud Run, Eventarc, Pub/Sub and secrets."""

import base64
import re
import secrets
import uuid
from collections.abc import Callable

from etl_core.config.stage import Stage
from etl_local.server.database import Records
from etl_local.server.json_api import ApiError, Json, Request, Route, timestamp

RESOURCE = "resource"
SUBSCRIPTION = '/v1/<resource("projects/*/subscriptions/*"):name>'
_READY = {"type": "Ready", "state": "CONDITION_SUCCEEDED"}


class Deployment:
    def __init__(self, records: Records) -> None:
        self._records = records
        # An image's tag is the release that is baked into it.
        self.on_release: Callable[[str], None] = lambda release: None

    def routes(self) -> list[Route]:
        service, job, operation = (
            f'/v2/<resource("projects/*/locations/*/{kind}/*"):name>' for kind in ("services", "jobs", "operations")
        )
        trigger = '/v1/<resource("projects/*/locations/*/triggers/*"):name>'
        secret = '/v1/<resource("projects/*/secrets/*"):secret>/versions/<version>:access'
        return [
            Route("run.services.get", "GET", service, self._get),
            Route("run.services.patch", "PATCH", service, self._patch_image),
            Route("run.jobs.get", "GET", job, self._get),
            Route("run.jobs.patch", "PATCH", job, self._patch_image),
            Route("run.operations.get", "GET", operation, self._get),
            Route("eventarc.triggers.get", "GET", trigger, self._get),
            Route("pubsub.subscriptions.get", "GET", SUBSCRIPTION, self._get),
            Route("pubsub.subscriptions.patch", "PATCH", SUBSCRIPTION, self._patch_subscription),
            Route("secretmanager.versions.access", "GET", secret, self._access),
        ]

    def provision(self, stage: Stage) -> None:
        subscription = f"projects/{stage.project}/subscriptions/eventarc-{stage.region}-{stage.trigger_service}-sub"
        if not self._records.get(RESOURCE, subscription):
            self.put({"name": subscription, "ackDeadlineSeconds": 10, "messageRetentionDuration": "86400s"})
        filters = {"type": "google.cloud.storage.object.v1.finalized", "bucket": stage.raw_bucket}
        trigger = {
            "name": f"{stage.location}/triggers/{stage.trigger_service}",
            "eventFilters": [{"attribute": attribute, "value": value} for attribute, value in filters.items()],
            "destination": {"cloudRun": {"service": stage.trigger_service, "region": stage.region}},
            "transport": {"pubsub": {"subscription": subscription}},
        }
        self.put(trigger)
        image = f"{stage.region}-docker.pkg.dev/{stage.project}/{stage.prefix}-lakedrop/etl-trigger:{stage.release}"
        variables = [{"name": name, "value": value} for name, value in stage.environment().items() if name != "RELEASE"]
        template = {"timeout": "300s", "containers": [{"image": image, "env": variables}]}
        self.put(_revised({"name": f"{stage.location}/services/{stage.trigger_service}"}, template))
        if stage.express_url:
            template = {"containers": [{"image": image.replace("/etl-trigger:", "/etl-express:")}]}
            self.put(_revised({"name": f"{stage.location}/services/{stage.express_service}"}, template))
        self._make_hash_key(stage.hash_key_secret)

    def _make_hash_key(self, version: str) -> None:
        """Creates the secret only if it is missing, so that hashed values stay the same across restarts."""
        *_, secret, _, number = version.split("/")
        while len((self._records.get("secret", secret) or {}).get("versions", [])) < int(number):
            self.add_secret(secret, secrets.token_hex(32))

    def put(self, resource: Json) -> None:
        """Creates or replaces a resource that the get calls serve by its name."""
        self._records.put(RESOURCE, resource["name"], resource)

    def add_secret(self, name: str, value: str) -> None:
        """Adds a version. `name` is the secret's id, or any resource name that holds it."""
        secret = re.sub(r"^.*/secrets/|/versions/.*$", "", name)
        with self._records.lock:
            versions = (self._records.get("secret", secret) or {}).get("versions", [])
            self._records.put("secret", secret, {"versions": [*versions, base64.b64encode(value.encode()).decode()]})

    def _get(self, _request: Request, name: str) -> Json:
        if resource := self._records.get(RESOURCE, name):
            return resource
        raise ApiError(404, f"Resource '{name}' was not found.")

    def _patch_image(self, request: Request, name: str) -> Json:
        changes = request.json()
        template = changes.get("template", {})
        # A job's template for executions holds the one for tasks.
        containers = template.get("template", template).get("containers") or [{}]
        if not (image := re.fullmatch(r"\S+/[^\s/:]+:([\w.-]+)", containers[0].get("image", ""))):
            raise ApiError(400, "template.containers[0].image must name an image and its tag.")
        with self._records.lock:
            old = self._get(request, name)
            if changes.get("etag") not in (None, old["etag"]):
                raise ApiError(409, f"Conflict for resource '{name}': the etag is out of date.", status="ABORTED")
            service = _revised(old, template)
            operation = {"name": f"{name.rsplit('/', 2)[0]}/operations/{uuid.uuid4()}"}
            self.put(service)
            self.put(operation | {"done": True, "response": service})
        if name.endswith("-etl-trigger") and template != old["template"]:
            self.on_release(image[1])
        return operation

    def _patch_subscription(self, request: Request, name: str) -> Json:
        body = request.json()
        if body.get("updateMask") not in ("ackDeadlineSeconds", "ack_deadline_seconds"):
            raise ApiError(400, "The body's updateMask must be ackDeadlineSeconds, the one field served locally.")
        seconds = body.get("subscription", {}).get("ackDeadlineSeconds")
        if seconds not in range(10, 601):
            raise ApiError(400, f"The ack deadline must be from 10 to 600 seconds, not {seconds}.")
        subscription = self._get(request, name) | {"ackDeadlineSeconds": seconds}
        self.put(subscription)
        return subscription

    def _access(self, _request: Request, secret: str, version: str) -> Json:
        values = (self._records.get("secret", secret.rpartition("/")[2]) or {}).get("versions", [])
        numbered = {str(number): value for number, value in enumerate(values, 1)}
        number = str(len(values)) if version == "latest" else version
        if number not in numbered:
            raise ApiError(404, f"Secret Version [{secret}/versions/{version}] not found.")
        return {"name": f"{secret}/versions/{number}", "payload": {"data": numbered[number]}}


def _revised(service: Json, template: Json) -> Json:
    generation = str(int(service.get("generation", 0)) + 1)
    revision = f"{service['name']}/revisions/{service['name'].rpartition('/')[2]}-{generation:0>5}"
    return service | {
        "template": template,
        "generation": generation,
        "observedGeneration": generation,
        "latestCreatedRevision": revision,
        "latestReadyRevision": revision,
        "terminalCondition": _READY,
        "updateTime": timestamp(),
        "etag": uuid.uuid4().hex,
    }
