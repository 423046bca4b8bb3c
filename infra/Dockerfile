# Build from the checkout's root: docker build -f infra/Dockerfile -t transprompt .
# torch's wheels bring their own CUDA libraries, so a node needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim

# KubeRay's probes use wget, and Ray's cluster launcher rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

WORKDIR /opt/transprompt
COPY pyproject.toml constraints.txt README.md ./
COPY transprompt transprompt
COPY cluster cluster
COPY jobs jobs
COPY examples examples
RUN pip install --no-cache-dir --constraint constraints.txt ".[cluster]"

USER 1000
# Without this file, Ray queries the cloud providers' metadata addresses.
RUN echo '{}' > /home/ray/ray_bootstrap_config.yaml
ENV HOME=/home/ray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
