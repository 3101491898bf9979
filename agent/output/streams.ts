import { isatty } from "node:tty";
import type { Env } from "../base/sourced.ts";
import type { Libc } from "../os/libc.ts";
import { Activity, type ProgressOptions } from "./activity.ts";
import { FailPattern, type OnMatch } from "./fail-pattern.ts";
import type { Output, StreamName } from "./output.ts";
import { Pipe } from "./pipe.ts";
import { Tail, type Tails } from "./tail.ts";

/** Eight ranks may each print a long C++ trace after the error that matters. */
const TAIL_BYTES = 512 * 1024;

export interface OutputChannel {
  tails: Tails;
  pipes: Pipe[];
  descriptors: Partial<Record<StreamName, number>>;
}

/** The way from the children's stdout and stderr to the agent's, and what is kept of it. */
export class Streams {
  readonly channels: OutputChannel[] = [];
  readonly failPattern: FailPattern | undefined;
  /** The command's output, which its workers share. Absent where each has its own. */
  shared: Tails | undefined;
  private readonly activity: Activity;
  private isTimed: boolean;
  /** On a terminal stdout stays one, for colours and full-screen programs. */
  private readonly pipesStdout: boolean;

  constructor(
    private readonly output: Output,
    private readonly libc: Libc | undefined,
    private readonly env: Env,
    progress: ProgressOptions | undefined,
    readRedirected: () => number,
    onMatch: OnMatch,
  ) {
    this.activity = new Activity(progress, readRedirected, output.log);
    this.failPattern =
      progress?.failPattern && new FailPattern(progress.failPattern, onMatch, output.log);
    this.isTimed = !progress?.isUnknown;
    const isWatched = progress?.isNeeded === true || this.failPattern !== undefined;
    this.pipesStdout = !isatty(1) || output.keepsFile || isWatched;
  }

  /** Undefined where the agent can't see all of the output. */
  get idleMs(): number | undefined {
    const seesAll = this.channels.every(({ pipes }) => pipes.length === 2);
    return seesAll && this.isTimed ? this.activity.idleMs : undefined;
  }

  /** Once the command has exited, silence says nothing. */
  stopClock(): void {
    this.isTimed = false;
  }

  /** For the command, or for the one worker with that rank. */
  open(rank?: number): OutputChannel {
    const tails = { stdout: new Tail(TAIL_BYTES), stderr: new Tail(TAIL_BYTES) };
    const pipeTo = (stream: StreamName): Pipe | undefined => {
      const observe = this.activity.observer();
      const search = this.failPattern?.observer(rank ?? null);
      return Pipe.open(this.libc, this.env, (bytes) => {
        tails[stream].push(bytes);
        observe(bytes);
        const written = this.output.write(stream, bytes, rank);
        search?.(bytes);
        return this.activity.whileBlockedBy(written);
      });
    };
    const [stdout, stderr] = [this.pipesStdout ? pipeTo("stdout") : undefined, pipeTo("stderr")];
    const channel = {
      tails,
      pipes: [stdout, stderr].filter((pipe) => pipe !== undefined),
      descriptors: { stdout: stdout?.writeEnd, stderr: stderr?.writeEnd },
    };
    this.channels.push(channel);
    if (rank === undefined) this.shared = tails;
    return channel;
  }

  caughtUp(): Promise<unknown> {
    return Promise.all(this.channels.flatMap(({ pipes }) => pipes.map((pipe) => pipe.caughtUp())));
  }

  drained(): Promise<unknown> {
    const isStuck = (): boolean => this.output.isStuck;
    return Promise.all(
      this.channels.flatMap(({ pipes }) => pipes.map((pipe) => pipe.drained(isStuck))),
    );
  }
}
