// What the nodes of a job should have in common, and which of them do not.
import { describeGroups, groupRanks } from "../base/rank-groups.ts";
import { safe } from "../base/safe.ts";
import { plural } from "../base/text.ts";
import { direct } from "../launchers/direct.ts";
import { torchrun } from "../launchers/torchrun/index.ts";
import { goodReading, vendorOf } from "../probe/accelerator.ts";
import { fail, warn, type CheckInput, type Finding } from "./check.ts";
import { commandFingerprint, digest } from "./command-fingerprint.ts";
import { fabricOf, linkName, variablesFor, type Library } from "./nccl.ts";

export type NodeFacts = Record<string, string>;

const MAX_VALUE_LENGTH = 80;
const SAME_IMAGE =
  "run one image on every node: pin it by digest, or set `imagePullPolicy: Always`";
const SAME_HOSTS = "keep the job on one kind of host, with a nodeSelector";

interface Topic {
  key: string;
  /** Undefined where it is not known, and the node is then left out of this comparison. */
  read(input: CheckInput): string | undefined;
  /** Words the value to follow "node 5 has". */
  show(value: string): string;
  fix: string;
  /** Whether a job with these distinct values can't work. */
  breaks?(values: string[]): boolean;
}

const labelled = (key: string, fix: string, read: Topic["read"]): Topic => ({
  key,
  read,
  fix,
  show: (value) => `${key} ${value}`,
});

const variable = (library: Library, key: string, breaks?: Topic["breaks"]): Topic => ({
  key,
  read(input) {
    const variables = variablesFor(library, input);
    return variables && normalised(key, variables.get(key)?.value ?? "");
  },
  show: (value) => (value ? `${key}=${value}` : `no ${key}`),
  fix: `give ${key} the same value on every node`,
  breaks,
});

/** A list, or no value, leaves NCCL a choice on which the nodes may still meet. */
const forcesTwoChoices = (values: string[]): boolean =>
  values.filter((value) => /^\w+$/.test(value)).length > 1;

const TOPICS: readonly Topic[] = [
  {
    key: "devices",
    read({ accelerator: { inventory, visible } }) {
      const vendor = vendorOf(inventory);
      return vendor ? visible && plural(visible.devices.length, vendor.noun) : "no device";
    },
    show: (value) => value,
    fix: "request the same devices for every pod; if you did, a host has lost some",
  },
  labelled("the model", SAME_HOSTS, ({ accelerator: { inventory, visible } }) => {
    const models = new Set(visible?.devices.map(({ model }) => model ?? inventory.kind));
    return [...models].sort().join(" + ") || undefined;
  }),
  labelled("driver", SAME_HOSTS, ({ accelerator }) => goodReading(accelerator.inventory)?.driver),
  labelled("PyTorch", SAME_IMAGE, ({ software }) => software.versions.get("torch")),
  labelled("torch_npu", SAME_IMAGE, ({ software }) => software.versions.get("torch_npu")),
  labelled(
    "NCCL",
    SAME_IMAGE,
    ({ software, nccl }) => nccl && software.versions.get("nvidia_nccl"),
  ),
  {
    ...labelled(
      "the launcher",
      `give every node the same --launcher and PET_ options, and ${SAME_IMAGE}`,
      ({ command: { line }, software }) => {
        const { name, package: own = "" } = line?.launcher ?? {};
        // PyTorch's version has a topic of its own, and one finding is enough.
        const version = own !== "torch" && software.versions.get(own);
        return version ? `${name} ${version}` : name;
      },
    ),
    // torchrun waits for a torchrun on every node.
    breaks: (values) => [direct, torchrun].every(({ name }) => values.includes(name)),
  },
  labelled(
    "the command",
    "compare the pods' arguments; the number is a hash of them",
    commandFingerprint,
  ),
  {
    // The ranks choose their checkpoint in a collective, which all of them must enter.
    ...labelled("--auto-resume", "set it on every node or on none", ({ settings }) =>
      settings.autoResume.value ? "on" : "off",
    ),
    breaks: () => true,
  },
  {
    // They also meet in collectives for the extra saves. Rank 0's interval holds for all.
    ...labelled("--save-every", "set it on every node or on none", ({ settings }) =>
      settings.saveEvery.value === Infinity ? "off" : "on",
    ),
    breaks: () => true,
  },
  {
    ...labelled(
      "NCCL over",
      "run trainagent doctor on the odd node, and see its nccl checks",
      transportOf,
    ),
    breaks: (values) => values.filter((value) => /^(InfiniBand|RoCE|TCP)$/.test(value)).length > 1,
  },
  variable("nccl", "NCCL_ALGO", forcesTwoChoices),
  variable("nccl", "NCCL_PROTO", forcesTwoChoices),
  variable("nccl", "NCCL_NET", forcesTwoChoices),
  ...[
    "NCCL_NET_PLUGIN",
    "NCCL_IB_DISABLE",
    "NCCL_IB_PKEY",
    "NCCL_IB_SL",
    "NCCL_IB_TC",
    "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_SOCKET_FAMILY",
    "NCCL_SOCKET_MAGIC",
    "NCCL_BUFFSIZE",
    "NCCL_CROSS_NIC",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
  ].map((name) => variable("nccl", name)),
  ...[
    "HCCL_ALGO",
    "HCCL_BUFFSIZE",
    "HCCL_DETERMINISTIC",
    "HCCL_RDMA_SL",
    "HCCL_RDMA_TC",
    "HCCL_SOCKET_FAMILY",
  ].map((name) => variable("hccl", name)),
];

