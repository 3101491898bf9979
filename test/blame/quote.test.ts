// Which lines of an error are quoted, and which family it is given.
import { describe, expect, test } from "vitest";
import { lastError, loggedException, toldError } from "../../agent/blame/error-lines.ts";

const HEADER = "Traceback (most recent call last):";
const OWN = '  File "/job/fit.py", line 12, in epoch';
const library = (depth) => `  File "/v/site-packages/kit/m${depth}.py", line 1, in f\n    g()\n`;
const raised = (message, depth = 0) =>
  `${HEADER}\n${OWN}\n    step()\n${[...Array(depth).keys()].map(library).join("")}${message}\n`;
const CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n";
const DURING = "\nDuring handling of the above exception, another exception occurred:\n\n";
const ECHO = "RuntimeError: Connection closed by peer [10.0.0.2]:4";
const read = (stderr, stdout = "") => lastError({ stdout, stderr }, 0);

describe("a chain", () => {
  test("shows its root, its end and the user's frame, however long it is", () => {
    const middle = `${raised(`OSError: wrapped\n${"more\n".repeat(30)}`, 9)}${CAUSED}`.repeat(12);
    const { lines } = read(raised("KeyError: 'root'", 20) + CAUSED + middle + raised("E: end", 20));
    expect(lines).toEqual(expect.arrayContaining([OWN, "KeyError: 'root'", "E: end"]));
    expect(lines.length).toBeLessThanOrEqual(14);
  });

  test.for([
    ["a data loader", "OSError: Caught OSError in DataLoader worker process 0.\nOriginal "],
    ["spawn", "ProcessRaisedException: \n\n-- Process 1 terminated with the following error:\n"],
  ])("goes on into the traceback of %s", ([, wrapper]) => {
    const inner = raised("OSError: image file is truncated", 9).replace("fit.py", "set.py");
    const { lines, signature } = read(raised(wrapper, 9).slice(0, -1) + inner);
    expect(lines).toEqual(expect.arrayContaining([OWN, OWN.replace("fit", "set")]));
    expect([lines.at(-1), signature]).toEqual([
      "OSError: image file is truncated",
      "media-corrupt",
    ]);
  });

  test("goes on into the frames of a Ray task", () => {
    const task = `ray.exceptions.RayTaskError(KeyError): ray::run()\n${library(1).repeat(9)}KeyError: 'a'`;
    expect(read(raised(task)).lines.at(-1)).toBe("KeyError: 'a'");
  });

  test("is an echo only if it began with one", () => {
    expect(read(raised(ECHO) + DURING + raised("OSError: No space left on device")).signature).toBe(
      "peer-gone",
    );
    expect(read(raised("IndexError: 4") + DURING + raised(ECHO)).signature).toBe(null);
    expect(read(raised("StopIteration") + DURING + raised(ECHO)).signature).toBe("peer-gone");
  });

  test("is not explained by an import that the script had a fall-back for", () => {
    const stderr = raised("ModuleNotFoundError: No module named 'a'") + DURING + raised("E: b");
    expect(read(stderr).signature).toBe(null);
  });
});

describe("the error is not", () => {
  test.for([
    ["a destructor's", `Exception ignored in: <function A.__del__>\n${raised("TypeError: late")}`],
    [
      "an exit handler's",
      `Exception ignored in atexit callback: <f>\n${raised("TypeError: late")}`,
    ],
    ["a thread's", `Exception in thread Thread-2:\n${raised("TypeError: late")}`],
    ["an abort at exit", "terminate called without an active exception\n"],
    ["a tracker's farewell", "wandb: run summary\n".repeat(60)],
  ])("%s", ([, after]) => {
    const error = read(raised("SyntaxError: invalid syntax") + after);
    expect(error).toEqual(read(raised("SyntaxError: invalid syntax")));
    expect(error.signature).toBe("syntax-error");
  });
});

