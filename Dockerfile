# A Dataflow worker image with Shardwright's dependencies at the launcher's versions.
# docs/dataflow.md says how to build it. Both versions here must be the launcher's.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.79.0
FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION}

COPY build/worker/*.whl /tmp/worker/
RUN pip install --no-cache-dir /tmp/worker/*.whl && rm -r /tmp/worker
