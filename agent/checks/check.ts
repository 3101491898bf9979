import type { Sourced } from "../base/sourced.ts";
import type { Command } from "../launchers/command.ts";
import type { Accelerator } from "../plan/accelerator.ts";
import { HOSTS_FILE, listedAddress, type Container } from "../probe/container.ts";
import type { Folder, HungFolder } from "../probe/folder.ts";
import type { MasterAnswer } from "../probe/master.ts";
import type { Surroundings } from "../probe/surroundings.ts";
import type { Settings } from "../settings/declaration.ts";
import type { Topology } from "../topology/topology.ts";

export interface CheckInput extends Surroundings {
  container: Container;
  settings: Settings;
  command: Command;
  accelerator: Accelerator;
  /** The folders that --check-path names. */
  folders?: (Folder | HungFolder)[];
  /** Absent when `doctor` could not derive a topology. */
  job?: { topology: Topology; processesPerNode: Sourced<number> };
  /** Absent before a launch. With `doctor`, a job may be running. */
  doctor?: { whyNoJob?: string; master?: MasterAnswer };
}

export interface Finding {
  status: "ok" | "warn" | "fail" | "skip";
  message: string;
  fix: string | null;
  /** True for a warning about what may well be meant or soon pass, which `--strict` lets pass. */
  isAdvice?: true;
}

/**
 * Returns undefined where the check does not concern this kind of node. A check fails only on what
 * is sure to break, and warns on the rest: a false alarm blocks a healthy job.
 */
export type CheckFunction = (input: CheckInput) => Finding | undefined;

export interface Check {
  id: string;
  run: CheckFunction;
}

export const ok = (message: string): Finding => ({ status: "ok", message, fix: null });
export const skip = (message: string): Finding => ({ status: "skip", message, fix: null });
export const warn = (message: string, fix: string): Finding => ({ status: "warn", message, fix });
export const advise: typeof warn = (message, fix) => ({ ...warn(message, fix), isAdvice: true });
export const fail = (message: string, fix: string): Finding => ({ status: "fail", message, fix });

export function hasPeers({ job }: CheckInput): boolean {
  return job !== undefined && job.topology.nodeCount.value > 1;
}

/** A lone process may never start NCCL or HCCL. */
export function hasSeveralProcesses(input: CheckInput): boolean {
  return hasPeers(input) || (input.job?.processesPerNode.value ?? 1) > 1;
}

/** `doctor` is often run in a lone pod, to try out what a larger job will get. */
export function mayHavePeers(input: CheckInput): boolean {
  return hasPeers(input) || input.doctor !== undefined;
}

export function showSetting({ value, source }: Sourced<string>): string {
  return `${source} is ${JSON.stringify(value)}`;
}

export function showSize(bytes: number): string {
  if (bytes >= 2 ** 30) return `${Number((bytes / 2 ** 30).toFixed(1))} GiB`;
  return bytes >= 2 ** 20
    ? `${Math.round(bytes / 2 ** 20)} MiB`
    : `${Math.round(bytes / 1024)} KiB`;
}

/** True if the host is a loopback address, or /etc/hosts maps it to one. */
export function isLoopback(host: string, { files }: Container): boolean {
  return /^(127(\.\d+){3}|::1|localhost)$/.test(listedAddress(host, files[HOSTS_FILE]) ?? host);
}
