import { likelyCauses } from "../checks/barrier-hints.ts";
import { digest } from "../checks/command-fingerprint.ts";
import type { BarrierOptions } from "../peers/barrier/join.ts";
import { EMPTY_IDENTITY, type Policy, type Identity } from "../peers/barrier/messages.ts";
import type { Topology } from "../topology/topology.ts";
import type { Configuration, NodeContext } from "./context.ts";
import { checkAgreement } from "./preflight.ts";
import { readToken } from "./token.ts";

export function policyOf({ settings }: Configuration): Policy {
  return {
    maxRestarts: settings.maxRestarts.value,
    peerTimeoutMs: settings.peerTimeout.value,
    hangTimeoutMs: settings.hangTimeout.value,
    restartResetMs: settings.restartReset.value,
  };
}

export async function barrierOptions(
  context: NodeContext,
  topology: Topology,
  state: Partial<Identity>,
  own: Pick<BarrierOptions, "signal" | "log" | "handlers" | "onWaiting">,
): Promise<BarrierOptions> {
  const { settings, argv, container } = context;
  return {
    identity: {
      ...EMPTY_IDENTITY,
      ...state,
      job: topology.jobId?.value ?? null,
      name: topology.nodeName,
      nodeRank: topology.nodeRank.value,
      nodeCount: topology.nodeCount.value,
      heldWork: settings.hold.value ? digest(JSON.stringify(argv)) : null,
    },
    masterAddr: topology.masterAddr.value,
    masterPort: topology.masterPort.value,
    hosts: topology.hosts?.value,
    token: await readToken(context),
    policy: policyOf(context),
    compare: (facts) => checkAgreement(facts, settings),
    likelyCauses: (symptom) => likelyCauses(symptom, topology, container),
    timeoutMs: settings.barrierTimeout.value,
    ...own,
  };
}
