#!/bin/sh
# Fill a folder with random keys and a database password. Those already there are kept.
set -eu
umask 077
cd "$1"

for name in api-key admin-key postgres-password; do
    if [ ! -s "$name" ]; then
        od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > "$name.new"
        mv "$name.new" "$name"
        echo "Generated $name."
    fi
done
printf '*:*:*:causpref:%s\n' "$(cat postgres-password)" > pgpass.new
mv pgpass.new pgpass
sync
