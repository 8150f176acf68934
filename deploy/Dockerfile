# This file has never been through Docker. docs/install.md says which of its steps were tried.
#
#   make wheel
#   docker build -f deploy/Dockerfile -t ringtune dist
#   docker run --gpus all --shm-size=1g --ulimit memlock=-1 -v "$PWD:/work" ringtune train job.yaml
#
# The CUDA libraries come with torch and the driver from the host, so the base image needs neither.
FROM python:3.13-slim

RUN --mount=target=/wheels pip install --no-cache-dir "$(echo /wheels/ringtune-*.whl)[mpi,parquet]"

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /work
ENTRYPOINT ["ringtune"]
CMD ["--help"]
