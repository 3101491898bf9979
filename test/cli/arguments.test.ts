import fc from "fast-check";
import { expect, test } from "vitest";
import { parseArguments } from "../../agent/cli/arguments.ts";

const flagsOf = (args) => parseArguments(args).flags.map(({ key, value }) => `${key}=${value}`);

test("whatever follows the command's first word is left alone", () => {
  const word = fc.oneof(fc.string(), fc.constantFrom("--help", "--", "--hold", "doctor", "1e-05"));
  const property = fc.property(fc.array(word), (rest) => {
    const { subcommand, argv, flags } = parseArguments(["--nodes", "2", "x.py", ...rest]);
    expect({ subcommand, argv, count: flags.length }).toEqual({
      subcommand: "run",
      argv: ["x.py", ...rest],
      count: 1,
    });
  });
  fc.assert(property, { seed: 7 });
});

test.for([
  [["--hold", "true"], "run", ["true"]],
  [["run", "doctor"], "run", ["doctor"]],
  [["--", "doctor"], "run", ["doctor"]],
  [["--quiet", "doctor", "--json"], "doctor", []],
  [["doctor", "--cluster"], "doctor", []],
  [["status", "--json"], "status", []],
  [["run", "help"], "run", ["help"]],
  [["--", "help"], "run", ["help"]],
  [["print-config", "--json", "--", "-x"], "print-config", ["-x"]],
])("%j is %s with the command %j", ([args, subcommand, argv]) => {
  expect(parseArguments(args)).toMatchObject({ subcommand, argv });
});

test.for([
  [["--node_rank=007"], ["nodeRank=007"]],
  [["--job-id", "1e5"], ["jobId=1e5"]],
  [["--hold=no"], ["hold=false"]],
  [["--no-hold"], ["hold=false"]],
  [["--skip-check", "shm", "--skip-check", "nccl"], ["skipCheck=shm,nccl"]],
])("%j gives %j", ([args, flags]) => {
  expect(flagsOf(args)).toEqual(flags);
});

test.for([
  [["--nnodes", "2", "x.py"], "--nnodes is not an option of trainagent; did you mean --nodes?"],
  [["--barier_timeout=1"], "did you mean --barrier-timeout?"],
  [["--port", "1"], "did you mean --master-port?"],
  [["--nproc_per_node", "1"], "did you mean --processes-per-node?"],
  [["--lr", "1"], /--lr is not an option of trainagent\n/],
  [["--nodes"], "--nodes has no value"],
  [["--nodes", "--hold"], "--nodes has no value"],
  [["--hold=maybe"], "true or false"],
  [["print-config", "--format", "xml"], "env, hostfile, accelerate"],
  [["--json", "x.py"], "print-config, doctor, status, stacks or report"],
  [["--cluster", "x.py"], "use it with doctor"],
  [["doctor", "--format", "env"], "--format has no meaning for doctor"],
  [["print-config", "--format", "env", "--json"], "format and json are mutually exclusive"],
  [["print-config", "--format", "env", "--format", "env"], "env, hostfile, accelerate"],
  [["-hold", "x.py"], "-hold is not an option of trainagent; did you mean --hold?"],
  [["--no-grace"], "--no-grace is not an option"],
  [["--get-yargs-completions"], "is not an option"],
])("%j is refused", ([args, message]) => {
  expect(() => parseArguments(args)).toThrow(message);
});

test.for(["help", "-h", "--help"])("%s lists the commands", (word) => {
  expect(parseArguments([word]).output).toMatch(/Commands:[^]*print-config[^]*doctor[^]*status/);
});

test.for(["help doctor", "doctor --help", "doctor -h"])("%s shows doctor's own help", (line) => {
  const { output } = parseArguments(line.split(" "));
  expect(output).toMatch(/^trainagent doctor \[OPTIONS\]/);
  for (const option of ["--cluster ", "--json ", "--skip-check "]) expect(output).toContain(option);
  expect(output).not.toMatch(/--format|--max-restarts/);
});
