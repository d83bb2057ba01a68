# `lakedrop deploy` builds this from the repository's root, with --build-arg RELEASE=<version>.
FROM python:3.11-slim
WORKDIR /app
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 HOME=/tmp

COPY requirements/trigger.txt requirements.txt
RUN pip install --no-cache-dir --no-deps --only-binary :all: --requirement requirements.txt

COPY libs/etl_core etl_core
# For its schema store, from which lineage takes a table's columns.
COPY libs/etl_loader etl_loader
COPY services/etl_trigger etl_trigger
# The import compiles the standard library's modules too, which the base image ships without bytecode.
RUN python -m compileall -q . && python -c "import functions_framework, google.cloud.dataproc_v1" && chmod -R a+rX .

# The trigger submits scripts/$RELEASE/ and nothing else.
ARG RELEASE
RUN test -n "$RELEASE"
ENV RELEASE=$RELEASE

USER 65532:65532
CMD ["functions-framework", "--source", "etl_trigger/main.py", "--target", "handle"]
