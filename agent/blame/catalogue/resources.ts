// Memory, and the limits that the kernel sets.
import type { Signature } from "./signature.ts";

export const RESOURCES: readonly Signature[] = [
  {
    id: "out-of-memory",
    category: "resources",
    meaning: "out of memory: the kernel killed a process at the container's limit",
    fix: "raise resources.limits.memory, or use fewer loader workers",
    isPermanent: true,
  },
  {
    id: "device-memory",
    category: "resources",
    pattern:
      /(CUDA|NPU|HIP|XPU)( error:)? out of memory|Cuda failure (\d+ )?'out of memory'|\[(CUDA|HIP)\]: .{0,20}out of memory|CUDA_ERROR_OUT_OF_MEMORY|(cuda|hip)Error(MemoryAllocation|OutOfMemory)|cuda runtime error \(2\)|Failed to CUDA calloc|RESOURCE_EXHAUSTED: .*(out of memory|allocat)|OOM when allocating tensor|Out of memory error on GPU|\b(EL0004|EI0011)\b|error code( is|:) ?2070(01|18)\b/i,
    sample: "RuntimeError: NPU out of memory. Tried to allocate 2 GiB",
    meaning: "the device's memory is full",
    fix: "use a smaller batch, activation checkpointing or sharding; look for leftover processes",
    isPermanent: true,
  },
  {
    id: "kv-cache-memory",
    category: "resources",
    pattern:
      /No available memory for the cache blocks|KV cache is needed, which is larger than|larger than the maximum number of tokens that can be stored in KV cache|less than desired GPU memory utilization/,
    sample: "ValueError: No available memory for the cache blocks.",
    meaning: "the inference engine has too little device memory for its cache",
    fix: "change gpu_memory_utilization, lower max_model_len, or offload the trainer's weights",
  },
  {
    id: "shared-memory",
    category: "resources",
    pattern:
      /bus error encountered in worker|killed by signal: Bus error|failed to extend \/dev\/shm|shared memory.*No space left|unable to (write to|allocate shared memory\(shm\) for) file <\/torch_|Error while creating shared memory segment|No space left on device: '\/dev\/shm\/|NCCL WARN .*posix_fallocate failed/i,
    raisedIn: {
      frame: /multiprocessing\/(synchronize|shared_memory)\.py/,
      error: /No space left on device/,
    },
    sample: "ERROR: Unexpected bus error encountered in worker.",
    meaning: "/dev/shm is too small",
    fix: "mount `emptyDir: {medium: Memory, sizeLimit: 8Gi}` at /dev/shm, or use --shm-size 8g",
    isPermanent: true,
  },
  {
    id: "ray-memory",
    category: "resources",
    pattern: /killed due to the node running low on memory|ObjectStoreFullError/,
    sample:
      "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
    meaning: "Ray ended a task because the node's memory was nearly full",
    fix: "give the node more memory or offload less to it; if the use grows with the steps, look for a leak",
  },
  {
    id: "host-memory",
    category: "resources",
    pattern:
      /DefaultCPUAllocator: (can't allocate|not enough) memory|\[Errno 12\]|^[\w.]*(?<!OutOf)MemoryError\b|std::bad_alloc|unable to mmap .*Cannot allocate memory/,
    sample: "OSError: [Errno 12] Cannot allocate memory",
    meaning: "the host refused a request for memory",
    fix: "use fewer loader workers, or load less at once; if the size asked for is absurd, check the shapes; for mmap, raise vm.max_map_count",
  },
  {
    id: "open-files",
    category: "resources",
    pattern: /Too many open files|received 0 items of ancdata/,
    sample: "RuntimeError: received 0 items of ancdata",
    meaning:
      "the process ran out of file descriptors, often through tensors that it keeps from a data loader",
    fix: 'raise `ulimit -n`, clone the tensors that you keep, or call torch.multiprocessing.set_sharing_strategy("file_system")',
  },
  {
    id: "process-limit",
    category: "resources",
    pattern:
      /can't start new thread|Thread creation failed|pthread_create failed|fork: (retry: )?Resource temporarily unavailable/,
    sample: "RuntimeError: can't start new thread",
    meaning: "the container may start no more threads or processes",
    fix: "use fewer loader workers and a lower OMP_NUM_THREADS, or raise the pod's PID limit and `ulimit -u`",
  },
  {
    id: "loader-killed",
    category: "resources",
    pattern: /DataLoader worker .* killed by signal: Killed/,
    sample: "RuntimeError: DataLoader worker (pid 31) is killed by signal: Killed.",
    meaning: "a data loader's worker got SIGKILL, usually for lack of host memory",
    fix: "use fewer loader workers or a lower prefetch_factor, or give the node more memory",
    ask: "memory",
  },
  {
    id: "helper-died",
    category: "resources",
    pattern:
      /subprocesses has abruptly died|BrokenProcessPool|ActorDiedError|RayActorError|WorkerCrashedError|EngineDeadError|ProcessExitedException: .*SIGKILL/,
    sample: "RuntimeError: One of the subprocesses has abruptly died during map operation.",
    meaning: "a process that worked for this one died, often for lack of host memory",
    fix: "look above for that process's own error; if there is none, use fewer processes or more memory",
    isGeneral: true,
    ask: "memory",
  },
];
