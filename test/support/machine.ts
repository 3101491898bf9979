import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import os from "node:os";
import path from "node:path";

export const inProject = (...parts) => path.resolve(import.meta.dirname, "../..", ...parts);
export const fixture = (name) => inProject("test/fixtures", name);

const hasExecutable = existsSync(inProject("dist/trainagent"));
export const AGENT = inProject(hasExecutable ? "dist/trainagent" : "dist/trainagent.cjs");
export const SYSTEM_PATH = `/usr/sbin:/usr/bin:/sbin:/bin:${path.dirname(process.execPath)}`;

const launchers = process.env.LAUNCHERS_DIR ?? `${os.homedir()}/.cache/trainagent/launchers`;

/** The environment in which the real launchers of `torch` or `deepspeed` run on CPU. */
export const launcherEnv = (name) => ({
  PATH: `${launchers}/${name}/bin:${path.dirname(AGENT)}:${SYSTEM_PATH}`,
  GLOO_SOCKET_IFNAME: "lo",
  OMP_NUM_THREADS: "1",
  PYTHONDONTWRITEBYTECODE: "1",
});

export const pythonOf = (version) => `${launchers}/python-${version}/bin/python`;
export const TORCH_FOR_DEBIAN = `${launchers}/torch-3.11/lib`;
export const OLD_GLIBC = `${launchers}/glibc-2.17/x86_64-conda-linux-gnu/sysroot/lib64`;
export const MUSL = "/lib/ld-musl-x86_64.so.1";
export const COREDNS = `${launchers}/coredns/bin/coredns`;

const works = (program, ...args) =>
  spawnSync(program, args, { env: { PATH: SYSTEM_PATH } }).status === 0;

const NEEDS = {
  pytorch: {
    isMet: () => ["torch", "deepspeed"].every((name) => existsSync(`${launchers}/${name}/.ready`)),
    remedy: "PyTorch: run test/support/install-launchers.sh (needs micromamba and 3.5 GB)",
  },
  "pytorch-2.10": {
    isMet: () => existsSync(`${launchers}/torch-2.10/bin/torchrun`),
    remedy: "PyTorch 2.10: run test/support/install-launchers.sh (needs micromamba)",
  },
  workloads: {
    isMet: () => existsSync(`${launchers}/workloads/.ready`),
    remedy: "transformers and Lightning: run test/support/install-launchers.sh (needs micromamba)",
  },
  pythons: {
    isMet: () => ["3.8", "3.11", "newest"].every((version) => existsSync(pythonOf(version))),
    remedy:
      "Python 3.8, 3.11 and the newest: run test/support/install-launchers.sh (needs micromamba)",
  },
  "cpython-tests": {
    isMet: () => ["/usr/lib/python3.11/test/test_gc.py", TORCH_FOR_DEBIAN].every(existsSync),
    remedy:
      "CPython's tests: install libpython3.11-testsuite, and run test/support/install-launchers.sh",
  },
  compiler: {
    isMet: () => works("g++", "--version"),
    remedy: "g++, for torch.compile: install the g++ package",
  },
  coredns: {
    isMet: () => existsSync(COREDNS),
    remedy: "CoreDNS: run test/support/install-launchers.sh (needs micromamba)",
  },
  prometheus: {
    isMet: () => works("promtool", "--version"),
    remedy: "Prometheus and promtool: install the prometheus package",
  },
  "other-libcs": {
    isMet: () => [OLD_GLIBC, MUSL, "/bin/bash-static", "/bin/busybox"].every(existsSync),
    remedy:
      "glibc 2.17 and musl: run test/support/install-launchers.sh, and install the packages musl, bash-static and busybox-static",
  },
  root: {
    isMet: () => works("unshare", "--net", "--pid", "--fork", "--mount-proc", "ip", "link"),
    remedy: "root: run the tests as root, with util-linux and iproute2 installed",
  },
  firewall: {
    isMet: () => works("unshare", "--net", "iptables", "--list"),
    remedy: "iptables: install the iptables package",
  },
  loop: {
    isMet: () => works("losetup", "--find") && works("mkfs.ext4", "-V"),
    remedy: "a loop device and mkfs.ext4: install e2fsprogs, or use docker run --privileged",
  },
  fuse: {
    isMet: () => existsSync("/dev/fuse"),
    remedy: "/dev/fuse: load the fuse module, or use docker run --device /dev/fuse",
  },
  executable: {
    isMet: () => hasExecutable,
    remedy: "dist/trainagent: use a Linux Node from nodejs.org",
  },
  python: {
    isMet: () => works("python3", "-V"),
    remedy: "/usr/bin/python3: install the python3 package",
  },
  terminal: {
    isMet: () => works("script", "--version"),
    remedy: "script(1): install bsdutils or util-linux",
  },
};

/** Skips the test unless the machine has all that is named. */
export function needs(context, ...names) {
  for (const name of names) context.skip(!NEEDS[name].isMet(), NEEDS[name].remedy);
}
