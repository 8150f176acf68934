// Gives LibTorch's CUDA operators their values. Each runs for real, with its checks, allocations and choice
// of kernels. If it has launched any, its CPU form then runs on the shadow of the same tensors.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <utility>

#include "kernels/ops/random.h"
#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/library_kernels.h"
#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/report.h"

namespace ringtune::simulated_gpu {
namespace {

using at::Tensor;
using c10::IValue;

Bytes memory_of(const Tensor& tensor) {
  return bytes_at(tensor.const_data_ptr(),
                  at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.element_size()));
}

Tensor on_cpu(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return tensor;
  const auto options = tensor.options().device(at::kCPU);
  void* shadow = tensor.numel() == 0 ? nullptr : shadow_of(memory_of(tensor)).data();
  return at::from_blob(shadow, tensor.sizes(), tensor.strides(), options);
}

IValue on_cpu(const IValue& value) {
  if (value.isTensor()) return on_cpu(value.toTensor());
  if (value.isDevice()) return at::Device(at::kCPU);
  if (value.isGenerator()) return {};
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& element : value.toListRef()) list.push_back(on_cpu(element));
  return list;
}

std::vector<Tensor> tensors_in(const IValue& value) {
  std::vector<Tensor> tensors;
  for (const IValue& element : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
    if (element.isTensor()) tensors.push_back(element.toTensor());
  }
  return tensors;
}

bool is_on_device(const Tensor& tensor) { return tensor.defined() && tensor.is_cuda() && tensor.numel() > 0; }

// The CPU's own form of _scaled_mm.out takes only one scale for each operand.
void multiply_scaled(const torch::jit::Stack& arguments) {
  const auto scaled = [&](size_t i) {
    return arguments[i].toTensor().to(at::kFloat).mul(arguments[i + 2].toTensor());
  };
  const Tensor product = scaled(0).mm(scaled(1));
  const std::optional<Tensor> bias = arguments[4].toOptional<Tensor>();
  arguments.back().toTensor().copy_(bias && bias->defined() ? product.add(*bias) : product);
}

// While it lasts, the CPU's generator draws what the state of the GPU's decides.
class BorrowedGenerator {
 public:
  BorrowedGenerator() {
    const at::Generator& gpu = at::globalContext().defaultGenerator(at::Device(at::kCUDA));
    cpu_.set_current_seed(derive_key(gpu.current_seed(), gpu.get_offset()));
  }
  ~BorrowedGenerator() { cpu_.set_state(state_); }
  BorrowedGenerator(const BorrowedGenerator&) = delete;
  BorrowedGenerator& operator=(const BorrowedGenerator&) = delete;

 private:
  at::Generator cpu_ = at::detail::getDefaultCPUGenerator();
  Tensor state_ = cpu_.get_state();
};

class OperatorCall final : public at::ObserverContext {
 public:
  explicit OperatorCall(const at::RecordFunction& function)
      : inputs_(function.inputs().begin(), function.inputs().end()) {}

  void finish(const at::RecordFunction& function) {
    kernels_of_current_operator() = outer_;
    if (kernels_.count == 0 || std::uncaught_exceptions() > exceptions_) return;
    const Call call;
    const at::DisableRecordFunctionGuard unobserved;
    const c10::InferenceMode inference;
    const c10::impl::ExcludeDispatchKeyGuard as_given(c10::autocast_dispatch_keyset);
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(function.name(), function.overload_name());
    use_operands(op, function.outputs());
    try {
      if (computes()) compute(op, function.outputs());
    } catch (const c10::Error& error) {
      fault("{}: {}", function.name(), error.what_without_backtrace());
    }
  }

 private:
  void use_operands(const c10::OperatorHandle& op, const std::vector<IValue>& outputs) const {
    const c10::FunctionSchema& schema = op.schema();
    std::vector<std::string> operands;
    const auto use = [&](const IValue& value, const std::string& name, Use kind) {
      for (const Tensor& tensor : tensors_in(value)) {
        if (!is_on_device(tensor)) continue;
        const Bytes shadow = use_on_device(kernels_.stream, memory_of(tensor), kind,
                                           fmt::format("{}'s {}", schema.name(), name));
        if (kind == Use::kWrite && !computes()) fill_with_zeros(shadow);
        operands.push_back(fmt::format(R"("{}":{{"sizes":[{}],"bytes":{},"dense":{}}})", name,
                                       fmt::join(tensor.sizes(), ","),
                                       std::min(tensor.nbytes(), shadow.size()), tensor.is_contiguous()));
      }
    };
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const c10::Argument& argument = schema.arguments()[i];
      use(inputs_[i], argument.name(), argument.alias_info() ? Use::kWrite : Use::kRead);
      if (inputs_[i].isBool() || inputs_[i].isInt())
        operands.push_back(
            fmt::format(R"("{}":{})", argument.name(),
                        c10::str(inputs_[i].isBool() ? int64_t{inputs_[i].toBool()} : inputs_[i].toInt())));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!schema.returns()[i].alias_info()) use(outputs[i], fmt::format("result {}", i), Use::kWrite);
    }
    trace("operator", schema.name(),
          fmt::format(R"("kernels":{},"operands":{{{}}})", kernels_.count, fmt::join(operands, ",")));
  }

  void compute(const c10::OperatorHandle& op, const std::vector<IValue>& outputs) const {
    std::optional<BorrowedGenerator> generator;
    if (op.hasTag(at::Tag::nondeterministic_seeded)) generator.emplace();
    torch::jit::Stack stack;
    for (const IValue& input : inputs_) stack.push_back(on_cpu(input));
    if (op.schema().name() == "aten::_scaled_mm") {
      multiply_scaled(stack);
      return;
    }
    op.callBoxed(stack);
    // Its other results are for its own backward pass, and differ between devices.
    const size_t used = op.schema().name() == "aten::_embedding_bag_forward_only" ? 1 : outputs.size();
    for (size_t i = 0; i < used; ++i) {
      if (op.schema().returns()[i].alias_info()) continue;
      const std::vector<Tensor> results = tensors_in(stack[i]);
      const std::vector<Tensor> places = tensors_in(outputs[i]);
      for (size_t j = 0; j < places.size(); ++j) {
        // The efficient attention kernel leaves its seed on the host.
        if (!places[j].defined() || places[j].numel() == 0) continue;
        TORCH_CHECK(places[j].sizes() == results[j].sizes(), "result ", i, " has the sizes ",
                    places[j].sizes(), ", and its CPU form's ", results[j].sizes());
        on_cpu(places[j]).copy_(results[j]);
      }
    }
  }

  std::vector<IValue> inputs_;
  LibraryKernels kernels_;
  LibraryKernels* outer_ = std::exchange(kernels_of_current_operator(), &kernels_);
  int exceptions_ = std::uncaught_exceptions();
};

std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& function) {
  // Autograd's own frames come here too.
  return std::string_view(function.name()).starts_with("aten::") ? std::make_unique<OperatorCall>(function)
                                                                 : nullptr;
}

void end(const at::RecordFunction& function, at::ObserverContext* call) {
  if (call) static_cast<OperatorCall*>(call)->finish(function);
}

[[maybe_unused]] const at::CallbackHandle observer =
    at::addGlobalCallback(at::RecordFunctionCallback(begin, end)
                              .needsInputs(true)
                              .needsOutputs(true)
                              .scopes({at::RecordScope::FUNCTION}));

}  // namespace
}  // namespace ringtune::simulated_gpu
