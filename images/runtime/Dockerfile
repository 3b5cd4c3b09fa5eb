# Holds /.fumehood, the programs that the agent brings into any image. The keeper runs in this image.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# The same first steps in every Dockerfile here, so that the engine builds and stores them once.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates git openssh-client python3 python3-venv ripgrep \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY conda-forge.sh /opt/
RUN sh /opt/conda-forge.sh

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends binutils patchelf \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

COPY runtime/pack.py /tmp/pack.py
RUN python3 /tmp/pack.py && rm /tmp/pack.py

ENV LANG=C.UTF-8
CMD ["sh"]
