#!/usr/bin/env bash
# Installs what the HTTP tests drive, where it is missing: Chromium for the console, and the MCP conformance
# suite and TypeScript client with the Node that they need. Those go in .cache/conformance.
# shellcheck source=scripts/host.sh
. "$(dirname "$0")/host.sh"

PACKAGES=(@modelcontextprotocol/conformance@0.2.0-alpha.12 @modelcontextprotocol/client@2.6.0)
NODE=26
folder="$(cd "$(dirname "$0")/.." && pwd)/.cache/conformance"

have chromium || have chromium-browser || have google-chrome || install_packages chromium fonts-dejavu-core

[ "$(cat "$folder/installed" 2>/dev/null)" != "${PACKAGES[*]}" ] || exit 0
rm -rf "$folder"
mkdir -p "$folder"
export PATH="$folder/node/bin:$PATH"
if ! have npm || [ "$(node -p 'parseInt(process.versions.node)')" -lt $NODE ]; then
    if have micromamba; then
        micromamba create --quiet --yes --prefix "$folder/node" --channel conda-forge "nodejs=$NODE"
    else
        # npm's `node` package holds Node's own build.
        have npm || install_packages npm
        npm install --silent --global --prefix "$folder/node" "node@$NODE"
    fi
fi
npm install --silent --ignore-scripts --prefix "$folder" "${PACKAGES[@]}"
echo "${PACKAGES[*]}" >"$folder/installed"
