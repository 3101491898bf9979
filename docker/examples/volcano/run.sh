#!/bin/bash
# The same script on every pod. It knows nothing of trainagent.
set -e
accelerate launch --config_file volcano/vjacc.yaml train_accelerate.py --output_dir /logs/checkpoints
