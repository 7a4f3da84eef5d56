# Builds TensorRT-RTX engines, and prepares builds for classic TensorRT, with no GPU.
FROM python:3.11.13-slim-bookworm

# The base image fixes the release; pinning single packages would break with each security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends make \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 trtbuild \
    && install --directory --mode 1777 /cache /work

ARG EXTRAS=tf
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY pyproject.toml constraints.txt docker/install.sh ./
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
