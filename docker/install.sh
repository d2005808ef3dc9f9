#!/bin/sh
# The image's install steps, kept apart so that they also run without Docker.
# From the repository's root: sh docker/install.sh FOLDER
set -eu

target=$1
"${PYTHON:-python3}" -m venv "$target"
pip="$target/bin/pip"

# PyPI's torch brings several gigabytes of CUDA libraries. An empty TORCH_INDEX leaves the choice to pip.
index=${TORCH_INDEX-https://download.pytorch.org/whl/cpu}
if [ "${TORCH:-cpu}" = cpu ] && [ -n "$index" ]; then
    "$pip" install --constraint constraints.txt --no-deps --index-url "$index" torch
fi
"$pip" install --constraint constraints.txt ".${EXTRAS:-}"

# The two FAISS packages overwrite each other's files, and an extra cannot remove a dependency.
if [ "${FAISS:-faiss-cpu}" = faiss-gpu ]; then
    "$pip" uninstall --yes faiss-cpu
    "$pip" install --constraint constraints.txt faiss-gpu==1.15.1
fi
if [ "$("$pip" list --format=freeze | grep -ci '^faiss')" != 1 ]; then
    echo "Exactly one FAISS package must be installed." >&2
    exit 1
fi
"$target/bin/python" -I -c "import faiss, causpref_service.server"
