import { expect, test } from "vitest";
import { FailureAnalyzer } from "../../agent/blame/failure-analyzer.ts";
import { Tail } from "../../agent/output/tail.ts";

const ofTorchrun = (pid) => `failed (exitcode: 42) local_rank: 0 (pid: ${pid})`;
const ofNestedAgent = (rank) => ({ pid: null, rank, status: 42 });

test.for([
  [ofNestedAgent(2), 42],
  [ofNestedAgent(3), undefined],
  [ofTorchrun(12), 42],
  [ofTorchrun(13), undefined],
  ["['python'] exits with return code = 42 ", undefined],
])("after the agent stopped rank 3 (pid 13), %j means the status %s", ([news, status]) => {
  const output = { stdout: new Tail(999), stderr: new Tail(999) };
  const analyzer = new FailureAnalyzer({
    output,
    soleRank: null,
    isCommandLauncher: true,
    countOomKills: () => undefined,
  });
  analyzer.close([{ pid: 13, rank: 3 }]);
  if (typeof news === "string") output.stderr.push(Buffer.from(`${news}\n`));
  else analyzer.noteReportedEnd(news);
  expect(analyzer.ofWorkers()?.status).toBe(status);
});
