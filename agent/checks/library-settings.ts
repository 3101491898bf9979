// Checks for settings that NCCL or HCCL would silently ignore or misread.
import type { Sourced } from "../base/sourced.ts";
import {
  ok,
  showSetting,
  warn,
  type CheckFunction,
  type CheckInput,
  type Finding,
} from "./check.ts";
import { ncclNumber, variablesFor, type Library } from "./nccl.ts";

const WHOLE_NUMBER = /^\s*[+-]?(0x[\da-f]+|0[0-7]?|[1-9]\d*)\s*$/i;
// What a shell would understand, and NCCL does not: export, indents, spaces, quotes and comments.
const SHELL_STYLE = /^(?:(?:\s*export)?\s+(\w+)\s*=|(\w+)(?:\s+=|=.*["'\s]))/;

/** A whole number in a range, one of some words, or any text. */
type Expected = { least: number; most: number; multipleOf?: number } | { words: string[] } | "text";

const between = (least: number, most: number): Expected => ({ least, most });
const NUMBER = between(-Infinity, Infinity);

/** What people set by hand. The libraries read hundreds more, so an unknown name is no fault. */
const KNOWN_VARIABLES: Record<Library, Record<string, Expected>> = {
  nccl: {
    NCCL_ALGO: "text",
    NCCL_BUFFSIZE: NUMBER,
    NCCL_COLLNET_ENABLE: NUMBER,
    NCCL_CROSS_NIC: between(0, 2),
    NCCL_CUMEM_ENABLE: NUMBER,
    NCCL_DEBUG: { words: ["VERSION", "WARN", "INFO", "ABORT", "TRACE", "NONE"] },
    NCCL_DEBUG_FILE: "text",
    NCCL_DEBUG_SUBSYS: "text",
    NCCL_IB_DISABLE: NUMBER,
    NCCL_IB_GID_INDEX: NUMBER,
    NCCL_IB_HCA: "text",
    NCCL_IB_QPS_PER_CONNECTION: between(1, 128),
    NCCL_IB_RETRY_CNT: NUMBER,
    NCCL_IB_SL: between(-1, 15),
    NCCL_IB_TC: between(-1, 255),
    NCCL_IB_TIMEOUT: NUMBER,
    NCCL_LL_BUFFSIZE: NUMBER,
    NCCL_MAX_NCHANNELS: NUMBER,
    NCCL_MIN_NCHANNELS: NUMBER,
    NCCL_NET_GDR_LEVEL: "text",
    NCCL_NET_GDR_READ: NUMBER,
    NCCL_NSOCKS_PERTHREAD: NUMBER,
    NCCL_NVB_DISABLE: NUMBER,
    NCCL_NVLS_ENABLE: NUMBER,
    NCCL_P2P_DISABLE: NUMBER,
    NCCL_P2P_LEVEL: "text",
    NCCL_PROTO: "text",
    NCCL_PXN_DISABLE: NUMBER,
    NCCL_SHM_DISABLE: NUMBER,
    NCCL_SOCKET_FAMILY: { words: ["AF_INET", "AF_INET6"] },
    NCCL_SOCKET_IFNAME: "text",
    NCCL_SOCKET_NTHREADS: NUMBER,
    // Frameworks read this one, in seconds. It is no typo for NCCL_IB_TIMEOUT, an exponent.
    NCCL_TIMEOUT: "text",
    NCCL_TOPO_FILE: "text",
  },
  hccl: {
    HCCL_ALGO: "text",
    HCCL_BUFFSIZE: between(1, Infinity),
    HCCL_CONNECT_TIMEOUT: between(120, 7200),
    HCCL_DETERMINISTIC: "text",
    HCCL_EXEC_TIMEOUT: "text",
    HCCL_IF_BASE_PORT: between(1024, 65_520),
    HCCL_IF_IP: "text",
    HCCL_INTRA_PCIE_ENABLE: between(0, 1),
    HCCL_INTRA_ROCE_ENABLE: between(0, 1),
    HCCL_RDMA_SL: between(0, 7),
    HCCL_RDMA_TC: { least: 0, most: 252, multipleOf: 4 },
    HCCL_SOCKET_FAMILY: { words: ["AF_INET", "AF_INET6"] },
    HCCL_SOCKET_IFNAME: "text",
    HCCL_WHITELIST_DISABLE: between(0, 1),
  },
};

export function checkNames(library: Library, input: CheckInput): Finding | undefined {
  const known = Object.keys(KNOWN_VARIABLES[library]);
  // The prefix can be mistyped too, but its first letter tells the libraries apart.
  const prefix = new RegExp(`^${library.charAt(0)}[cl]{2,4}_`, "i");
  const own = [...(variablesFor(library, input) ?? [])].filter(([name]) => prefix.test(name));
  if (own.length === 0) return undefined;
  const typos = own.flatMap(([name, { source }]) => {
    const meant = known.includes(name) ? undefined : known.find((each) => isTypo(name, each));
    return meant === undefined ? [] : [{ name, source, meant }];
  });
  if (typos.length === 0) return ok("no name looks mistyped");
  return warn(
    `${library.toUpperCase()} silently ignores ${typos.map(({ source }) => source).join(", ")}`,
    typos.map(({ name, meant }) => `rename ${name} to ${meant}`).join("; "),
  );
}

/** Whether the two differ, case and underscores aside, only in a run of at most two letters. */
function isTypo(typed: string, meant: string): boolean {
  const letters = (name: string): string => name.toUpperCase().replaceAll("_", "");
  let [a, b] = [letters(typed), letters(meant)];
  while (a && a.at(0) === b.at(0)) [a, b] = [a.slice(1), b.slice(1)];
  while (a && a.at(-1) === b.at(-1)) [a, b] = [a.slice(0, -1), b.slice(0, -1)];
  const isSwap = a.length === 2 && a.charAt(1) + a.charAt(0) === b;
  // Two letters for two others is how real names differ: IB_SL and IB_TC.
  return isSwap || a.length + b.length <= 2;
}

export function checkValues(library: Library, input: CheckInput): Finding | undefined {
  const variables = variablesFor(library, input);
  const checked = Object.entries(KNOWN_VARIABLES[library]).flatMap(([name, expected]) => {
    const setting = variables?.get(name);
    if (!setting?.value || expected === "text") return [];
    return [{ name, setting, wanted: unmet(expected, setting) }];
  });
  if (checked.length === 0) return undefined;
  const bad = checked.filter(({ wanted }) => wanted);
  if (bad.length === 0) return ok(`well formed: ${checked.map(({ name }) => name).join(", ")}`);

  const seen = bad.map(({ setting, wanted }) =>
    library === "nccl" && wanted?.includes("number") && !WHOLE_NUMBER.test(setting.value)
      ? `${showSetting(setting)}, which NCCL reads as ${ncclNumber(setting)}`
      : `${showSetting(setting)}, which ${library.toUpperCase()} does not expect`,
  );
  return warn(
    seen.join("; "),
    bad.map(({ name, wanted }) => `set ${name} to ${wanted}`).join("; "),
  );
}

/** What the value should be, if it is not that. */
function unmet(expected: Exclude<Expected, "text">, setting: Sourced<string>): string | undefined {
  if ("words" in expected) {
    const { words } = expected;
    return words.includes(setting.value.toUpperCase()) ? undefined : `one of ${words.join(", ")}`;
  }
  const { least, most, multipleOf = 1 } = expected;
  const number = ncclNumber(setting) ?? 0;
  const fits = number >= least && number <= most && number % multipleOf === 0;
  if (WHOLE_NUMBER.test(setting.value) && fits) return undefined;
  if (least === -Infinity) return "a plain number (for a switch, 1 or 0)";
  const kind = multipleOf === 1 ? "a number" : `a multiple of ${multipleOf}`;
  return `${kind} from ${least}${most === Infinity ? "" : ` to ${most}`}`;
}

export const checkNcclConf: CheckFunction = ({ nccl }) => {
  if (!nccl) return undefined;
  const named = nccl.variables.get("NCCL_CONF_FILE");
  if (named?.source === "NCCL_CONF_FILE" && named.value && nccl.files[0]?.source !== named.value)
    return warn(`${showSetting(named)}, which can't be read`, "mount the file, or unset it");
  if (nccl.files.length === 0) return undefined;

  const misread = nccl.files.flatMap(({ value, source }) =>
    value.split(/\r?\n/).flatMap((line, place) => {
      const [, indented, name = indented] = SHELL_STYLE.exec(line) ?? [];
      return name === undefined ? [] : [`${name} (${source}:${place + 1})`];
    }),
  );
  if (misread.length === 0) return ok(`read ${nccl.files.map(({ source }) => source).join(", ")}`);
  return warn(
    `NCCL will ignore or misread ${misread.join(", ")}`,
    "write bare NAME=value lines, without export, quotes, spaces or a comment at the end",
  );
};
