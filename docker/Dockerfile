# Build from the repository's root: docker build -f docker/Dockerfile .
FROM python:3.11-slim-bookworm AS build

# cpu or cuda, and faiss-cpu or faiss-gpu. compose.gpu.yml sets them.
ARG TORCH=cpu
ARG FAISS=faiss-cpu

WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY docker/install.sh docker/
COPY models models
COPY training training
COPY service service
RUN --mount=type=cache,target=/root/.cache/pip \
    TORCH=$TORCH FAISS=$FAISS EXTRAS='[s3]' sh docker/install.sh /opt/causpref


FROM python:3.11-slim-bookworm

COPY --from=build /opt/causpref /opt/causpref
COPY docker/make-secrets.sh docker/with-keys.sh /opt/causpref/

# A new named volume takes its owner from the folder that it is mounted on.
# Group 0 may write there too, since that is the group of any other user id that a container is given.
RUN useradd --uid 10001 --user-group --create-home causpref \
    && install -d -o causpref -g 0 -m 775 /var/lib/causpref /secrets \
    && install -d -o causpref /opt/causpref/kernels

# On CUDA torch would compile some kernels with Triton, which needs a C compiler that this image lacks.
ENV TORCH_DISABLE_NATIVE_JIT=1
ENV PATH=/opt/causpref/bin:$PATH CAUSPREF_HOME=/var/lib/causpref PYTHONUNBUFFERED=1
ENV NUMBA_CACHE_DIR=/opt/causpref/kernels
USER 10001
# So that a container starts at once. On another kind of processor it compiles them again.
RUN python -c "import causpref.recommender, causpref.compiled; causpref.compiled.load_kernels()" \
    && chmod -R a+rX /opt/causpref/kernels
WORKDIR /var/lib/causpref
EXPOSE 8000
CMD ["causpref", "serve", "--host", "0.0.0.0"]
