// The CUDA and ROCm runtimes, and their libraries.
import type { Signature } from "./signature.ts";

export const GPUS: readonly Signature[] = [
  {
    id: "shared-device",
    category: "config",
    pattern:
      /Duplicate GPU detected|Multiple Ranks are using the same GPU|invalid device ordinal|device >= 0 && device < num_gpus/i,
    sample: "Duplicate GPU detected : rank 0 and rank 1",
    meaning: "there are more workers than devices, or the script ignores LOCAL_RANK",
    fix: "match --processes-per-node to the visible devices, and select the device by LOCAL_RANK",
    isPermanent: true,
  },
  {
    id: "device-lost",
    category: "hardware",
    pattern: /fallen off the bus|GPU requires reset|GPU is lost|\bXid( \(.*?\))?:? (79|119)\b/i,
    sample: "GPU has fallen off the bus",
    meaning: "a GPU is lost, or its firmware hangs",
    fix: "reboot its machine, and run the job on another",
    isPermanent: true,
  },
  {
    id: "device-fault",
    category: "hardware",
    pattern:
      /uncorrectable (ECC|NVLink) error|ECC_UNCORRECTABLE|ECCNotCorrectable|\bXid( \(.*?\))?:? (48|64|74|94|95)\b|MULTI BIT ECC ERROR|\bUCE ERROR|\b(HCCS|UB) LINK ERROR/i,
    sample: "NVRM: Xid (PCI:0000:3b:00): 48, pid=7",
    meaning: "a device's memory or link is faulty",
    fix: "reset the device or drain its machine, and run the job on another",
    isPermanent: true,
    ask: "devices",
  },
  {
    id: "peer-memory-access",
    category: "unknown",
    pattern: /Invalid access of peer GPU memory/,
    sample:
      "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
    meaning:
      "a GPU could not reach another's memory: an NVLink fault, or that GPU's process had ended",
    fix: "look for Xid lines in the host's kernel log; NCCL_P2P_DISABLE=1 shows whether the link is at fault",
    ask: "devices",
  },
  {
    id: "device-hang",
    category: "hardware",
    pattern: /HW Exception by GPU|GPU Hang|launch timed out and was terminated/,
    sample: "HW Exception by GPU node-4 (Agent handle: 0x1) reason :GPU Hang",
    meaning: "a kernel did not end, and the driver stopped it or reset the GPU",
    fix: "see the host's kernel log; if it is always this machine, drain it",
    ask: "devices",
  },
  {
    id: "index-out-of-range",
    category: "data",
    pattern:
      /Assertion .(srcIndex < srcSelectDimSize|ind >= ?0 && ind < ind_dim_size|(cur_target|t) >= 0 && (cur_target|t) < n_classes)|Assertion .*index out of bounds|IndexError: (index out of range in self|Target -?\d+ is out of bounds)|Class values must be smaller than num_classes/,
    sample:
      "Loss.cu:9: block: [0,0,0], thread: [3,0,0] Assertion `t >= 0 && t < n_classes` failed.",
    meaning:
      "an index is outside its table: a token id, a position or a label is too large or negative",
    fix: "check the ids against the vocabulary, the length against the model's limit, and the labels against the classes",
    isPermanent: true,
  },
  {
    id: "illegal-access",
    category: "unknown",
    pattern:
      /illegal memory access|CUDA_ERROR_ILLEGAL_ADDRESS|misaligned address|an illegal instruction was encountered|Memory access fault by GPU|HSA_STATUS_ERROR_(EXCEPTION|MEMORY_(APERTURE_VIOLATION|FAULT))|\bXid( \(.*?\))?:? (13|31)\b|device-side assert triggered/i,
    sample: "NCCL watchdog: CUDA error: an illegal memory access was encountered",
    meaning: "a kernel failed, usually through a bug or bad input",
    fix: "run again with CUDA_LAUNCH_BLOCKING=1 (on ROCm, AMD_SERIALIZE_KERNEL=3) to see which",
    ask: "devices",
  },
  {
    id: "launch-failure",
    category: "unknown",
    pattern: /unspecified launch failure|CUDA_ERROR_LAUNCH_FAILED/,
    sample: "RuntimeError: CUDA error: unspecified launch failure",
    meaning: "a kernel broke off, through a bug in it or a failing GPU",
    fix: "if it is always this machine, look for Xid lines in its kernel log; otherwise run with CUDA_LAUNCH_BLOCKING=1",
    ask: "devices",
  },
  {
    id: "fabric-manager",
    category: "config",
    pattern:
      /Error 802: system not yet initialized|(CUDA error:|Cuda failure.{0,6}) ?'?system not yet initialized/i,
    sample: "Error 802: system not yet initialized",
    meaning: "NVIDIA's Fabric Manager is down, still starting, or of another version",
    fix: "start it on the host, in the driver's version",
  },
  {
    id: "image-mismatch",
    category: "config",
    pattern:
      /no kernel image is available|driver on your system is too old|driver version is insufficient|PTX was compiled with an unsupported toolchain|unsupported display driver \/ cuda driver combination|forward compatibility was attempted|Driver\/library version mismatch|device kernel image is invalid|hipErrorNoBinaryForGpu|HIP error: invalid device function|rocBLAS error: Cannot read .*TensileLibrary/i,
    sample: "CUDA error: no kernel image is available for execution",
    meaning: "the image does not fit the GPU or its driver",
    fix: "use an image built for this GPU, or a newer driver",
    isPermanent: true,
  },
  {
    id: "no-device",
    category: "config",
    pattern:
      /no (CUDA|ROCm)-capable device|No (CUDA|HIP) GPUs are available|Found no NVIDIA driver|Torch not compiled with (CUDA|ROCm) enabled|ProcessGroupNCCL is only supported with GPUs|No supported gpu backend found|doesn't support bf16\/gpu(?!.*Ampere)/i,
    sample: "RuntimeError: No CUDA GPUs are available",
    meaning: "the process sees no GPU, or its PyTorch is built without support for one",
    fix: "give the container its devices, and check the visibility variable and the PyTorch build",
    isPermanent: true,
  },
  {
    id: "nvml-missing",
    category: "config",
    pattern:
      /Failed to open libnvidia-ml\.so|libnvidia-ml\.so\S*: cannot open|NVML Shared Library Not Found/,
    sample: "Last error: Failed to open libnvidia-ml.so.1",
    meaning: "the driver's management library, which comes from the host, is not in the container",
    fix: "add `utility` to NVIDIA_DRIVER_CAPABILITIES, or add the library's folder to LD_LIBRARY_PATH",
    isPermanent: true,
  },
  {
    id: "device-busy",
    category: "resources",
    pattern: /device\(s\) is\/are busy or unavailable|devices are busy or unavailable/,
    sample: "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    meaning: "another process holds a GPU that is in exclusive mode, or the GPU is being reset",
    fix: "end that process, and let each worker use only the device of its LOCAL_RANK",
  },
  {
    id: "cuda-after-fork",
    category: "code",
    pattern: /Cannot re-initialize (CUDA|NPU|XPU) in forked subprocess/,
    sample: "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
    meaning: "a forked process, usually a data loader's worker, uses the device",
    fix: 'keep the dataset\'s tensors on the CPU, or use the "spawn" start method',
    isPermanent: true,
  },
  {
    id: "old-gpu",
    category: "config",
    pattern:
      /only supports Ampere GPUs or newer|[Bb]f(loat)?16 is only supported on GPUs with|does not support bfloat16|doesn't support bf16.*Ampere|tf32 requires Ampere|compute capability .* required for FP8|requires \.target sm_\d+ or higher/,
    sample: "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
    meaning:
      "this GPU lacks a feature that the settings ask for, such as bf16, FP8 or FlashAttention",
    fix: "use fp16 or fp32 and the sdpa attention, or newer GPUs",
    isPermanent: true,
  },
  {
    id: "kernel-too-large",
    category: "config",
    pattern: /out of resource: .*Required: \d+|too many resources requested for launch/,
    sample: "OutOfResources: out of resource: shared memory, Required: 9000, Hardware limit: 8000.",
    meaning: "a kernel needs more shared memory or registers than this GPU has",
    fix: "lower the kernel's block sizes or num_stages, or use another implementation",
    isPermanent: true,
  },
  {
    id: "nvls",
    category: "config",
    pattern: /Failed to bind NVLink SHARP|transport\/nvls\.cc.*Cuda failure/,
    sample: "box:7:9 [0] transport/nvls.cc:5 NCCL WARN Cuda failure 1 'invalid argument'",
    meaning: "NCCL could not set up NVLink SHARP, which needs a healthy Fabric Manager",
    fix: "restart the host's Fabric Manager, or set NCCL_NVLS_ENABLE=0",
  },
  {
    id: "driver-failed",
    category: "unknown",
    pattern:
      /CUDA (error: unknown error|unknown error|driver initialization failed|error: initialization error)|Cuda failure (999 )?'unknown error'|CUDA_ERROR_UNKNOWN|Unexpected error from cudaGetDeviceCount|Failed to initialize NVML|nvmlInit\w*\(\) failed/i,
    sample: "RuntimeError: CUDA driver initialization failed",
    meaning: "the GPU's driver failed a call without saying why",
    fix: "run nvidia-smi in the container, and see the host's kernel log; if it is NCCL's call, try NCCL_CUMEM_HOST_ENABLE=0",
    ask: "devices",
  },
  {
    id: "gpu-library-start",
    category: "resources",
    pattern:
      /(CU|HIP)(BLAS|DNN|SOLVER|SPARSE|FFT)_(STATUS_)?(ALLOC_FAILED|NOT_INITIALIZED)|Unable to find a valid cuDNN algorithm|unable to find an engine to execute|HSA_STATUS_ERROR_OUT_OF_RESOURCES/,
    sample: "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
    meaning:
      "a GPU library could not start: the device's memory is nearly full, an earlier kernel failed, or its version does not fit",
    fix: "use a smaller batch; if that does not help, run with CUDA_LAUNCH_BLOCKING=1, and look for a second CUDA on LD_LIBRARY_PATH",
    isGeneral: true,
  },
  {
    id: "gpu-library",
    category: "unknown",
    pattern:
      /(CU|HIP)(BLAS|DNN|SOLVER|SPARSE|FFT)_(STATUS_)?[A-Z]+|cuBLAS Error|cuDNN (Frontend )?error|miopenStatus\w+|rocblas_status_/i,
    sample: "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`",
    meaning: "a call to a GPU library failed, which often only reports an earlier kernel's fault",
    fix: "run with CUDA_LAUNCH_BLOCKING=1 to see the first fault; check the shapes and types, and the library's version",
    isGeneral: true,
    ask: "devices",
  },
  {
    id: "kernel-arguments",
    category: "code",
    pattern:
      /(CUDA|HIP)( error|\]): invalid (configuration )?argument|^Error invalid configuration argument at line/,
    sample: "RuntimeError: CUDA error: invalid configuration argument",
    meaning:
      "a kernel was started with sizes or arguments that it does not take, as for an empty or a huge tensor",
    fix: "run with CUDA_LAUNCH_BLOCKING=1, and check that call's shapes",
    isGeneral: true,
  },
];
