#include "emitters/emit.h"

#include "emitters/llvm/compile.h"
#include "emitters/llvm/link.h"
#include "emitters/opencl/check.h"
#include "emitters/opencl/source.h"
#include "ir/error.h"

namespace ingot {

Code emit(std::span<const Kernel> kernels, const Target& target,
          const std::function<void(int)>& progress) {
  switch (target.backend) {
    case Backend::cpu: return link_image(compile_objects(kernels, target, progress), target);
    case Backend::cuda: return {.bytes = compile_ptx(kernels, target, progress)};
    case Backend::opencl: {
      std::string source = opencl_source(kernels);
      check_opencl(source);
      if (progress) progress(static_cast<int>(kernels.size()));
      return {.bytes = std::move(source)};
    }
  }
  bug("target {} has no back end", target.name);
}

}  // namespace ingot
