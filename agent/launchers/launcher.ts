// What the agent knows of a launcher. Each folder beside this file fills in one `Launcher`, and the
// rest of the agent asks that, never its name.
import type { Note } from "../base/log.ts";
import type { Env, Sourced } from "../base/sourced.ts";
import type { Settings } from "../settings/declaration.ts";
import type { Disk } from "../settings/disk.ts";
import type { YamlFile } from "../settings/yaml.ts";

/** An answer that may take a look at the user's files. */
type Read<T> = T | Promise<T>;

export interface Launcher {
  name: string;
  /** The Python package that installs it. */
  package?: string;
  /** The ways to call it. The first is the one that the agent uses for a bare script. */
  programs: string[][];
  /** Its names under `python -m`. */
  modules: string[];
  /** Options that take no value. All others take one. */
  switches: string[];
  aliases: Record<string, string>;
  /** Options with a value that may be abbreviated, where the launcher allows that. */
  abbreviable?: string[];
  /** The options that say where and how large the job is. An intercepted launch loses them. */
  placement?: string[];
  /** True if `complete` needs `launch.installation`, which costs a start of Python. */
  needsInstallation?: boolean;
  /** True if a bare script needs this launcher, although nothing names it. */
  isImpliedBy?(settings: Settings, env: Env, script: string[]): boolean;

  /** What the line says about the job. `ownHostfile` is not written yet. */
  statements(line: LauncherLine, disk: Disk, ownHostfile?: string): Read<StatedJob>;
  /** What the user asked of it. It is called without `line` too, since a script may start it. */
  preferences?(
    line: LauncherLine | undefined,
    settings: Settings,
    env: Env,
    disk: Disk,
  ): Read<Preferences>;
  /** What it does where its line is silent, if a script starts it without the agent. */
  fallbacks?(line: LauncherLine, env: Env, disk: Disk): Read<Fallbacks>;
  /** The devices that the line picks for this node, out of `available`. */
  devices?(line: LauncherLine, node: NodeName, available: string[]): Sourced<string[]> | undefined;
  /** The devices that `preferences.deviceFilter` leaves, or why it can't be followed. */
  filterDevices?(filter: DeviceFilter, node: NodeName, available: string[]): FilteredDevices;
  /** The variables that it would give the workers of several nodes, if it started them itself. */
  remoteVariables?(line: LauncherLine, env: Env, disk: Disk): Read<RemoteVariables | undefined>;
  /** Present if it can follow a range of node counts. True if the nodes have a place to meet. */
  canMeetElastically?(line: LauncherLine | undefined, env: Env): boolean;

  complete(line: LauncherLine, launch: Launch): string[];
  /** The options that name node 0, with the value that each has for this address. */
  masterOptions?(address: string, port: number, line?: LauncherLine): Record<string, string>;
  /** Its files and variables. Like `preferences`, this is called for every command. */
  setUp?(line: LauncherLine | undefined, launch: Launch): SetUp;
  /** Present if the agent starts the workers itself: each worker's own variables. */
  workers?(launch: Launch): Env[];

  /** How long it waits before it kills the workers that it stops after a failure. */
  graceMs?(line: LauncherLine, launch: Launch): number;
  /** True if it may start its workers again, so that a worker's failure is not yet the job's. */
  restartsWorkers?(line: LauncherLine, env: Env): boolean;
  /** An argument by which its workers can be told from other processes. */
  workerArgument?: RegExp;
  log?: LogFormat;
}

/** One option of a launcher's line: its canonical name, and the words as they were typed. */
export interface Option {
  name: string;
  value: string | undefined;
  argv: string[];
}

export interface LauncherLine {
  launcher: Launcher;
  /** Such as `accelerate launch`, or `python -m torch.distributed.run`. Empty for `launch.python`. */
  program: string[];
  options: Option[];
  /** The training script and its arguments, which the agent never touches. */
  script: string[];
}

