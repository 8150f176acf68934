// The CUDA runtime: streams and events. No stream waits for the default one by itself.

#include <fmt/format.h>

#include "tests/simulated_gpu/api/status.h"
#include "tests/simulated_gpu/model/copies.h"
#include "tests/simulated_gpu/model/report.h"

using namespace ringtune::simulated_gpu;

struct CUstream_st {};

struct CUevent_st {
  Clock clock;
};

namespace {

void trace_event(const char* name, cudaEvent_t event, cudaStream_t stream) {
  trace("event", name,
        fmt::format(R"("event":"{}","is_default_stream":{})", fmt::ptr(event), stream == nullptr));
}

}  // namespace

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return on_gpu([&] {
    *least = 0;
    *greatest = -5;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return on_gpu([&] { *stream = new CUstream_st; });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return on_gpu([&] { await(clock_of(stream), "cudaStreamSynchronize"); });
}

cudaError_t cudaDeviceSynchronize() {
  return on_gpu([] { await(clock_of_all_streams(), "cudaDeviceSynchronize"); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return on_gpu([&] {
    trace_event("await", event, stream);
    wait_on_stream(stream, event->clock);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t /*stream*/, cudaHostFn_t function, void* argument) {
  return on_gpu([&] {
    if (!has_stopped()) function(argument);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return on_gpu([&] { *event = new CUevent_st; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return on_gpu([&] { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return on_gpu([&] {
    trace_event("record", event, stream);
    event->clock = clock_of(stream);
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

// As late as CUDA allows: an earlier yes would order all that follows, and hide races.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return on_gpu([&] { return host_has_waited_for(event->clock) ? cudaSuccess : cudaErrorNotReady; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return on_gpu([&] { await(event->clock, "cudaEventSynchronize"); });
}

// No graph is ever captured.
cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* /*id*/, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** /*dependencies*/,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edges*/,
#endif
                                     size_t* /*count*/) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) { return cudaSuccess; }
