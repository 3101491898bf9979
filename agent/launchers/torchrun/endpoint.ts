// What --rdzv_endpoint means: node 0, a server, or any free port of this machine.
import { info, type Note } from "../../base/log.ts";
import { joinEndpoint } from "../../base/text.ts";
import { isOwnAddress, splitEndpoint } from "../endpoint.ts";
import type { Launch, LauncherLine, StatedJob } from "../launcher.ts";
import { optionValue } from "../line.ts";
import { meetsAtServer } from "./elastic.ts";

export function statedMaster(
  line: LauncherLine,
): Pick<StatedJob, "masterAddr" | "masterPort" | "server"> {
  const endpoint = splitEndpoint(optionValue(line, "rdzv_endpoint"));
  const masterAddr = optionValue(line, "master_addr");
  const masterPort = optionValue(line, "master_port");
  if (meetsAtServer(line, {})) {
    const server = {
      masterAddr: masterAddr ? undefined : endpoint.masterAddr,
      masterPort: masterPort ? undefined : endpoint.masterPort,
    };
    return { masterAddr, masterPort, server };
  }
  // `localhost:0` is the usual way to name no place at all.
  const namesNoHost = hasPortZero(line) && isOwnAddress(endpoint.masterAddr?.value ?? "");
  return {
    masterAddr: namesNoHost ? masterAddr : (endpoint.masterAddr ?? masterAddr),
    masterPort: endpoint.masterPort ?? masterPort,
  };
}

/** True if the endpoint must give way to the master: with port 0, each node picks its own port. */
export function isEndpointReplaced(line: LauncherLine, { nodeCount, elastic }: Launch): boolean {
  return nodeCount > 1 && !elastic && hasPortZero(line);
}

export function endpointNotes(line: LauncherLine | undefined, launch: Launch): Note[] {
  if (!line || !isEndpointReplaced(line, launch)) return [];
  const master = joinEndpoint(launch.masterAddr, launch.masterPort);
  const typed = optionValue(line, "rdzv_endpoint");
  return [
    info(`${master} replaces ${typed?.value} of ${typed?.source}, which no other node could find`),
  ];
}

function hasPortZero(line: LauncherLine): boolean {
  return optionValue(line, "rdzv_endpoint")?.value.endsWith(":0") ?? false;
}
