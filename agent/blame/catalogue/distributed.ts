// Process groups: how ranks meet, and what they see of each other's faults.
import { LOOK_ELSEWHERE, type Signature } from "./signature.ts";

export const DISTRIBUTED: readonly Signature[] = [
  {
    id: "port-in-use",
    category: "config",
    pattern:
      /server socket has failed to (listen|bind)|EADDRINUSE|RuntimeError: Address already in use/i,
    sample: "code: -98, name: EADDRINUSE",
    meaning: "the master port is held by an old worker, or by another job on the host network",
    fix: "end that process, or choose another --master-port",
  },
  {
    id: "collective-mismatch",
    category: "code",
    pattern:
      /Detected mismatch between collectives|op\.preamble\.length <= op\.nbytes|Cannot apply desired operation due to shape mismatches/,
    sample: "what():  [enforce fail at pair.cc:1] op.preamble.length <= op.nbytes. 64 vs 8",
    meaning: "the ranks called different collectives, or the same one with different sizes",
    fix: "make every rank take the same branches, and pad tensors to one size before they are exchanged",
    isPermanent: true,
  },
  {
    id: "models-differ",
    category: "code",
    pattern:
      /DDP expects same model across all ranks|appears not to match (sizes|strides) of the same param/,
    sample:
      "RuntimeError: DDP expects same model across all ranks, but Rank 1 has 4 params, while rank 0 has 6",
    meaning:
      "the ranks built different models, or one of them never reached DDP's first collective",
    fix: "build the same model on every rank; if a rank is said to have 0 parameters, look for an earlier NCCL error",
  },
  {
    id: "group-missing",
    category: "code",
    pattern:
      /Default process group has not been initialized|initialize the default process group twice/,
    sample: "ValueError: Default process group has not been initialized",
    meaning: "the script uses the process group before it exists, or makes it twice",
    fix: "call init_process_group once, before any collective",
    isPermanent: true,
  },
  {
    id: "rank-variables",
    category: "config",
    pattern:
      /environment variable \w+ expected, but not set|KeyError: '(LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR)'/,
    sample: "KeyError: 'LOCAL_RANK'",
    meaning: "the script expects a launcher's variables, but was started without a launcher",
    fix: "give trainagent the script itself, as in `trainagent train.py`",
    isPermanent: true,
  },
  {
    id: "backend-missing",
    category: "config",
    pattern:
      /doesn't have (NCCL|MPI) built in|No backend type associated with device type|Tensors must be CUDA and dense/,
    sample: "RuntimeError: No backend type associated with device type cpu",
    meaning: "the process group's back end is missing, or does not take tensors of this device",
    fix: 'move the tensor to the device, or choose a back end that this PyTorch has, such as "cpu:gloo,cuda:nccl"',
    isPermanent: true,
  },
  {
    id: "gloo-address",
    category: "config",
    pattern: /Unable to find (address for|interface for)|ifa != nullptr/,
    sample:
      "RuntimeError: [enforce fail at device.cc:1] ifa != nullptr. Unable to find address for: eth9",
    meaning: "Gloo found no address on the interface that it was given",
    fix: "correct or unset GLOO_SOCKET_IFNAME",
  },
  {
    id: "gloo-interface",
    category: "network",
    pattern: /Gloo connectFullMesh failed/i,
    sample: "Gloo connectFullMesh failed with Connection refused",
    meaning:
      "Gloo could not reach the address that a peer gave: it is of the wrong interface, or that peer has ended or belongs to an earlier run",
    fix: "check GLOO_SOCKET_IFNAME; with a file:// init_method, delete the file that an earlier run left",
    isSecondary: true,
  },
  {
    id: "rendezvous-timeout",
    category: "network",
    pattern:
      /The client socket has timed out after|Timed out after \d+ seconds waiting for|RendezvousTimeoutError|Timed out initializing process group|connect\(\) timed out|DEADLINE_EXCEEDED: (Barrier timed out|Connect\(\))/i,
    sample: "The client socket has timed out after 900s",
    meaning: "the workers did not all reach node 0 in time",
    fix: "check the master's address and port, and DNS",
    isSecondary: true,
    isTimeout: true,
  },
  {
    id: "store-timeout",
    category: "unknown",
    pattern: /Socket Timeout|wait timeout after \d+ ?ms/,
    sample: "torch.distributed.DistStoreError: wait timeout after 5000ms, keys: /0",
    meaning: "a rank waited in vain for another to join a group or reach its first collective",
    fix: `${LOOK_ELSEWHERE} what the other ranks do before that point, such as loading data, or raise the time-out`,
    isSecondary: true,
    isTimeout: true,
  },
  {
    id: "first-collective-timeout",
    category: "network",
    pattern: /WorkNCCL\(SeqNum=1,.* ran for \d+ milliseconds before timing out/,
    sample: "WorkNCCL(SeqNum=1, OpType=ALLREDUCE) ran for 60001 milliseconds before timing out.",
    meaning:
      "a group's very first collective never ended: its devices can't reach each other, or some rank did not come to it",
    fix: "test the links with `trainagent doctor --cluster`; NCCL_P2P_DISABLE=1 or NCCL_IB_DISABLE=1 shows which kind is at fault",
    isSecondary: true,
    isTimeout: true,
  },
  {
    id: "collective-timeout",
    category: "unknown",
    pattern:
      /Watchdog caught collective operation timeout|Timed out waiting \d+ms for (send|recv)|dump signal due to a collective timeout|failed to pass monitoredBarrier|ran for \d+ milliseconds before timing out/i,
    sample: "[Rank 1] watchdog caught collective operation timeout: WorkNCCL",
    meaning: "a collective timed out: some rank is dead, hung or slow, often while it saves",
    fix: `${LOOK_ELSEWHERE} for a slow rank with --hang-timeout, or raise the time-out`,
    isSecondary: true,
    isTimeout: true,
  },
  {
    id: "watchdog-stuck",
    category: "unknown",
    pattern: /watchdog got stuck|ProcessGroupNCCL watchdog hang|Heartbeat monitor timed out/,
    sample: "ProcessGroupNCCL's watchdog got stuck for 60 seconds",
    meaning:
      "NCCL's watchdog could not run: a CUDA call hung, often while it waited for another rank",
    fix: `${LOOK_ELSEWHERE} where the ranks stand with --stall-timeout, or raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC`,
    isSecondary: true,
    isTimeout: true,
  },
  {
    id: "peer-gone",
    category: "network",
    pattern:
      /Connection closed by (remote )?peer|(gloo|nccl|c10d|Dist\w*Error).*(reset by peer|broken pipe|failed to recv|connection refused)|remote process exited|ncclRemoteError|NCCL communicator was aborted|retrieving ncclUniqueId|^RuntimeError: (Connection reset by peer|Broken pipe)|Rendezvous(Connection|Closed)Error|distributed service detected fatal errors|coordination.*heartbeat timeout/i,
    sample: "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:4",
    meaning: "the connection to another rank broke",
    fix: `${LOOK_ELSEWHERE} the network, and that no rank leaves the loop early`,
    isSecondary: true,
  },
  {
    id: "loader-stopped",
    category: "unknown",
    pattern: /DataLoader worker .* killed by signal: Terminated/i,
    sample: "DataLoader worker (pid 9) is killed by signal: Terminated.",
    meaning: "something sent SIGTERM to the data loader",
    fix: `${LOOK_ELSEWHERE} what else in the container sends signals`,
    isSecondary: true,
  },
];
