# Builds TensorRT-RTX engines, and prepares builds for classic TensorRT, with no GPU.
ARG BASE=python:3.11.13-slim-bookworm
# hadolint ignore=DL3006
FROM ${BASE}

# git and LFS are for the checkout of a CI job that runs in this image.
# The base image fixes the release; pinning single packages would break with each security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git git-lfs make \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 trtbuild \
    && install --directory --mode 1777 /cache /work

ARG CUDA=13
ARG EXTRAS=tf
ENV PIP_NO_CACHE_DIR=1 TRTBUILD_CUDA=${CUDA}
WORKDIR /src
COPY pyproject.toml constraints.txt docker/install.sh ./
COPY scripts/requirements.py scripts/
RUN ./install.sh dependencies /opt/trtbuild "$EXTRAS"
COPY README.md ./
COPY trtbuild trtbuild
RUN ./install.sh package /opt/trtbuild

# HOME and USER are set so that any `--user UID:GID` works.
ENV PATH=/opt/trtbuild/bin:$PATH \
    HOME=/tmp \
    USER=trtbuild \
    TRTBUILD_CACHE_DIR=/cache \
    TRTBUILD_PREINSTALLED=1
USER 10001
WORKDIR /work
CMD ["trtbuild", "--help"]
