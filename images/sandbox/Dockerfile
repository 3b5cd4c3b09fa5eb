# The default image for commands. It runs as any uid, with a read-only root and HOME=/home/agent.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# The same first steps in every Dockerfile here, so that the engine builds and stores them once.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates git openssh-client python3 python3-venv ripgrep \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY conda-forge.sh /opt/
RUN sh /opt/conda-forge.sh

# Debian's own Python stays, with Pillow for `view_image`.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        curl g++ gcc jq less libc6-dev make patch pkg-config procps python3-pil unzip xz-utils \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
RUN sh /opt/conda-forge.sh "nodejs 26.*"

# pip sees that the system's folder is read-only and installs under HOME. PIP_USER would do that too, but breaks
# pip inside a venv. The last folder of PATH gets what root installs with pip and npm.
ENV HOME=/home/agent \
    PATH=/home/agent/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/conda-forge/bin \
    LANG=C.UTF-8 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore \
    NODE_USE_SYSTEM_CA=1 \
    NPM_CONFIG_PREFIX=/home/agent/.local \
    NPM_CONFIG_UPDATE_NOTIFIER=false \
    NPM_CONFIG_FUND=false

CMD ["bash"]
