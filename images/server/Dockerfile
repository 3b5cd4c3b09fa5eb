# The server, for Compose. Its build context is the checkout's root.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# The same first steps in every Dockerfile here, so that the engine builds and stores them once.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates git openssh-client python3 python3-venv ripgrep \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY images/conda-forge.sh /opt/
RUN sh /opt/conda-forge.sh

# Libraries come first, so that a change to the code does not download them again.
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/fumehood \
    && python3 -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb")); \
print(*p["build-system"]["requires"], *p["project"]["dependencies"], sep="\n")' > requirements.txt \
    && /opt/fumehood/bin/pip install --no-cache-dir -r requirements.txt -c constraints.txt

COPY . .
RUN /opt/fumehood/bin/pip install --no-cache-dir --no-index --no-deps --no-build-isolation .

WORKDIR /
ENV PATH=/opt/fumehood/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 PYTHONUNBUFFERED=1
CMD ["fumehood", "--help"]
