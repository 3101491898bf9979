import type { Claim } from "../base/sourced.ts";
import * as types from "./values.ts";

export interface Declaration<T> {
  type: types.ValueType<T>;
  help: string;
  /** The default is written as a user would write it. */
  default?: string;
}

const topology = {
  nodes: { type: types.nodeCount, help: "Number of nodes in the job" },
  nodeRank: { type: types.nodeRank, help: "This node's rank, from 0" },
  processesPerNode: {
    type: types.processCount,
    help: "Workers on each node (default: the usable devices, or 1 on CPU)",
  },
  masterAddr: { type: types.host, help: "Name or address of node 0" },
  masterPort: { type: types.port, help: "Port of the barrier and the launcher (default: 29500)" },
  hosts: { type: types.hostList, help: "Every node's name in rank order, separated by commas" },
  service: { type: types.host, help: "The headless Service of a StatefulSet or Job" },
  platform: { type: types.text, help: "Use this platform's rules instead of detecting one" },
  jobId: { type: types.text, help: "Name that tells this job's nodes from another job's" },
} as const;

const launch = {
  launcher: {
    type: types.text,
    help: "What starts a bare script.py: direct (the agent itself; default), torchrun, accelerate or deepspeed",
  },
  accelerator: {
    type: types.oneOf("auto", "nvidia", "ascend", "hygon", "amd", "cpu"),
    help: "Kind of device: auto, nvidia, ascend, hygon, amd or cpu",
    default: "auto",
  },
  bypass: {
    type: types.toggle,
    help: "Run the command as typed, as an init only",
    default: "false",
  },
  intercept: {
    type: types.toggle,
    help: "Make every launch that a script starts one job, or none (default: only the sure cases)",
  },
  accelerateConfig: {
    type: types.text,
    help: "Your accelerate file, used as a template and never written",
  },
  command: { type: types.commandLine, help: "The command, when none is given" },
  hostfilePath: {
    type: types.text,
    help: "Write the DeepSpeed hostfile here instead of in the work folder",
  },
  workDir: {
    type: types.text,
    help: "Folder in which the agent makes its work folder",
  },
  dotenv: { type: types.text, help: "File of NAME=value variables" },
  envScript: {
    type: types.text,
    help: "Shell script to source first, such as CANN's set_env.sh",
  },
  config: { type: types.text, help: "YAML file of these settings" },
} as const;

const peers = {
  barrierTimeout: {
    type: types.timeout,
    help: "How long to wait for the other nodes",
    default: "30m",
  },
  peerTimeout: {
    type: types.timeoutOrOff,
    help: "How long a node may be silent before it counts as lost, or off",
    default: "5m",
  },
  tokenFile: {
    type: types.text,
    help: "File with the secret that every node must hold (or set TRAINAGENT_TOKEN)",
  },
} as const;

const checks = {
  skipCheck: { type: types.names, help: "Leave out the check with this id, or all of them: all" },
  strict: { type: types.toggle, help: "Treat a check's warning as a failure", default: "false" },
  checkPath: {
    type: types.paths,
    help: "Folder that must be writable and have free space, such as the checkpoints'",
  },
  probeTimeout: {
    type: types.timeout,
    help: "How long a vendor's tool, the env script, or a file or folder may take",
    default: "30s",
  },
  roundTimeout: {
    type: types.timeout,
    help: "How long one round of doctor --cluster may take",
    default: "2m",
  },
} as const;

/** The defaults under --fault-tolerant. */
export const FAULT_TOLERANT: Readonly<Record<string, string>> = {
  saveOnStop: "true",
  autoResume: "true",
  saveEvery: "auto",
  maxRestarts: "3",
  restartReset: "30m",
  stallTimeout: "30m",
};
const presetText = Object.entries(FAULT_TOLERANT)
  .map(([key, text]) => `${settingName(key)} ${text}`.replace(/ true$/, ""))
  .join(", ");

