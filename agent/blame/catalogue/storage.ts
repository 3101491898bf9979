// File systems.
import type { Signature } from "./signature.ts";

export const STORAGE: readonly Signature[] = [
  {
    id: "disk-full",
    category: "storage",
    pattern: /No space left on device|Disk quota exceeded|Not enough (free )?disk space\. Needed/i,
    sample: "OSError: [Errno 122] Disk quota exceeded",
    meaning: "a disk is full",
    fix: "free some space, and don't trust the newest checkpoint",
    isPermanent: true,
  },
  {
    id: "stale-file",
    category: "storage",
    pattern: /Stale (NFS )?file handle/i,
    sample: "OSError: [Errno 116] Stale file handle",
    meaning:
      "a file on a network volume was replaced or deleted by another node while this one used it",
    fix: "keep caches such as TRITON_CACHE_DIR on a local disk, and let only one rank write each file",
  },
  {
    id: "io-error",
    category: "storage",
    pattern:
      /Input\/output error|Transport endpoint is not connected|Remote I\/O error|Cannot send after transport endpoint shutdown|\[Errno (112|117)\]/,
    // Sockets and RDMA fail with the same words.
    unless: /Call to \w+ failed|NCCL WARN|gloo\/transport|DistNetworkError/,
    sample: "OSError: [Errno 5] Input/output error: '/mnt/set/7.bin'",
    meaning: "a disk or a network volume failed a read or a write",
    fix: "check the volume's server and this host's mount of it",
  },
  {
    id: "read-only",
    category: "storage",
    pattern: /Read-only file system/,
    sample: "OSError: [Errno 30] Read-only file system: '/models/out'",
    meaning: "the script writes to a volume that is mounted read-only",
    fix: "write elsewhere (for caches, set HF_HOME or XDG_CACHE_HOME), or mount it without readOnly",
  },
  {
    id: "write-failed",
    category: "storage",
    pattern:
      /PytorchStreamWriter failed writing file|inline_container\.cc.*unexpected pos|basic_ios::clear: iostream error|RuntimeError: File .* cannot be opened|OSError: .*\d+ requested and \d+ written/,
    sample: "RuntimeError: [enforce fail at inline_container.cc:9] . unexpected pos 640 vs 512",
    meaning:
      "a file could not be written; a full disk or quota is the usual reason, and a failing volume the next",
    fix: "check the volume's free space, quota and permissions, and don't trust the newest checkpoint",
    ask: "disk",
  },
  {
    id: "file-race",
    category: "code",
    pattern:
      /\[Errno 39\]|\[Errno 17\] File exists|\[Errno 2\] No such file or directory: '[^']*' -> '/,
    sample: "OSError: [Errno 39] Directory not empty: 'out/step-4'",
    meaning:
      "a file or folder was not as the script expected when it made, moved or removed it; often several ranks do that at once",
    fix: "let one rank do it, behind a barrier, and use exist_ok=True; remove what an earlier run left",
  },
  {
    id: "file-lock",
    category: "storage",
    pattern:
      /No locks available|unable to lock file|file lock .* could not be acquired|database is locked|FileSystem does not appear to support flock/i,
    sample: "OSError: [Errno 37] No locks available",
    meaning: "a file could not be locked, as is common on network volumes",
    fix: "keep caches and databases on a local disk; for HDF5, set HDF5_USE_FILE_LOCKING=FALSE",
  },
  {
    id: "permission",
    category: "config",
    pattern: /PermissionError: |Permission denied/,
    sample: "PermissionError: [Errno 13] Permission denied: '/.cache'",
    meaning: "the container's user may not use that file or folder",
    fix: "give the user access (`securityContext: {fsGroup: GID}`), or set HOME and the output to a writable folder",
    isGeneral: true,
  },
  {
    id: "file-missing",
    category: "config",
    pattern:
      /FileNotFoundError: |(NotA|IsA)DirectoryError: |Parent directory .* does not exist|can't open file .*No such file/,
    sample: "FileNotFoundError: [Errno 2] No such file or directory: 'train.json'",
    meaning: "a path does not lead to the file or folder that the script expects on this node",
    fix: "check the path and the working folder, and that every node mounts the volume",
    isGeneral: true,
  },
];
