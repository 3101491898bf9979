import { quantile, sum } from "../base/lists.ts";
import type { SafeText } from "../base/safe.ts";
import type { HookReport } from "../ranks/protocol.ts";
import type { RankSample } from "./samples.ts";
import type { Profile } from "./slow.ts";

/** A slice ends with the first collective after this long, so that a long pause is only one slice. */
const SLICE_MS = 4000;
const MIN_SLICES = 5;
const MAX_SLICES = 15;
const MAX_PLACES = 64;

interface Slice {
  startedAt: number;
  collectivesAtStart: number;
  samples: number;
  waitingSamples: number;
  profile: Map<SafeText, number>;
}

/** What one process's reports add up to: when it last advanced and moved, and how much it waits. */
export class History {
  latest: HookReport | undefined;
  firstReportAt: number | undefined;
  advancedAt: number;
  /** When it last advanced, made a step, or its stack changed. */
  movedAt: number;
  /** The last slice is still open. */
  private readonly slices: Slice[] = [];

  constructor(now: number) {
    this.advancedAt = this.movedAt = now;
  }

  note(report: HookReport, now: number): void {
    const { latest, slices } = this;
    const hasAdvanced = report.collectives !== latest?.collectives;
    // Entering init_process_group moves no counter, but is the start of a wait like any collective.
    if (hasAdvanced || (report.call !== null && report.call !== latest.call && !report.groups[0]))
      this.advancedAt = now;
    // A step may enter no collective, as when they are all in a graph that is replayed.
    if (
      hasAdvanced ||
      report.moves !== latest.moves ||
      report.progress.step !== latest.progress.step
    )
      this.movedAt = now;
    this.latest = report;
    this.firstReportAt ??= now;

    const open = slices.at(-1);
    if (open) addTo(open, report);
    const isDue = !open || now - open.startedAt >= SLICE_MS;
    if (!isDue || !hasAdvanced || report.collectives === 0) return;
    const counts = { samples: 0, waitingSamples: 0, profile: new Map<SafeText, number>() };
    slices.push({ startedAt: now, collectivesAtStart: report.collectives, ...counts });
    if (slices.length > MAX_SLICES + 1) slices.shift();
  }

  /** The pace and the wait share are those of the last two slices, the open one included. */
  measures(now: number): Pick<RankSample, "pace" | "waitShare" | "waitQuartiles"> {
    const recent = this.slices.slice(-2);
    const [first] = recent;
    const entered = (this.latest?.collectives ?? 0) - (first?.collectivesAtStart ?? 0);
    const seconds = (now - (first?.startedAt ?? now)) / 1000;
    const shares = this.slices.slice(0, -1).flatMap((each) => waitShareOf([each]) ?? []);
    return {
      pace: seconds >= 1 ? Number((Math.max(entered, 0) / seconds).toPrecision(3)) : null,
      waitShare: waitShareOf(recent),
      waitQuartiles:
        shares.length < MIN_SLICES
          ? null
          : [quantile(shares, 0.25), quantile(shares, 0.5), quantile(shares, 0.74)],
    };
  }

  /** Each place's median share over the slices, so that one long pause does not count. */
  profile(): Profile {
    const slices = this.slices.slice(0, -1).filter(({ samples }) => samples > 0);
    const shareOf = (place: SafeText): number =>
      quantile(
        slices.map(({ profile, samples }) => Math.min(1, (profile.get(place) ?? 0) / samples)),
        0.5,
      );
    const places = new Set(slices.flatMap(({ profile }) => [...profile.keys()]));
    return [...places]
      .map((place): Profile[number] => [place, shareOf(place)])
      .sort((a, b) => b[1] - a[1])
      .slice(0, MAX_PLACES);
  }
}

function addTo(slice: Slice, { samples, waitingSamples, profile }: HookReport): void {
  slice.samples += samples;
  slice.waitingSamples += waitingSamples;
  for (const [place, count] of profile) {
    const known = slice.profile.get(place);
    if (known || slice.profile.size < MAX_PLACES) slice.profile.set(place, count + (known ?? 0));
  }
}

function waitShareOf(slices: readonly Slice[]): number | null {
  const samples = sum(slices, (each) => each.samples);
  const waiting = sum(slices, (each) => each.waitingSamples);
  return samples > 0 ? Math.min(1, Math.round((100 * waiting) / samples) / 100) : null;
}
