# The default image when the `language` toolset is on: the sandbox image, with language servers that need no network.
ARG BASE
FROM ${BASE}

# HOME and the npm prefix lead to the sandbox user's folder, which must stay empty.
RUN export HOME=/tmp/build \
    && pip install --no-cache-dir --only-binary :all: ruff==0.17.9 \
    && npm install --global --prefix /usr/local --ignore-scripts --no-audit \
        basedpyright@1.40.1 typescript@7.1.2 \
    && rm -rf /tmp/build \
    && ruff --version && basedpyright --version && tsc --version
