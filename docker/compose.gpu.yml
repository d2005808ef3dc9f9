# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up
# Two images, because faiss-gpu and the CUDA build of torch need different CUDA libraries.

x-gpu: &gpu
  resources:
    reservations:
      devices:
        - driver: nvidia
          count: 1
          capabilities: [gpu]

x-trainer: &trainer
  build:
    args:
      TORCH: cuda
  deploy: *gpu

services:
  api:
    build:
      args:
        FAISS: faiss-gpu
    deploy: *gpu
  worker: *trainer
  train: *trainer
