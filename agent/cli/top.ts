import { isatty } from "node:tty";
import { EXIT } from "../base/errors.ts";
import { greatest, groupBy, least } from "../base/lists.ts";
import { safe } from "../base/safe.ts";
import type { Env } from "../base/sourced.ts";
import { formatRanges, plural } from "../base/text.ts";
import { pause, unlessAborted } from "../base/waiting.ts";
import { Init } from "../job/init.ts";
import type { Status } from "../job/status.ts";
import type { JobAnswer } from "../peers/gather.ts";
import type { Invocation } from "../prepare/context.ts";
import { foldRanks } from "../stalls/fold.ts";
import { RANKS, type RankRow } from "../stalls/queries.ts";
import { askJob, describeSilence, findAgent, NO_RANKS } from "./find-agent.ts";
import type { Arguments } from "./options.ts";
import { describeCheckpoint, describeStep } from "./progress.ts";
import { formatTable } from "./table.ts";

const REFRESH_MS = 1000;
const DEFAULT_SIZE = { columns: 200, rows: 48 };
const MAX_RANGES_LENGTH = 22;
const HOME = "\x1b[H";
const [CLEAR_LINE_END, CLEAR_BELOW] = ["\x1b[K", "\x1b[J"];

/** Draws the table again each second, until Ctrl-C. */
export async function top(args: Arguments & Invocation, init: Init): Promise<number> {
  const { output, signals } = init;
  const isLive = !args.once && isatty(1);
  const print = (text: string): Promise<void> => output.write("stdout", Buffer.from(text));
  while (!signals.stop.aborted) {
    const { columns, rows } = isatty(1) && process.stdout.rows > 0 ? process.stdout : DEFAULT_SIZE;
    const lines = await unlessAborted(readScreen(args.env, columns, rows - 1), signals.stop);
    if (!lines) break;
    if (!isLive) return print(`${lines.join("\n")}\n`).then(() => EXIT.success);
    const cut = lines
      .slice(0, rows - 1)
      .map((line) => `${line.slice(0, columns - 1)}${CLEAR_LINE_END}\n`);
    await print(HOME + cut.join("") + CLEAR_BELOW);
    await pause(REFRESH_MS, signals.stop);
  }
  return isLive ? EXIT.success : EXIT.stopped;
}

async function readScreen(env: Env, width: number, height: number): Promise<string[]> {
  const status = await findAgent(env);
  return formatScreen(
    status,
    await askJob(status.pid, RANKS, { withDevices: true }),
    width,
    height,
  );
}

export function formatScreen(
  status: Status,
  { result: ranks, silentNodes }: JobAnswer<RankRow[]>,
  width: number,
  height: number,
): string[] {
  const { phase, attempt, nodeCount, slowRanks } = status;
  const wait = status.stall ?? status.longWait;
  const [step, checkpoint] = [describeStep(status), describeCheckpoint(status)];
  const size = `${plural(ranks.length, "rank")} on ${plural(nodeCount ?? 1, "node")}`;
  const notes = [
    step ? `step ${step}` : [],
    checkpoint ? `checkpoint of ${checkpoint}` : [],
    wait?.message ?? [],
    slowRanks[0]?.message ?? [],
    ranks.length === 0 ? NO_RANKS : [],
  ].flat();
  const head = [
    [phase, `attempt ${attempt}`, size, ...describeSilence(silentNodes)].join(", "),
    ...notes.flatMap((note) => wrap(note, width - 1)),
  ];
  if (ranks.length === 0) return head;

  const awaited = new Set(wait?.awaitedRanks);
  const slow = new Set(slowRanks.map(({ rank }) => rank));
  const stateOf = ({ rank, state }: RankRow): string => {
    // The odd one of a mismatch is blamed, but waits like the rest.
    if (state === "waiting") return state;
    return awaited.has(rank) ? "awaited" : slow.has(rank) ? "slow" : state;
  };
  const marked = ranks.map((row) => ({ ...row, state: stateOf(row) }));
  const hasDevices = ranks.some((row) => (row.deviceUse ?? row.deviceMemory) !== null);
  const percent = (share: number): string => String(Math.round(100 * share));
  const folded = foldRanks(marked, new Set([...awaited, ...slow]), height - head.length - 2);
  const table = folded.map((rows) => {
    const spanOf = (
      read: (row: RankRow) => number | null,
      format: (value: number) => string,
      unit: string,
    ): string => {
      const values = rows.flatMap((row) => read(row) ?? []);
      const ends = new Set([least(values), greatest(values)].map(format));
      return values.length > 0 ? `${[...ends].join("-")}${unit}` : "-";
    };
    const [commonest, ...others] = groupBy(rows, ({ place }) => place).sort(
      (a, b) => b.length - a.length,
    );
    return [
      safe(formatRanges(rows.map(({ rank }) => rank)), MAX_RANGES_LENGTH).replaceAll(" ", ""),
      safe(formatRanges(rows.map(({ nodeRank }) => nodeRank)), MAX_RANGES_LENGTH / 2).replaceAll(
        " ",
        "",
      ),
      rows[0].state,
      spanOf(
        ({ pace }) => pace,
        (pace) => pace.toFixed(pace < 10 ? 1 : 0),
        "/s",
      ),
      spanOf(({ waitShare }) => waitShare, percent, "%"),
      ...(hasDevices
        ? [
            spanOf(({ deviceUse }) => deviceUse, percent, "%"),
            spanOf(({ deviceMemory }) => deviceMemory, percent, "%"),
          ]
        : []),
      `${commonest?.[0].place ?? "-"}${others.length > 0 ? ` and ${others.length} more` : ""}`,
    ];
  });
  const titles = [
    "RANK",
    "NODE",
    "STATE",
    "PACE",
    "WAIT",
    ...(hasDevices ? ["DEVICE", "MEMORY"] : []),
    "PLACE",
  ];
  return [
    ...head,
    "",
    ...formatTable([titles, ...table])
      .trimEnd()
      .split("\n"),
  ];
}

function wrap(text: string, width: number): string[] {
  return text.match(new RegExp(`\\S.{0,${Math.max(width, 20) - 1}}(?=\\s|$)|\\S+`, "g")) ?? [];
}
