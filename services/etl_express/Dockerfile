# `lakedrop deploy` builds this from the repository's root, with --build-arg RELEASE=<version>.
FROM python:3.11-slim
WORKDIR /app
# Cloud Run sends one plan at a time. The second thread answers its probes.
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 HOME=/tmp THREADS=2 WORKERS=1
# Of an instance's 2 GiB, the rest is for code and temporary files.
ENV MEMORY_LIMIT_MB=1700 OPENBLAS_NUM_THREADS=1

COPY requirements/express.txt requirements.txt
RUN pip install --no-cache-dir --no-deps --only-binary :all: --requirement requirements.txt

COPY libs/etl_core etl_core
COPY libs/etl_loader etl_loader
COPY spark_jobs/etl_transform.py etl_transform.py
COPY services/etl_express etl_express
# The import compiles the standard library's modules too, which the base image ships without bytecode.
RUN python -m compileall -q . && python -c "import functions_framework, etl_express.run" && chmod -R a+rX .

# The service runs the plans of this release, and refuses all others.
ARG RELEASE
RUN test -n "$RELEASE"
ENV RELEASE=$RELEASE

USER 65532:65532
CMD ["functions-framework", "--source", "etl_express/main.py", "--target", "handle"]
