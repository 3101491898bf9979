#!/bin/bash
# SCNet and accelerate: the start script of two containers with one Hygon DCU each.
#
# An image is saved from a notebook there, so it has no Dockerfile. Before saving yours, upload
# trainagent, and run:  install trainagent /usr/local/bin/
set -e
cd "$(dirname "$0")/.."

# The platform sets MASTER_ADDR, MASTER_PORT and RANK. With `exec`, its SIGTERM reaches the agent.
# Put OUTPUT_DIR and LOG_DIR on the shared storage. Read the logs with `trainagent report`.
exec trainagent --nodes 2 --fault-tolerant --log-dir "${LOG_DIR:-$HOME/logs}" \
  --launcher accelerate train_accelerate.py --output_dir "${OUTPUT_DIR:-$HOME/checkpoints}"