const supervision = {
  grace: {
    type: types.duration,
    help: "Time that workers get to save after SIGTERM or SIGINT",
    default: "25s",
  },
  faultTolerant: {
    type: types.toggle,
    help: `Sets ${presetText}`,
    default: "false",
  },
  saveOnStop: {
    type: types.toggle,
    help: "On a stop, a Trainer or an accelerate loop saves at a step that all ranks agree on",
    default: "false",
  },
  autoResume: {
    type: types.toggle,
    help: "A Trainer or an accelerate loop resumes from its newest whole checkpoint",
    default: "false",
  },
  saveEvery: {
    type: types.timeoutOrAuto,
    help: "Such a job also saves at this interval; auto spends about 2% of the time on it",
    default: "off",
  },
  maxRestarts: {
    type: types.restartCount,
    help: "How often all nodes start again in place after a failure",
    default: "0",
  },
  restartDelay: {
    type: types.duration,
    help: "Wait before the second restart in a row; it doubles, up to a minute",
    default: "5s",
  },
  restartReset: {
    type: types.timeoutOrOff,
    help: "Training that was healthy for this long earns back the restarts used, or off",
    default: "off",
  },
  cacheDir: {
    type: types.text,
    help: "Folder on a volume in which each node keeps its own compile caches",
  },
  beforeRestart: {
    type: types.shellLine,
    help: "Shell line that each node runs between attempts",
  },
  failPattern: {
    type: types.failPattern,
    help: "Output that matches this regular expression fails the attempt",
  },
  hangTimeout: {
    type: types.timeoutOrOff,
    help: "Stop a job in which no node has printed for this long, or off",
    default: "off",
  },
  progressPattern: {
    type: types.pattern,
    help: "Only output that matches this regular expression counts as progress",
  },
  workerHook: {
    type: types.toggle,
    help: "Load the hook into Python workers, so that they tell where they are",
    default: "true",
  },
  stallWarning: {
    type: types.timeoutOrAuto,
    help: "Explain a stall after this long, or auto, or off",
    default: "auto",
  },
  stallTimeout: {
    type: types.timeoutOrOff,
    help: "Stop a job that has stalled for this long, whatever it prints, or off",
    default: "off",
  },
  hold: {
    type: types.toggle,
    help: "Stay up after success; without a command, just idle",
    default: "false",
  },
  holdOnFailure: {
    type: types.toggle,
    help: "Stay up after a failure, to be inspected",
    default: "false",
  },
} as const;

const output = {
  logDir: {
    type: types.text,
    help: "Also append the output to node-RANK.log in this folder",
  },
  logFormat: {
    type: types.oneOf("text", "json"),
    help: "Format of the agent's own lines: text or json",
    default: "text",
  },
  metricsPort: {
    type: types.port,
    help: "Serve /metrics for Prometheus, and /healthz, on this port",
  },
  quiet: {
    type: types.toggle,
    help: "Of the agent's own lines, print only warnings and errors",
    default: "false",
  },
} as const;

const inspection = {
  root: { type: types.text, help: "Read /etc, /opt, /sys, /dev and /proc from under this folder" },
} as const;

export const GROUPS = { topology, launch, peers, checks, supervision, output, inspection };

const declarations = {
  ...topology,
  ...launch,
  ...peers,
  ...checks,
  ...supervision,
  ...output,
  ...inspection,
};

type Declarations = typeof declarations;
export type SettingKey = keyof Declarations;
type ValueOf<D> = D extends { type: types.ValueType<infer T> } ? T : never;

export type Settings = {
  [K in SettingKey]: Declarations[K] extends { default: string }
    ? Claim<ValueOf<Declarations[K]>>
    : Claim<ValueOf<Declarations[K]>> | undefined;
};

export const DECLARATIONS: Record<SettingKey, Declaration<unknown>> = declarations;
export const SETTING_KEYS = Object.keys(declarations) as SettingKey[];
const VARIABLE_PREFIX = "TRAINAGENT_";

/** `nodeRank` is `node-rank` as a flag and as a key of the config file. */
export function settingName(key: string): string {
  return key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

export function variableName(key: SettingKey): string {
  return VARIABLE_PREFIX + settingName(key).toUpperCase().replaceAll("-", "_");
}

/** Finds a setting however its words are joined: `node-rank`, `node_rank`, `nodeRank`. */
export function findSetting(name: string): SettingKey | undefined {
  const squeezed = name.replace(/[-_]/g, "").toLowerCase();
  return SETTING_KEYS.find((key) => key.toLowerCase() === squeezed);
}

/** How the user has asked for saving or resuming: the flags, variables or keys, each once. */
export function checkpointSources({ saveOnStop, autoResume, saveEvery }: Settings): string[] {
  const asked = [saveOnStop, autoResume, saveEvery].filter(
    ({ value }) => value && value !== Infinity,
  );
  return [...new Set(asked.map(({ source }) => source))];
}