describe("a reason outside the traceback", () => {
  const assertion = (thread) =>
    `a.cu:1: f: block: [1,0,0], thread: [${thread},0,0] Assertion \`t >= 0 && t < n_classes\` failed.\n`;
  const warn = (text) => `box:1:2 [0] a.cc:3 NCCL WARN ${text}\n`;
  const SHM = warn("Error while creating shared memory segment /dev/shm/nccl-a");

  test.for([
    ["NCCL error: unhandled system error", SHM, "shared-memory"],
    ["CUDA error: device-side assert triggered", assertion(1), "index-out-of-range"],
    ["ACL stream synchronize failed", "EI0006: no socket in time\n", "hccl-connect-timeout"],
    [
      "Error building extension 'a'",
      "a.cc:1: fatal error: Python.h: No such file\n",
      "compiler-missing",
    ],
  ])("is quoted and decides for %s", ([message, clue, signature]) => {
    const traceback = raised(`RuntimeError: ${message}`, 9);
    const told = toldError(traceback, 0, { stdout: clue, stderr: "" });
    for (const error of [read(traceback, clue), read(clue + traceback), told]) {
      expect(error).toEqual({ rank: 0, signature, lines: expect.arrayContaining([OWN]) });
      expect(error.lines.at(-1)).toBe(clue.trimEnd());
    }
  });

  test("is quoted once, however many threads print it", () => {
    const stderr = [...Array(900).keys()].map(assertion).join("");
    const { lines } = read(
      stderr + raised("RuntimeError: CUDA error: device-side assert triggered"),
    );
    expect(lines.filter((line) => line.includes("Assertion"))).toHaveLength(1);
  });

  test("is left out where the error is of another kind", () => {
    expect(read(raised("ValueError: bad"), SHM)).toEqual(read(raised("ValueError: bad")));
  });
});

describe("other forms of a traceback are read like Python's own:", () => {
  const message =
    "RuntimeError: while the batch was put together from its samples, default_collate: batch must contain tensors";
  test.for([
    [
      "rich",
      `╭── Traceback (most recent call last) ──╮\n│ /job/fi │\n│ t.py:12 in epoch │\n│ │\n│   11 │ a = 1 │\n│ ❱ 12 │ │ step() │\n╰──╯\n${message.replace("samples, ", "samples, \n")}\n`,
    ],
    ["loguru", `${HEADER}\n\n>${OWN.slice(1)}\n    step()\n    └ <function step>\n\n${message}\n`],
    ["a logger's", raised(message).replace(/^(?=.)/gm, "ERROR 10:00:01 [core.py:7] ")],
    ["Ray's log", raised(message).replace(/^(?=.)/gm, "(Task pid=71) ")],
  ])("%s", ([, stderr]) => {
    expect(read(stderr)).toEqual(read(raised(message)));
  });

  test("an exception group", () => {
    const inner = raised(message).replace(/^(?=.)/gm, "    | ");
    const group = `  + Exception Group ${HEADER}\n  | ${OWN}\n  | ExceptionGroup: tasks (1 sub-exception)\n  +-+---- 1 ----\n${inner}    +------\n`;
    expect(read(group).signature).toBe("batch-shapes");
  });
});

test("of faulthandler's dump, the crashed thread's own frame is quoted", () => {
  const frame = (file) => `  File "${file}", line 3 in f\n`;
  const idle = `Thread 0x1 (most recent call first):\n${frame("/job/idle.py").repeat(50)}\n`;
  const crashed = `${frame("/v/site-packages/a.py").repeat(9)}${frame("/job/fit.py")}`;
  const stderr = `Fatal Python error: Segmentation fault\n\n${idle}Current thread 0x2 (most recent call first):\n${crashed}`;
  expect(read(stderr)).toMatchObject({
    signature: "segmentation-fault",
    lines: [/Segmentation/, /a\.py/, /fit\.py/].map((each) => expect.stringMatching(each)),
  });
});

test("a warning explains nothing", () => {
  const stderr = "/v/io.py:13: UserWarning: Error: image.so: undefined symbol: a\n";
  expect(read(stderr).signature).toBe(null);
});

test("a logged exception counts only as a worker's last word, and only advises", () => {
  const logged = (stderr) => loggedException({ stdout: "", stderr }, 0);
  const stderr = raised("RuntimeError: CUDA out of memory");
  expect(logged(stderr)).toMatchObject({ signature: "device-memory", isGuess: true });
  expect(logged(stderr + "step\n".repeat(20))).toBe(undefined);
  expect(logged(raised(ECHO))).toBe(undefined);
});
