const MARK_EVERY_MS = 10_000;
const MAX_MARKS = 64;
/** A line that has grown this long loses its middle, or it would push its own start out. */
const MAX_LINE_BYTES = 8192;

/** Where the line that is still open begins, or 0 if no line ends in these bytes. */
export const openLineStart = (bytes: Buffer): number =>
  Math.max(bytes.lastIndexOf("\n"), bytes.lastIndexOf("\r")) + 1;

/** The end of a stream, kept as bytes. Nothing looks into it until something has failed. */
export class Tail {
  /** How many bytes have gone into it. */
  position = 0;
  lastAt = 0;
  private lineBytes = 0;
  private readonly ring: Buffer;
  private readonly marks: { at: number; position: number }[] = [];

  constructor(size: number) {
    this.ring = Buffer.allocUnsafeSlow(size);
  }

  push(bytes: Buffer): void {
    const start = openLineStart(bytes);
    const isTooLong = this.lineBytes > MAX_LINE_BYTES;
    this.lineBytes = start > 0 ? bytes.length - start : this.lineBytes + bytes.length;
    if (start > 0 || !isTooLong) this.keep(bytes);
  }

  private keep(chunk: Buffer): void {
    const { ring, marks, position } = this;
    const now = (this.lastAt = performance.now());
    if (now - (marks.at(-1)?.at ?? -Infinity) >= MARK_EVERY_MS) marks.push({ at: now, position });
    if (marks.length > MAX_MARKS) marks.shift();

    const kept = chunk.subarray(-ring.length);
    const copied = kept.copy(ring, (position + chunk.length - kept.length) % ring.length);
    kept.copy(ring, 0, copied);
    this.position += chunk.length;
  }

  /** What it still holds of that part of the stream. */
  since(position: number, end = this.position): string {
    const { ring } = this;
    const first = Math.max(position, this.position - ring.length);
    const [start, length] = [first % ring.length, Math.max(0, end - first)];
    const wrapped = Math.max(0, start + length - ring.length);
    return Buffer.concat([
      ring.subarray(start, start + length),
      ring.subarray(0, wrapped),
    ]).toString();
  }

  /** At most one mark early. */
  positionAt(time: number): number {
    return this.marks.find(({ at }) => at >= time - MARK_EVERY_MS)?.position ?? this.position;
  }
}

export interface OutputText {
  stdout: string;
  stderr: string;
}
export type Tails = Record<keyof OutputText, Tail>;
export type Positions = Record<keyof OutputText, number>;

export function positionsOf({ stdout, stderr }: Tails): Positions {
  return { stdout: stdout.position, stderr: stderr.position };
}

/** What came after both `from` and the time `notBefore`, and before `to`. */
export function readTails(
  tails: Tails | undefined,
  { from, to, notBefore }: { from?: Positions; to?: Positions; notBefore?: number } = {},
): OutputText {
  const read = (name: keyof OutputText): string => {
    const tail = tails?.[name];
    const recent = notBefore === undefined ? 0 : (tail?.positionAt(notBefore) ?? 0);
    return tail?.since(Math.max(from?.[name] ?? 0, recent), to?.[name]) ?? "";
  };
  return { stdout: read("stdout"), stderr: read("stderr") };
}
