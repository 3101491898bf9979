#!/bin/bash
# Slurm, from a folder that all nodes share:  sbatch --gpus-per-node=8 train.sbatch train.py
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=12:00:00
# Two minutes before the time limit, the agents stop the workers, which then have time to save.
#SBATCH --signal=TERM@120

# On a cancel, this script must outlive srun, or the last lines of the output are lost.
trap : TERM

# Jobs that share a node need ports of their own. Keep --grace below the cluster's KillWait.
srun trainagent --master-port $((20000 + SLURM_JOB_ID % 10000)) \
  --fault-tolerant --log-dir "logs/$SLURM_JOB_ID" "$@"