/** What a line or a template says about the job, still as text. */
export interface StatedJob {
  nodeCount?: Sourced<string>;
  nodeRank?: Sourced<string>;
  masterAddr?: Sourced<string>;
  masterPort?: Sourced<string>;
  processesPerNode?: Sourced<string>;
  totalProcesses?: Sourced<string>;
  hosts?: Sourced<string[]>;
  /** A rendezvous server, such as etcd, which is none of the job's nodes. */
  server?: Pick<StatedJob, "masterAddr" | "masterPort">;
}

export interface Fallbacks extends Pick<StatedJob, "nodeCount" | "nodeRank" | "masterAddr"> {
  /** It meets at any free port, which no other node can find. */
  usesAnyPort?: boolean;
  /** The name of its rendezvous, which must be the same on all nodes. */
  rendezvousId?: string;
  isOneProcess?: boolean;
  /** Its rendezvous gives each node a rank, whatever the line says. */
  assignsRanks?: boolean;
}

/** The user's own file for a launcher. */
export interface Template extends YamlFile {
  path: string;
}

/** What the user asked of a launcher, in its file or by its switches. */
export interface Preferences {
  template?: Template;
  /** The gaps that the template may fill. The rank is never one, since all pods share the file. */
  stated?: StatedJob;
  deviceIds?: Sourced<string[]>;
  deviceFilter?: DeviceFilter;
  /** The source that asks for a single process. */
  oneProcess?: string;
  /** The source that asks for CPUs, even on a node that has devices. */
  cpu?: string;
  /** The kind of job that was asked for, if it is one that needs devices. */
  needsDevices?: Sourced<string>;
}

export interface NodeName {
  rank: number;
  /** Every node's name in rank order, as the hostfile in use has them. */
  labels: string[];
  /** The number of processes, where something stronger than a template states it. */
  processes?: Sourced<number>;
}

/** A choice of devices host by host, such as `a:0,1@b:2,3`. */
export interface DeviceFilter extends Sourced<string> {
  excludes: boolean;
  /** The names of the user's own hostfile, in rank order. */
  hosts: string[] | undefined;
}

export interface FilteredDevices {
  ids?: Sourced<string[]>;
  notes: Note[];
}

export interface RemoteVariables {
  env: Env;
  notes: Note[];
}

/** The settled job, as a launcher needs it. */
export interface Launch {
  nodeRank: number;
  nodeCount: number;
  processesPerNode: number;
  masterAddr: string;
  /** True if `masterAddr` is an address in the place of a name that DNS is behind on. */
  bypassesDns: boolean;
  masterPort: number;
  elastic: boolean;
  attempt: number;
  maxRestarts: number;
  graceMs: number;
  /** One distinct name for each node, in rank order. */
  labels: string[];
  deviceKind: Settings["accelerator"]["value"];
  /** Present if the node counts as a CPU node only because no known maker's device was found. */
  otherDevices?: { sureSign?: string; weakSign?: string };
  /** How many devices this node can use. Null if that is not known. */
  deviceCount: number | null;
  /** This node's devices, as the visibility variable spells them. */
  deviceIds: string[];
  workFolder: string;
  hostfilePath: string | undefined;
  template: Template | undefined;
  /** The container's environment, before the agent adds to it. */
  env: Env;
  /** The Python behind the installed launchers, or else the one on PATH. */
  python: string | undefined;
  /** The versions of the installed Python packages, as far as they are known. */
  versions: ReadonlyMap<string, string>;
  installation: Installation | undefined;
}

export interface Installation {
  python: string;
  version: string;
}

export interface SetUp {
  env?: Env;
  /** The files to write, each under its name in `print-config --format`. */
  files?: Record<string, PlannedFile>;
  notes?: Note[];
}

export interface PlannedFile {
  path: string;
  text: string;
}

/** What a launcher prints among its workers' output. */
export interface LogFormat {
  /** The failure that it blames, in the groups `status` or `signal`, and `pid` or `rank`. */
  firstFailure: RegExp;
  /** Each failed worker in the report that follows. */
  eachFailure?: RegExp;
  /** The path of its own code, in a traceback. */
  ownFile: RegExp;
  /** Lines that never explain a failure. */
  noise?: RegExp;
  /** What it may put before each line of a worker. */
  prefix?: RegExp;
  /** An exception whose message is a whole report, and the line that ends it. */
  report?: { start: RegExp; end: RegExp };
}