/** What this node tells the others of itself. */
export function factsOf(input: CheckInput): NodeFacts {
  const facts: NodeFacts = {};
  for (const topic of TOPICS) {
    const value = topic.read(input);
    if (value !== undefined) facts[topic.key] = value.slice(0, MAX_VALUE_LENGTH);
  }
  return facts;
}

/** One finding for each topic on which the nodes differ, so none if they are alike. */
export function compareNodes(factsByRank: readonly NodeFacts[]): Finding[] {
  // A script of the user's may yet change the variables, so behind one nothing is sure.
  const isFinal = factsByRank.every(
    (facts) => "the launcher" in facts || !("the command" in facts),
  );
  return TOPICS.flatMap((topic) => {
    const groups = groupRanks(factsByRank.map((facts) => facts[topic.key]));
    const [usual, ...odd] = groups;
    if (!usual || odd.length === 0) return [];
    // Commands that all differ are meant to, as when each names its own shard.
    if (topic.key === "the command" && usual.ranks.length === 1 && odd.length > 1) return [];

    const breaks = isFinal && topic.breaks?.(groups.map(({ value }) => value));
    const seen = describeGroups(groups, (value) => topic.show(safe(value, MAX_VALUE_LENGTH)));
    return [breaks ? fail(`${seen}; they can't work together`, topic.fix) : warn(seen, topic.fix)];
  });
}

/** Only a short, plain value leaves the node as it is. */
function normalised(name: string, value: string): string {
  if (name.endsWith("_DISABLE") && value === "0") return "";
  const isPlain = /^[\w,;:^.-]{0,32}$/.test(value) && !name.endsWith("_MAGIC");
  return isPlain ? value.toUpperCase() : digest(value);
}

/** Undefined where a plug-in decides, or this node can't tell. */
function transportOf(input: CheckInput): string | undefined {
  const fabric = fabricOf(input);
  const chosen = (name: string): boolean => input.nccl?.variables.has(name) ?? false;
  if (!fabric || chosen("NCCL_NET_PLUGIN") || (chosen("NCCL_NET") && !fabric.isRequired))
    return undefined;
  if (fabric.offBecause !== undefined || fabric.missing === "device files") return "TCP";
  return fabric.missing
    ? undefined
    : [...new Set(fabric.selected.map(linkName))].sort().join(" and ");
}
