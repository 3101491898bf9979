// What release.test.ts asks. The lists are written out, so that they don't follow the source.

export const SETTINGS = {
  nodes: 2,
  "node-rank": 1,
  "processes-per-node": 3,
  "master-addr": "a",
  "master-port": 1234,
  hosts: "a,b",
  service: "svc",
  platform: "generic",
  "job-id": "job",
  launcher: "DeepSpeed",
  accelerator: "cpu",
  bypass: "no",
  "accelerate-config": "a.yaml",
  command: "echo 'a b'",
  "hostfile-path": "hosts",
  "work-dir": "work",
  dotenv: "a.env",
  "env-script": "a.sh",
  config: "c.yaml",
  "barrier-timeout": "1h",
  "peer-timeout": "off",
  "token-file": "token",
  "skip-check": "shm,nccl",
  strict: "on",
  "check-path": "/a,/b",
  "probe-timeout": "1.5m",
  "round-timeout": "500ms",
  grace: 90,
  "max-restarts": 3,
  "hang-timeout": "10m",
  "progress-pattern": "loss=\\d",
  hold: 1,
  "hold-on-failure": "true",
  "log-dir": "logs",
  "log-format": "text",
  "metrics-port": 9000,
  quiet: "yes",
  root: ".",
};

export const SPELLINGS = [
  ...[
    ["--max_restarts", "007", "--holdOnFailure", "--JOB-ID=1e5", "--logdir", "a b"],
    ["--hold", "true"],
    ["--hold=YES", "--strict=0", "--no-quiet", "--no-hold_on_failure", "false"],
    ["--hold", "--no-hold"],
    ["--skip-check", "shm", "--skip-check=nccl", "--grace", "5", "--grace", "5s"],
    ["--job-id", "-x", "--log-dir=--y", "--work-dir", "a=b", "--service", "doctor"],
    ["--job-id", " padded ", "--log-dir", "'quoted'", '--work-dir="quoted"'],
    ["--", "--hold", "--", "x"],
    ["echo", "--help", "1e-05", "--hold"],
    ["doctor"],
    ["--grace", "5", "--grace", "6"],
    ["--grace"],
    ["--grace="],
    ["--grace", "--hold"],
    ["--no-grace"],
    ["--no-hold=true"],
    ["--hold=maybe"],
    ["--launcher", "mpirun"],
    ["--nnodes", "2"],
    ["-x"],
    ["--json", "--format", "env"],
    ["--format", "xml"],
    ["--cluster"],
  ].map((args) => ["print-config", ...args]),
  ["--hold", "print-config", "--no-quiet", "--json=false", "true"],
  ["--json", "true"],
  ["--format", "env", "true"],
  ["doctor", "true"],
  ["status", "true"],
];

const CONFIG = "# note\nmax_restarts: '3'\n\nHold: yes\nlog-dir: /日志\nskip-check: [shm, nccl]\n";
const DOTENV = "# note\nexport TRAINAGENT_MAX_RESTARTS='3'\n\nTRAINAGENT_HOLD = yes\nA=/日志\n";
const TEMPLATE = "distributed_type: MULTI_GPU\nmixed_precision: no\nnote: /日志\n";

const inGbk = (text) => Buffer.from(text.replace("日志", "\xc8\xd5\xd6\xbe"), "latin1");
const FORMS = {
  "UTF-8": (text) => text,
  "a BOM": (text) => `\ufeff${text}`,
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  CR: (text) => text.replaceAll("\n", "\r"),
  "a leading ---": (text) => `---\n${text}`,
  "no last line end": (text) => text.trimEnd(),
  "no-break spaces": (text) => text.replace(/(?<=[:=]) /g, "\u00a0"),
  "UTF-16": (text) => Buffer.from(`\ufeff${text}`, "utf16le"),
  "UTF-16 without a BOM": (text) => Buffer.from(text, "utf16le"),
  "big-endian UTF-16": (text) => Buffer.from(`\ufeff${text}`, "utf16le").swap16(),
  "big-endian UTF-16 without a BOM": (text) => Buffer.from(text, "utf16le").swap16(),
  GBK: inGbk,
  "UTF-8 under a GBK comment": (text) => Buffer.concat([inGbk("# 日志\n"), Buffer.from(text)]),
  "a BOM before GBK": (text) => Buffer.concat([Buffer.from("\ufeff"), inGbk(text)]),
};
const KINDS = { "--config": CONFIG, "--dotenv": DOTENV, "--accelerate-config": TEMPLATE };

