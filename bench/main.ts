// Measures the agent beside its peers, and prints the figures of docs/reference/performance.md.
// Arguments choose benchmarks by name. `dns` runs only when it is named, and prints the table of
// docs/internals/barrier.md. TRIES sets the number of tries behind each median, and
// SAVE_SECONDS the time between the Trainer job's own saves.
import { existsSync } from "node:fs";
import os from "node:os";
import { manyPeers } from "./crowd.ts";
import { canMeasureDns, dnsTable } from "./dns.ts";
import { restart, stopOfMany, stopTogether } from "./failing.ts";
import { hookStart, hookSteps, stuckRank } from "./hook.ts";
import { TORCH_BIN } from "./processes.ts";
import { logThroughput, quietTraining } from "./running.ts";
import { manyStacks } from "./stacks.ts";
import { duplicateRank, firstLine, interceptedLaunch, lastArrival, startUp } from "./starting.ts";
import { formatRow, HEADER } from "./table.ts";
import { repeatedSteps, timeLost, trainerTimeLost } from "./time-lost.ts";

const BENCHMARKS = {
  trainerTimeLost,
  timeLost,
  repeatedSteps,
  startUp,
  firstLine,
  interceptedLaunch,
  lastArrival,
  stopTogether,
  restart,
  stopOfMany,
  duplicateRank,
  quietTraining,
  logThroughput,
  manyPeers,
  stuckRank,
  hookSteps,
  hookStart,
  manyStacks,
};

async function main(names: string[]): Promise<string | undefined> {
  const machine = `${os.availableParallelism()} cores of ${os.cpus()[0]?.model}, Node ${process.version}`;
  if (names.join() === "dns") {
    if (!canMeasureDns())
      return "dns needs root, and CoreDNS from test/support/install-launchers.sh";
    console.log(`${machine}, ${await dnsTable()}`);
    return undefined;
  }
  const unknown = names.find((name) => !(name in BENCHMARKS));
  if (unknown)
    return `${unknown} is not one of ${Object.keys(BENCHMARKS).join(", ")}, or dns alone`;
  if (!existsSync(`${TORCH_BIN}/torchrun`))
    return "torchrun is the peer: run test/support/install-launchers.sh first";

  console.log(`${machine}\n\n${HEADER}`);
  for (const [name, benchmark] of Object.entries(BENCHMARKS)) {
    if (names.length > 0 && !names.includes(name)) continue;
    for (const row of await benchmark()) console.log(formatRow(row));
  }
  return undefined;
}

void main(process.argv.slice(2)).then((problem) => {
  if (problem) console.error(problem);
  process.exit(problem ? 1 : 0);
});
