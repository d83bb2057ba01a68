"""The real express service in the test's own process, behind a front end that a test can make misbehave."""

from contextlib import contextmanager

import pytest
from functions_framework import create_app
from werkzeug import Request, Response

from etl_core.gcp.clients import ENDPOINT_VARIABLE
from tests.lineage.processes import serving
from tests.programs import ROOT


class Service:
    def __init__(self, cloud, stage):
        self._cloud, self._project = cloud, stage.project
        self.calls = 0
        self.is_up = True
        # Takes a function that runs the call and gives its response. What it returns is the answer.
        self.front_end = lambda run: run()
        self.deploy(stage.release)

    def deploy(self, release):
        endpoint = self._cloud.google_as("express").endpoint
        variables = {ENDPOINT_VARIABLE: endpoint, "PROJECT_ID": self._project, "RELEASE": release}
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            self.client = create_app("handle", str(ROOT / "services/etl_express/main.py")).test_client()

    @Request.application
    def __call__(self, request):
        if request.path == "/health" and self.is_up:
            return self.client.get("/health")
        self.calls += 1
        path, call = request.path, {"data": request.get_data(), "content_type": request.content_type}
        if not self.is_up:
            return Response("Service Unavailable", 503)
        return self.front_end(lambda: self.client.post(path, **call))


@contextmanager
def express_for(stepped):
    service = Service(stepped.cloud, stepped.stage)
    with serving(service) as service.url:
        stepped.use_express(service.url)
        yield service
