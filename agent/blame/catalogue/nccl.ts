// NCCL and RCCL, and the RDMA verbs below them.
import { LOOK_ELSEWHERE, type Signature } from "./signature.ts";

/** Where NCCL gives its own reason, a list of the usual ones would mislead. */
const HAS_REASON = /^Last error: /;

export const NCCL: readonly Signature[] = [
  {
    id: "nccl-interface",
    category: "config",
    pattern: /no socket interface found/i,
    sample: "Bootstrap : no socket interface found",
    meaning: "NCCL_SOCKET_IFNAME matches no interface",
    fix: "correct or unset it",
    isPermanent: true,
  },
  {
    id: "gpu-direct",
    category: "config",
    pattern: /ibv_reg_(dmabuf_)?mr\w* failed.*(Bad address|Invalid argument)/i,
    sample: "Call to ibv_reg_mr failed with error Bad address",
    meaning: "the adapter could not register GPU memory for GPUDirect RDMA",
    fix: "load nvidia-peermem on the host, or set NCCL_NET_GDR_LEVEL=LOC",
  },
  {
    id: "memlock",
    category: "config",
    // An old NCCL gives no reason, and its manual names this one.
    pattern: /ibv_(reg_mr|create_qp|create_cq)\w* failed(.*Cannot allocate memory|$)/i,
    sample: "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
    meaning: "RDMA may not lock enough memory",
    fix: "add the capability IPC_LOCK, or use --ulimit memlock=-1",
    isPermanent: true,
  },
  {
    id: "rdma-route",
    category: "network",
    pattern: /ibv_modify_qp failed.*(with 110\b|timed out)/i,
    sample: "Call to ibv_modify_qp failed with 110 Connection timed out",
    meaning: "the RDMA adapter found no route to a peer in time",
    fix: "check that the two adapters reach each other, as with ib_write_bw; where rails are not joined, set NCCL_CROSS_NIC=0",
  },
  {
    id: "rdma-adapter",
    category: "config",
    pattern: /ibv_modify_qp failed.*No such device/i,
    sample: "Call to ibv_modify_qp failed with 19 No such device",
    meaning: "NCCL chose an RDMA adapter that this container can't use",
    fix: "name the usable adapters in NCCL_IB_HCA; `trainagent doctor` lists them",
    isPermanent: true,
  },
  {
    id: "gid-index",
    category: "config",
    pattern:
      /ibv_modify_qp failed.*(with (22|61|101)\b|Invalid argument|No data available|Network is unreachable)/i,
    sample: "Call to ibv_modify_qp failed with 101",
    meaning: "the RoCE GID index is wrong, or there is no route",
    fix: "correct or unset NCCL_IB_GID_INDEX; `trainagent doctor` names the right one",
    isPermanent: true,
  },
  {
    id: "rdma-call",
    category: "network",
    pattern: /Call to ibv_\w+ failed/,
    sample: "Call to ibv_create_qp failed with error Invalid argument",
    meaning: "this node's RDMA adapter or its driver refused a call",
    fix: "see the host's kernel log, and the adapters in NCCL_IB_HCA; NCCL_IB_DISABLE=1 shows whether the job works without RDMA",
  },
  {
    id: "mixed-link-layers",
    category: "config",
    pattern: /Try selecting NICs of/i,
    sample: "Try selecting NICs of only one link type",
    meaning: "InfiniBand and RoCE ports are mixed",
    fix: "narrow NCCL_IB_HCA to one kind",
    isPermanent: true,
  },
  {
    id: "rdma-protection",
    category: "config",
    pattern: /Got completion .*((error |status=)4\b|LOC_PROT_ERR)/i,
    sample: "NET/IB: Got completion from peer 10.0.0.2<4> with status=4 opcode=0",
    meaning:
      "this node's adapter was refused access to memory, usually the GPU's because of ACS or the IOMMU",
    fix: "turn off PCIe ACS on the host and load nvidia-peermem, or set NCCL_NET_GDR_LEVEL=LOC",
    isPermanent: true,
  },
  {
    id: "nccl-no-network",
    category: "config",
    pattern: /network \S+ not found|Failed to initialize any NET plugin/i,
    sample: "NCCL WARN Error: network IB not found.",
    meaning: "the network that NCCL_NET names is not available in this container",
    fix: "give the container its RDMA devices and the plugin, or unset NCCL_NET",
    isPermanent: true,
  },
  {
    id: "nccl-ranks-differ",
    category: "config",
    pattern:
      /Message truncated : received \d+ bytes instead of|collective mismatch error|Mismatched NCCL version/i,
    sample: "NCCL WARN Message truncated : received 64 bytes instead of 32",
    meaning:
      "the ranks disagree on what they send: their collectives, NCCL versions or NCCL variables differ",
    fix: "give every node the same image and variables; TORCH_DISTRIBUTED_DEBUG=DETAIL compares the collectives",
  },
  {
    id: "nccl-peer-access",
    category: "config",
    pattern:
      /peer access is not supported between these two devices|peer mapping resources exhausted|failed to open CUDA IPC handle/i,
    sample: "Cuda failure 'peer access is not supported between these two devices'",
    meaning: "two GPUs of this node can't map each other's memory",
    fix: "let every worker see all of the node's GPUs, or set NCCL_P2P_DISABLE=1",
  },
  {
    id: "rdma-retries",
    category: "network",
    pattern: /Got completion .*((error |status=)12\b|\(12\))/i,
    sample: "NET/IB: Got completion from peer 10.0.0.2<4> with status=12 opcode=0",
    meaning: "RDMA ran out of retries: a bad link, congestion or a dead peer",
    fix: "check the port and NCCL_IB_TC, or raise NCCL_IB_TIMEOUT",
    isSecondary: true,
  },
  {
    id: "rdma-transfer",
    category: "network",
    pattern: /NET\/IB ?: Got completion .*(error|status)|NET\/OFI Request .* completed with error/i,
    sample: "NET/IB: Got completion from peer 10.0.0.2<4> with status=5 opcode=0",
    meaning: "an RDMA transfer failed: a link went down, or the peer's side failed first",
    fix: `${LOOK_ELSEWHERE} both nodes' ports with ibstat, and their kernel logs`,
    isSecondary: true,
  },
  {
    id: "nccl-unroutable",
    category: "network",
    pattern:
      /[Cc]onnect to (fe80:|169\.254\.)\S* failed : (?!Connection refused)|socket\w*Connect.*Network is unreachable/,
    sample: "socketStartConnect: Connect to fe80::9%eth1<4001> failed : No route to host",
    meaning: "NCCL chose an interface whose addresses the other nodes can't reach",
    fix: "set NCCL_SOCKET_IFNAME to the interface that joins the nodes",
    isPermanent: true,
    isSecondary: true,
  },
  {
    id: "nccl-connect",
    category: "network",
    pattern:
      /socket(Start|Poll)Connect|NCCL WARN .*[Cc]onnect to \S+ failed|Last error: Connect to \S+ failed/,
    sample: "socketPollConnect: Connect to 10.0.0.2<4001> returned 113(No route to host)",
    meaning: "NCCL could not connect to a peer: a wrong interface, a firewall or a dead peer",
    fix: `${LOOK_ELSEWHERE} NCCL_SOCKET_IFNAME, and that the nodes reach each other on all ports`,
    isSecondary: true,
  },
  {
    id: "nccl-cuda",
    category: "unknown",
    pattern: /ncclUnhandledCudaError|NCCL.*unhandled cuda error/,
    sample: "ncclUnhandledCudaError: Call to CUDA function failed.",
    meaning:
      "a CUDA call inside NCCL failed, often for lack of device memory or through a driver that does not fit",
    fix: "run with NCCL_DEBUG=WARN to see which call",
    isGeneral: true,
    ask: "devices",
  },
  {
    id: "nccl-usage",
    category: "config",
    pattern: /ncclInvalid(Usage|Argument)|NCCL.*invalid (usage|argument)/,
    unless: HAS_REASON,
    sample: "RuntimeError: NCCL error in: c10d.cpp:1, invalid usage, NCCL version 2.9.9",
    meaning: "NCCL refused a call, most often because two ranks use one GPU",
    fix: "select the device by LOCAL_RANK before the first collective; NCCL_DEBUG=WARN shows the reason",
    isGeneral: true,
  },
  {
    id: "nccl-system",
    category: "unknown",
    pattern:
      /nccl(System|Internal)Error|NCCL.*(unhandled system|internal) error|NCCL WARN NET\/OFI/i,
    unless: HAS_REASON,
    sample: "RuntimeError: NCCL Error 2: unhandled system error",
    meaning:
      "a system call inside NCCL failed: the network interface, RDMA or /dev/shm are the usual places",
    fix: "run with NCCL_DEBUG=WARN to see which call; `trainagent doctor --cluster` tests them",
    isGeneral: true,
  },
];
