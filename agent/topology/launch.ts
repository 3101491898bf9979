// The topology of a `trainagent` line in a script. The job is settled, so the line, its template
// and the script's own exports can override only what was a default.
import { AgentError } from "../base/errors.ts";
import type { Note } from "../base/log.ts";
import { claim, variable, type Env } from "../base/sourced.ts";
import { ClaimResolver, type RawClaim } from "./claims.ts";
import { readCounts } from "./elastic.ts";
import { Pod } from "./pod.ts";
import { FIELDS, sharesOfTotals, type TopologyInput } from "./resolve.ts";
import { claimsOf, claimsOfLine, claimsOfSettings, type FieldName } from "./sources.ts";
import type { Topology } from "./topology.ts";

/** `exported` holds the variables that the script has set or changed. */
export function topologyOfLaunch(
  job: Topology,
  { container, settings, command }: TopologyInput,
  exported: Env,
): { topology: Topology; notes: Note[] } {
  const pod = new Pod(container, settings.service);
  const sources = [
    ...claimsOfSettings(settings, pod),
    claimsOfLine(command, pod),
    // An elastic job's count is only the least of its range.
    job.elastic ? { ...job, nodeCount: claim("default", job.nodeCount) } : job,
    claimsOf("convention", {
      nodeRank: variable(exported, "NODE_RANK"),
      nodeCount: variable(exported, "NNODES"),
      processesPerNode: variable(exported, "NPROC_PER_NODE"),
      masterAddr: variable(exported, "MASTER_ADDR"),
      masterPort: variable(exported, "MASTER_PORT"),
    }),
    claimsOf("template", command.preferences.stated ?? {}),
  ];
  const claimsFor = (name: FieldName): RawClaim[] => sources.map((source) => source[name]);
  const resolver = new ClaimResolver();
  const counts = readCounts(claimsFor("nodeCount"), command.line, pod);
  // A script passes on the address that the agent gave it for the name.
  const masters = claimsFor("masterAddr").map((each) =>
    each && each.value === job.masterIp ? { ...each, value: job.masterAddr.value } : each,
  );
  const nodeCount = resolver.resolve(FIELDS.nodeCount, counts.claims) ?? job.nodeCount;
  const masterAddr = resolver.resolve(FIELDS.masterAddr, masters) ?? job.masterAddr;
  const processesPerNode = resolver.resolve(FIELDS.processesPerNode, [
    ...sharesOfTotals(command, nodeCount.value, resolver),
    ...claimsFor("processesPerNode"),
  ]);
  const topology = {
    ...{ ...job, nodeCount, masterAddr, processesPerNode },
    nodeRank: resolver.resolve(FIELDS.nodeRank, claimsFor("nodeRank")) ?? job.nodeRank,
    masterPort: resolver.resolve(FIELDS.masterPort, claimsFor("masterPort")) ?? job.masterPort,
    masterIp: masterAddr.value === job.masterAddr.value ? job.masterIp : undefined,
    countsDevices: job.countsDevices && processesPerNode?.precedence === "platform",
    elastic: job.elastic || counts.elastic,
  };
  const problems = [...counts.problems, ...resolver.problems];
  if (problems.length > 0) throw new AgentError(problems.join("\n"));
  return { topology, notes: resolver.notes };
}
