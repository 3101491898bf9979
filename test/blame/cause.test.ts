import fc from "fast-check";
import { Tail } from "../../agent/output/tail.ts";
import { describe, expect, test } from "vitest";
import { lastError, uncaughtError } from "../../agent/blame/error-lines.ts";
import { readLauncherLog } from "../../agent/blame/launcher-log.ts";

const traceback = (message, file = "train.py") =>
  `Traceback (most recent call last):\n  File "${file}", line 9, in main\n    step()\n    ^^^^^^\n${message}\n`;
const ofRank = (rank, text) => text.replace(/^(?=.)/gm, `[rank${rank}]: `);
const ECHO =
  "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:4";
const RULE = "=".repeat(60);
const TORCHRUN = `${traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", "/x/torch/distributed/run.py")}${RULE}
train.py FAILED
------------------------------------------------------------
Failures:
[1]:
  time      : 2026-01-01_00:00:00
  host      : box
  rank      : 3 (local_rank: 1)
  exitcode  : 42 (pid: 12)
  error_file: <N/A>
Root Cause (first observed failure):
  rank      : 2 (local_rank: 0)
  exitcode  : 1 (pid: 11)
${RULE}\n`;
const onStderr = (stderr) => ({ stdout: "", stderr });

describe("a worker's own error", () => {
  test("is told from its neighbour's, and from a progress bar's line", () => {
    const stderr = `${ofRank(2, traceback(ECHO))} 50%|##  | 5/10 [00:01<00:01]${ofRank(3, traceback("KeyError: 'x'"))}`;
    expect(uncaughtError(onStderr(stderr), 2).signature).toBe("peer-gone");
    expect(uncaughtError(onStderr(stderr))).toEqual({
      rank: 3,
      signature: null,
      lines: [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in main',
        "    step()",
        "KeyError: 'x'",
      ],
    });
  });

  test("is preferred to an echo after it, and to the launcher's traceback", () => {
    const stderr = traceback("ValueError: bad") + traceback(ECHO) + TORCHRUN;
    expect(lastError(onStderr(stderr), null).lines.at(-1)).toBe("ValueError: bad");
    expect(lastError(onStderr(TORCHRUN), 3).lines).toEqual([]);
  });

  test("is the launcher's where no worker failed", () => {
    const stderr = traceback(
      "DistNetworkError: The server socket has failed to listen",
      "/torch/distributed/run.py",
    );
    expect(lastError(onStderr(stderr), null, "any").signature).toBe("port-in-use");
  });

  test("has the signature of an exception earlier in its chain", () => {
    const stderr = `${traceback("RuntimeError: PytorchStreamWriter failed writing file data/0")}
During handling of the above exception, another exception occurred:\n\n${traceback("RuntimeError: unexpected pos")}`;
    expect(lastError(onStderr(stderr), 0).signature).toBe("write-failed");
  });

  test("is found among the shuffled lines of several workers", () => {
    const stderr = `Traceback (most recent call last):\nModuleNotFoundError: No module named 'x'
Traceback (most recent call last):\n  File "a.py", line 1, in a\nimport x    \n  File "a.py", line 2, in b\n`;
    expect(lastError(onStderr(stderr), 0).lines.at(-1)).toBe(
      "ModuleNotFoundError: No module named 'x'",
    );
  });

  test("is not one that was caught long before, nor a word in the source", () => {
    const caught = traceback("torch.OutOfMemoryError: CUDA out of memory") + "step\n".repeat(100);
    expect(lastError(onStderr(caught), 0).signature).toBe(null);
    const beforeBar = traceback("RuntimeError: CUDA out of memory") + "\r5/9".repeat(100);
    expect(lastError(onStderr(beforeBar), 0).signature).toBe(null);
    const source = traceback("NameError: e").replace("step()", 'if "CUDA out of memory" in e:');
    expect(lastError(onStderr(source), 0).signature).toBe(null);
  });
});

describe("a launcher's log", () => {
  const called = "subprocess.CalledProcessError: Command '['python', 'x.py']'";
  const raised = "\n    raise subprocess.CalledProcessError()\n";
  test.for([
    [
      `failed (exitcode: 1) local_rank: 0 (pid: 11)\n${TORCHRUN}`,
      [
        [2, 1],
        [3, 42],
      ],
    ],
    [
      "failed (exitcode: 7) local_rank: 0 (pid: 5)\nfailed (exitcode: -9) local_rank: 0 (pid: 6)",
      [[null, -9]],
    ],
    ["['python', 'x.py'] exits with return code = -9\n", [[null, -9]]],
    [
      `line 8, in simple_launcher${raised}${called} returned non-zero exit status 42.`,
      [[null, 42]],
    ],
    [
      `line 8, in simple_launcher${raised}${called} died with <Signals.SIGSEGV: 11>.`,
      [[null, -11]],
    ],
    [`line 8, in build_extension${raised}${called} returned non-zero exit status 2.`, []],
    ["failed (exitcode: 0) local_rank: 0 (pid: 5)", []],
  ])("%j", ([log, expected]) => {
    expect(readLauncherLog(log).map(({ rank, status }) => [rank, status])).toEqual(expected);
  });
});

test("any output gives a bounded answer", () => {
  const piece = fc.oneof(
    fc.string({ unit: "binary" }),
    fc.constantFrom(
      ...`${TORCHRUN}${ofRank(1, traceback(ECHO))}During handling of the above exception\n`.split(
        /(?<=\n)/,
      ),
    ),
  );
  const property = fc.property(fc.array(piece, { maxLength: 60 }), (pieces) => {
    const text = pieces.join("");
    for (const error of [lastError(onStderr(text), null), uncaughtError(onStderr(text))])
      expect(error?.lines.length ?? 0).toBeLessThanOrEqual(14);
    expect(readLauncherLog(text).every(({ status }) => Number.isInteger(status))).toBe(true);
  });
  fc.assert(property, { seed: 3, numRuns: 1000 });
});

test("a tail holds the end of its stream, however that was cut up", () => {
  const property = fc.property(fc.array(fc.string({ maxLength: 40 })), (chunks) => {
    const tail = new Tail(16);
    for (const chunk of chunks) tail.push(Buffer.from(chunk));
    expect([tail.since(0), tail.since(tail.positionAt(performance.now() - 60_000))]).toEqual(
      Array(2).fill(chunks.join("").slice(-16)),
    );
  });
  fc.assert(property, { seed: 3 });
});
