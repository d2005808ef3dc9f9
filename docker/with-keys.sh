#!/bin/sh
# Run a command with the keys that make-secrets.sh generated in a folder, except where a key is set already.
# sh with-keys.sh FOLDER COMMAND...
set -eu
folder=$1
shift

[ -n "${CAUSPREF_API_KEY:-}" ] || export CAUSPREF_API_KEY_FILE="${CAUSPREF_API_KEY_FILE:-$folder/api-key}"
[ -n "${CAUSPREF_ADMIN_KEY:-}" ] || export CAUSPREF_ADMIN_KEY_FILE="${CAUSPREF_ADMIN_KEY_FILE:-$folder/admin-key}"
exec "$@"
