// What is installed in the image, and what is built at run time.
import type { Signature } from "./signature.ts";

export const INSTALLATION: readonly Signature[] = [
  {
    id: "binary-mismatch",
    category: "config",
    pattern:
      /undefined symbol: |version `(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found|numpy\.dtype size changed|compiled using NumPy 1\.x cannot be run|Numpy is not available|operator torchvision::nms does not exist|Couldn't load custom C\+\+ ops|compiled with different CUDA (major )?versions|cuDNN version incompatibility/,
    sample: "ImportError: fast_op.so: undefined symbol: _ZN3c10",
    meaning:
      "a compiled package was built for another version of PyTorch, CUDA, NumPy or the C library",
    fix: "install or build that package for the versions in this image",
    isPermanent: true,
  },
  {
    id: "library-missing",
    category: "config",
    pattern:
      /(Error: |error while loading shared libraries: |Could not load library .*)(?!\S*(torch_extensions|\.triton|torchinductor_))\S+: cannot open shared object file|CUDA Setup failed despite GPU being available|Unable to load any of \{libcudnn/,
    sample: "ImportError: libGL.so.1: cannot open shared object file: No such file or directory",
    meaning: "a shared library is not installed, or not on the search path",
    fix: "install it in the image, or add its folder to LD_LIBRARY_PATH",
    isPermanent: true,
  },
  {
    id: "compiler-missing",
    category: "config",
    pattern:
      /CUDA_HOME (does not exist|environment variable is not set)|Ninja is required to load|Failed to find C compiler|No working C\+\+ compiler|Cannot find a working triton|Python\.h: No such file|No such file or directory: '[^']*\b(nvcc|hipcc|ninja|gcc|g\+\+)'|cannot find -l(cuda|aio|curand)/,
    sample: "RuntimeError: Ninja is required to load C++ extensions",
    meaning: "the job compiles code as it starts, and the image lacks a tool or a header for that",
    fix: "use a devel image with the compilers, ninja and Python's headers, or build the extension into the image",
    isPermanent: true,
  },
  {
    id: "toolkit-mismatch",
    category: "config",
    pattern:
      /CUDAMismatchException|does not match the version torch was compiled with|detected CUDA version .* mismatches|Unsupported gpu architecture|unsupported GNU version/,
    sample: "nvcc fatal : Unsupported gpu architecture 'compute_99'",
    meaning: "the image's CUDA toolkit does not fit its PyTorch, its compiler or this GPU",
    fix: "install the toolkit of PyTorch's own CUDA version",
    isPermanent: true,
  },
  {
    id: "build-failed",
    category: "config",
    pattern: /Error building extension|Unable to JIT load the \w+ op/,
    sample: "RuntimeError: Error building extension 'fused_step'",
    meaning: "an extension could not be compiled as the job started",
    fix: "correct the compiler's first error, and build it into the image (for DeepSpeed, with DS_BUILD_OPS=1)",
    isPermanent: true,
  },
  {
    id: "cache-race",
    category: "storage",
    pattern:
      /No module named 'transformers_modules|module 'transformers_modules\S*' has no attribute|(torch_extensions|\.triton|torchinductor_)\S*'?:? (cannot open shared|file too short)|No such file or directory: '\S*(\.triton|torchinductor_)/,
    sample: "ModuleNotFoundError: No module named 'transformers_modules.tiny'",
    meaning:
      "a file is missing from a cache of generated code: its build failed, or several ranks wrote it at once",
    fix: "look above for a failed build; clear that cache, and keep it on a local disk or fill it from one rank first",
  },
  {
    id: "package-missing",
    category: "config",
    pattern:
      /ModuleNotFoundError: |PackageNotFoundError: |: No module named |ImportError: .*(requires|is required|not installed|[Pp]lease install|pip install)/,
    sample: "ModuleNotFoundError: No module named 'einops'",
    meaning: "a Python package is not installed in the version needed, or not on the path",
    fix: "install it in the image; for the project's own code, check the working folder and PYTHONPATH",
    isPermanent: true,
    isGeneral: true,
  },
  {
    id: "package-version",
    category: "config",
    pattern:
      /ImportError: cannot import name|AttributeError: (partially initialized )?module '[\w.]+' has no attribute/,
    sample: "ImportError: cannot import name 'helper' from 'kit.utils'",
    meaning:
      "a module lacks a name that the code uses: the packages' versions don't fit, or an import is circular",
    fix: "install the versions that the code was written for",
    isPermanent: true,
    isGeneral: true,
  },
];
