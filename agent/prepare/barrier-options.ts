import { usageError } from "../base/errors.ts";
import { variable } from "../base/sourced.ts";
import { likelyCauses } from "../checks/barrier-hints.ts";
import { digest } from "../checks/command-fingerprint.ts";
import type { BarrierOptions } from "../peers/barrier/join.ts";
import { EMPTY_IDENTITY, type Identity, type Policy } from "../peers/barrier/messages.ts";
import { TOKEN_VARIABLE } from "../settings/load.ts";
import { decodeText, UNDECODED } from "../settings/text.ts";
import type { Topology } from "../topology/topology.ts";
import type { Configuration, NodeContext } from "./context.ts";
import { checkAgreement } from "./preflight.ts";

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

export async function readToken({ settings, env, disk }: Configuration): Promise<string | null> {
  const { tokenFile } = settings;
  const inEnv = variable(env, TOKEN_VARIABLE)?.value;
  if (!tokenFile) return inEnv ?? null;
  const bytes = await disk.readBytes(tokenFile);
  const text = decodeText(bytes);
  // Random bytes are a good token too. As text they would lose most of their worth.
  const token = text.includes(UNDECODED) ? bytes.toString("hex") : text.trim();
  const file = `${tokenFile.value} (${tokenFile.source})`;
  if (token === "") throw usageError(`${file} is empty`, "put the job's secret into it");
  if (inEnv !== undefined && inEnv !== token)
    throw usageError(`${file} and ${TOKEN_VARIABLE} hold different tokens`, "keep one");
  return token;
}
