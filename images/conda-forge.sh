#!/bin/sh
# Usage: conda-forge.sh [PACKAGE...]
# Installs Python and these packages in an image, under /opt/conda-forge. Debian's own are years older.
set -eu

PREFIX=/opt/conda-forge
# With the base image's CAs, which a company proxy needs. All that is downloaded goes with HOME.
export HOME=/tmp/build SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
export PIP_CERT=$SSL_CERT_FILE

/usr/bin/python3 -m venv $HOME/installer
$HOME/installer/bin/pip install --quiet --only-binary :all: py-rattler==0.30.2
$HOME/installer/bin/python - $PREFIX "python 3.15.*" pip "$@" <<'END'
import asyncio, sys, rattler

async def install(prefix, *wanted):
    found = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(found, prefix, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
END
rm -rf $HOME

ln -sf $SSL_CERT_FILE $PREFIX/ssl/cacert.pem
# Only these go before Debian's programs: the folder also has an openssl, a tput and more.
for program in python python3 python3.15 python3-config pip pip3 node npm npx; do
    [ ! -e $PREFIX/bin/$program ] || ln -sf $PREFIX/bin/$program /usr/local/bin/
done