const ENV_FILES = {
  comments: "A=job#3\nB=1 # one\nC= # none\nD='a # b' # c\nE=#f\n  # G=1",
  quotes: `A=it's\nB="1\\n2"\nC='1\\n2'\nD=\`x y\`\nE="two\nlines"\nF=" x "\nG=a"b"`,
  "a shell's escapes": 'A="a\\$b \\`c\\` \\\\n \\"d\\""\nB=a\\$b\nC=\'a\\\'b\'',
  "bash's declarations": 'declare -x OLDPWD\ndeclare -x A="{\\"k\\": 1}"\nexport B\nexport  C=1',
  colons: "A: 1\nB:\nC = 2\nD=\nE=a=b",
  "a variable twice": "A=1\nA=2",
  "the output of env": "HOSTNAME=pod\nPATH=/bin\nA=x\"y\nB=1\nmore\nC='q' # c\nD=a#b",
  "a bad line": "A=1\nTRAINAGENT_NODES 2",
  "an open quote": 'A="open\nB=1',
  "several exports in a line": "export A=1 B=2",
  "a rank twice": "RANK=0\nRANK=1",
};

export const FILES = Object.fromEntries([
  ...Object.entries(KINDS).flatMap(([flag, text]) =>
    Object.entries(FORMS).map(([form, write]) => [`${form} (${flag})`, [flag, write(text)]]),
  ),
  ...Object.entries(ENV_FILES).map(([name, text]) => [name, ["--dotenv", text]]),
  ["JSON", ["--accelerate-config", '{"distributed_type": "FSDP", "machine_rank": ${RANK}}']],
  ["a command of one line", ["--config", "command: train.py --name 'a b'\ngrace: ~"]],
]);

const VOLCANO = { VC_TASK_INDEX: 1, VC_WORKER_HOSTS: "vj-worker-0.vj,vj-worker-1.vj" };
const ELASTIC = { PET_NNODES: "1:4", PET_RDZV_BACKEND: "c10d", PET_RDZV_ENDPOINT: "head:1234" };

export const COMMANDS = {
  "a bare script": [["--launcher=torchrun", "train.py", "--lr", "1e-05"], VOLCANO],
  accelerate: [["accelerate", "launch", "--gpu_ids", "1", "train.py"], VOLCANO],
  deepspeed: [["deepspeed", "train.py"], VOLCANO],
  direct: [["--launcher=direct", "train.py"], VOLCANO],
  "a shell script": [["sh", "run.sh"], VOLCANO],
  "an elastic job": [["torchrun", "train.py"], ELASTIC],
};

/** Node 1 runs the line, and node 0 waits to be stopped. */
const onNode1 = (line) => (rank) => ["sh", "-c", rank === 1 ? line : "exec sleep 1000"];

export const ENDINGS = {
  alone: {
    success: [["true"]],
    "the command's own code": [["sh", "-c", "exit 42"]],
    "a signal": [["sh", "-c", "kill -KILL $$"]],
    "no command": [[]],
    "a folder": [["./bin"]],
    "a missing program": [["no-such-program"]],
    "a failed check": [["--accelerator=ascend", "true"]],
    "doctor's failure": [["doctor", "--accelerator=ascend"]],
    "a peer that never comes": [
      ["--barrier-timeout=100ms", "true"],
      { RANK: 1, WORLD_SIZE: 2, MASTER_ADDR: "127.0.0.1", MASTER_PORT: 1 },
    ],
  },
  together: {
    success: () => ["true"],
    "a failure": onNode1("echo 'RuntimeError: CUDA out of memory' >&2; exit 42"),
    "a restart": (rank) => ["--max-restarts=1", ...onNode1("kill -SEGV $$")(rank)],
    "a stop": onNode1("kill -TERM $PPID; exec sleep 1000"),
    "a lost node": (rank) => ["--peer-timeout=3", ...onNode1("kill -KILL $PPID")(rank)],
    "a hang": () => ["--hang-timeout=1", "sleep", "1000"],
    "a disagreement": (rank) => [`--processes-per-node=${rank + 1}`, "true"],
  },
};
