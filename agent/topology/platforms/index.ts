import type { Platform } from "../platform.ts";
import { ascendjob } from "./ascendjob.ts";
import { awsBatch } from "./aws-batch.ts";
import { azureml } from "./azureml.ts";
import { generic, single } from "./generic.ts";
import { modelarts, skypilot, volcengine } from "./host-lists.ts";
import { pytorchjob, trainer } from "./kubeflow.ts";
import { lws } from "./lws.ts";
import { mpirun } from "./mpirun.ts";
import { indexedJob, jobset, statefulset } from "./numbered-pods.ts";
import { sagemaker } from "./sagemaker.ts";
import { slurm } from "./slurm.ts";
import { vertex } from "./vertex.ts";
import { volcano } from "./volcano.ts";

/** In order of detection. A platform also shows the signs of what it is built on, so it goes first. */
export const PLATFORMS: readonly Platform[] = [
  ascendjob,
  modelarts,
  volcengine,
  sagemaker,
  vertex,
  azureml,
  awsBatch,
  skypilot,
  slurm,
  lws,
  volcano,
  trainer,
  pytorchjob,
  jobset,
  indexedJob,
  statefulset,
  mpirun,
  generic,
  single,
];
