// Native libraries print their reason apart from the exception, which only says that they failed.
const MAX_CLUES = 3;
/** How far from the end of its stream a clue may stand. */
const SEARCHED_LINES = 400;

const CLUES: { error: RegExp; clue: RegExp; isGuess?: true }[] = [
  { error: /nccl/i, clue: /NCCL WARN/ },
  {
    error: /(CUDA|HIP|cuDNN) error|CUBLAS_|device-side assert|HSA_STATUS/i,
    clue: /Assertion .* failed/,
  },
  { error: /\b(NPU|ACL|HCCL)\b|torch_npu|aclnn/, clue: /\bE[A-Z0-9]\d{4}:/ },
  {
    error: /Error building extension|returned non-zero exit status|CppCompileError/,
    clue: /: (fatal )?error:|nvcc fatal|cannot find -l|: (command )?not found$/,
  },
  // Any earlier exception looks like the thread's or the loader's own.
  {
    error: /Pin memory thread exited|DataLoader worker .*exited unexpectedly/,
    clue: /^[\w.]+Error: |^ERROR: Unexpected .* encountered in worker/,
    isGuess: true,
  },
];

export interface Clues {
  lines: string[];
  /** True if they need not be about this error. */
  isGuess: boolean;
}

/** The lines of `streams` that add to what `message` says. */
export function findClues(message: readonly string[], streams: readonly string[][]): Clues {
  const kinds = CLUES.filter(({ error }) => message.some((line) => error.test(line)));
  const found = streams
    .flatMap((lines) => lines.slice(-SEARCHED_LINES))
    .filter((line) => kinds.some(({ clue }) => clue.test(line)));
  const lines = withoutRepeats(found, message).slice(-MAX_CLUES);
  return { lines, isGuess: kinds.some(({ isGuess }) => isGuess) };
}

/** Each thread of a kernel fails the same assertion, and C++ repeats an error as it aborts. */
export function withoutRepeats(lines: readonly string[], said: readonly string[] = []): string[] {
  const gistOf = (line: string): string =>
    line.replace(/^.*NCCL WARN |^\s*what\(\):\s*|block: \[[\d,]+\], thread: \[[\d,]+\]/, "");
  const gists = said.map(gistOf);
  return lines.filter((line) => {
    const gist = gistOf(line);
    return gists.every((each) => !each.includes(gist)) && gists.push(gist);
  });
}
