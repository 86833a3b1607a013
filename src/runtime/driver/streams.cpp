// Streams and events.
#include "runtime/driver/driver.hpp"

using namespace halfcheck;
using namespace halfcheck::driver;

namespace {

// The host cannot wait for work that has only been captured.
void require_not_captured(Capture* capture, CUresult otherwise) {
  if (capture == nullptr || capture->has_ended) return;
  capture->is_invalid = true;
  throw Refused{otherwise};
}

CUresult wait_for(const char* name, CUstream stream) {
  return call(name, [&] {
    require_not_captured(stream_of(stream).capture(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  });
}

CUresult wait_for(const char* name, CUevent event) {
  return call(name, Needs::init, [&] {
    require_not_captured(state().events.at(event).captured_in.get(), CUDA_ERROR_CAPTURED_EVENT);
  });
}

}  // namespace

Stream& halfcheck::driver::stream_of(CUstream handle) {
  static auto* const legacy = new Stream;
  thread_local auto* const per_thread = new Stream;
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return *legacy;
  return handle == CU_STREAM_PER_THREAD ? *per_thread : state().streams.at(handle);
}

void halfcheck::driver::enqueue(CUstream stream, Node node) {
  Capture* const capture = stream_of(stream).capture();
  if (capture == nullptr) return node.run();
  require(!capture->is_invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  capture->graph->nodes.push_back(std::make_shared<Node>(std::move(node)));
}

Node halfcheck::driver::host_node(std::function<void()> function) {
  return {CU_GRAPH_NODE_TYPE_HOST,
          [function = std::move(function)] { machine().run_host_function(function); }};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return call(__func__, [&] { state().streams.add(stream, {flags, priority}); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, Needs::init, [&] { state().streams.remove(stream); });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return call(__func__, [&] { give(flags, stream_of(stream).flags); });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  return call(__func__, [&] { give(priority, stream_of(stream).priority); });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return call(__func__, [&] { give(id, reinterpret_cast<std::uintptr_t>(&stream_of(stream))); });
}

CUresult cuStreamGetCtx(CUstream /*stream*/, CUcontext* context) {
  return call(__func__, Needs::init, [&] { give(context, the_context()); });
}

CUresult cuStreamGetDevice(CUstream /*stream*/, CUdevice* device) {
  return call(__func__, Needs::init, [&] { give(device, 0); });
}

CUresult cuStreamSynchronize(CUstream stream) { return wait_for(__func__, stream); }

CUresult cuStreamQuery(CUstream stream) { return wait_for(__func__, stream); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return call(__func__, [&] {
    const std::shared_ptr<Capture>& capture = state().events.at(event).captured_in;
    if (capture && !capture->has_ended) stream_of(stream).joined = capture;
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return call(__func__, [&] { enqueue(stream, host_node([=] { function(data); })); });
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void* data,
                             unsigned /*flags*/) {
  return call(__func__,
              [&] { enqueue(stream, host_node([=] { callback(stream, CUDA_SUCCESS, data); })); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] { state().events.add(event, {flags}); });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, Needs::init, [&] { state().events.remove(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return call(__func__, [&] {
    Event& event = state().events.at(handle);
    event.captured_in = stream_of(stream).joined;
    event.milliseconds = machine().milliseconds();
  });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  if (flags == CU_EVENT_RECORD_DEFAULT) return cuEventRecord(event, stream);
  return call(__func__, [&] {
    enqueue(stream, {CU_GRAPH_NODE_TYPE_EVENT_RECORD,
                     [=] { state().events.at(event).milliseconds = machine().milliseconds(); }});
  });
}

CUresult cuEventSynchronize(CUevent event) { return wait_for(__func__, event); }

CUresult cuEventQuery(CUevent event) { return wait_for(__func__, event); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, Needs::init, [&] {
    const auto time_of = [](CUevent handle) {
      const Event& event = state().events.at(handle);
      if (!event.milliseconds || (event.flags & CU_EVENT_DISABLE_TIMING) != 0)
        throw Refused{CUDA_ERROR_INVALID_HANDLE};
      return *event.milliseconds;
    };
    give(milliseconds, static_cast<float>(time_of(end) - time_of(start)));
  });
}

#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
