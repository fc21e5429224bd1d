#!/bin/sh
# numba reads its cache only from a folder that it may write to, and the root is read-only.
set -e
mkdir -p "$NUMBA_CACHE_DIR"
cp -ru /opt/unflap/kernels/. "$NUMBA_CACHE_DIR"
exec unflap "$@"
