// The clients of both local sockets share one budget, so that no number of them can use up the
// descriptors or the memory that a stop needs.
import type { Socket } from "node:net";
import { sum } from "../base/lists.ts";

const DEADLINE_MS = 5000;
/** Small, since parsing a request takes many times its size. */
const BUDGET_BYTES = 4 * 2 ** 20;

export interface Client {
  readonly socket: Socket;
  /** What it has sent that is not yet handled, and what it has been sent and not yet taken. */
  readonly heldBytes: number;
  readonly hasKey: boolean;
  /** True while it waits for an answer, and once the agent has asked it anything, as it does a rank. */
  readonly isInUse: boolean;
}

export interface ClientRules {
  /** How many may be connected at once. */
  places(): number;
  /** Whether that connection is from the job's user or root. Undefined if that can't be told. */
  isOwn(descriptor: number): boolean | undefined;
}

export class Clients {
  /** Oldest first. */
  private readonly all = new Set<Client>();

  constructor(
    private readonly rules: ClientRules,
    private readonly deadlineMs = DEADLINE_MS,
  ) {}

  isOwn(socket: Socket): boolean | undefined {
    const { _handle: handle } = socket as { _handle?: { fd: number } };
    return this.rules.isOwn(handle?.fd ?? -1);
  }

  /** Without the key, a client outstays its deadline only while the agent works on its answer. */
  add(client: Client): void {
    const dropIfIdle = (): unknown => client.hasKey || client.isInUse || this.drop(client);
    // If this process was frozen past the deadline, the key may be waiting to be read.
    const deadline = setInterval(() => setImmediate(dropIfIdle), this.deadlineMs);
    client.socket.on("close", () => {
      clearInterval(deadline);
      this.all.delete(client);
    });
    if (this.all.add(client).size > this.rules.places()) this.drop(this.leastMissed() ?? client);
  }

  /** Whoever holds the most goes, until the others fit the budget. One answer may be larger than that. */
  limitMemory(): void {
    const all = [...this.all];
    const most = Math.max(0, ...all.map((each) => each.heldBytes));
    const largest = all.find((each) => each.heldBytes === most);
    if (!largest || sum(all, (each) => each.heldBytes) - most <= BUDGET_BYTES) return;
    this.drop(largest);
    this.limitMemory();
  }

  /** The oldest of the larger crowd, so that neither loaders nor strangers can keep the other out. */
  private leastMissed(): Client | undefined {
    const strangers = [...this.all].filter((each) => !each.hasKey);
    const idle = [...this.all].filter((each) => each.hasKey && !each.isInUse);
    return (idle.length >= strangers.length ? idle : strangers)[0];
  }

  private drop(client: Client): void {
    this.all.delete(client);
    client.socket.destroy();
  }
}
