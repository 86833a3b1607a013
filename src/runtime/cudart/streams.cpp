// Streams, events and graphs, whose handles are the driver's.
#include "runtime/cudart/cudart.hpp"

using namespace halfcheck::cudart;

namespace {

template <class... Parameters>
cudaError_t pass(const char* name, CUresult (*function)(Parameters...), auto... arguments) {
  return call(name, [&] { return function(arguments...); });
}

template <class Handle>
cudaError_t wait(const char* name, CUresult (*function)(Handle), Handle handle) {
  return call(name, [&] { return raise_deferred_fault(), function(handle); });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaDeviceSynchronize() {
  return call(__func__, [] { return raise_deferred_fault(), cuCtxSynchronize(); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return pass(__func__, cuStreamCreateWithPriority, stream, flags, priority);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return pass(__func__, cuStreamCreate, stream, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return pass(__func__, cuStreamDestroy, stream);
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return pass(__func__, cuStreamGetFlags, stream, flags);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return pass(__func__, cuStreamGetPriority, stream, priority);
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return pass(__func__, cuStreamGetId, stream, id);
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return pass(__func__, cuStreamGetDevice, stream, device);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return wait(__func__, cuStreamSynchronize, stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return wait(__func__, cuStreamQuery, stream); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return pass(__func__, cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return pass(__func__, cuLaunchHostFunc, stream, function, data);
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned flags) {
  return pass(__func__, cuStreamAddCallback, stream, reinterpret_cast<CUstreamCallback>(callback),
              data, flags);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return pass(__func__, cuEventCreate, event, flags);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) { return pass(__func__, cuEventDestroy, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return pass(__func__, cuEventRecord, event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return pass(__func__, cuEventRecordWithFlags, event, stream, flags);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait(__func__, cuEventSynchronize, event);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return wait(__func__, cuEventQuery, event); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return pass(__func__, cuEventElapsedTime, milliseconds, start, end);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return pass(__func__, cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return pass(__func__, cuStreamEndCapture, stream, graph);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return pass(__func__, cuStreamIsCapturing, stream, twin<CUstreamCaptureStatus>(status));
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** after, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  return pass(__func__, cuStreamGetCaptureInfo, stream, twin<CUstreamCaptureStatus>(status),
              twin<cuuint64_t>(id), graph, after, twin<const CUgraphEdgeData*>(edges), count);
}
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** after, size_t* count) {
  return pass(__func__, cuStreamGetCaptureInfo, stream, twin<CUstreamCaptureStatus>(status),
              twin<cuuint64_t>(id), graph, after, count);
}
#endif

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return pass(__func__, cuThreadExchangeStreamCaptureMode, twin<CUstreamCaptureMode>(mode));
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) {
  return pass(__func__, cuGraphCreate, graph, flags);
}

cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  return pass(__func__, cuGraphClone, clone, graph);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return pass(__func__, cuGraphDestroy, graph); }

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return pass(__func__, cuGraphGetNodes, graph, nodes, count);
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return pass(__func__, cuGraphNodeGetType, node, twin<CUgraphNodeType>(type));
}

cudaError_t cudaGraphAddMemcpyNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* after, size_t count,
                                   const cudaMemcpy3DParms* copy) {
  return call(__func__, [&] {
    const CUDA_MEMCPY3D same = driver_copy(*copy);
    return cuGraphAddMemcpyNode(node, graph, after, count, &same, nullptr);
  });
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph,
                                     const cudaGraphNode_t* after, size_t count, void* to,
                                     const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaMemcpy3DParms copy{
      .srcPtr = {const_cast<void*>(from)}, .dstPtr = {to}, .extent = {bytes, 1, 1}, .kind = kind};
  return cudaGraphAddMemcpyNode(node, graph, after, count, &copy);
}

cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* after, size_t count,
                                   const cudaMemsetParams* fill) {
  return pass(__func__, cuGraphAddMemsetNode, node, graph, after, count,
              twin<const CUDA_MEMSET_NODE_PARAMS>(fill), nullptr);
}

cudaError_t cudaGraphAddHostNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                 const cudaGraphNode_t* after, size_t count,
                                 const cudaHostNodeParams* host) {
  return pass(__func__, cuGraphAddHostNode, node, graph, after, count,
              twin<const CUDA_HOST_NODE_PARAMS>(host));
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                       const cudaGraphNode_t* after, size_t count,
                                       cudaGraph_t child) {
  return pass(__func__, cuGraphAddChildGraphNode, node, graph, after, count, child);
}

cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                  const cudaGraphNode_t* after, size_t count) {
  return pass(__func__, cuGraphAddEmptyNode, node, graph, after, count);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  return pass(__func__, cuGraphInstantiateWithFlags, executable, graph, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* outcome) {
  return pass(__func__, cuGraphExecUpdate, executable, graph,
              twin<CUgraphExecUpdateResultInfo>(outcome));
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return pass(__func__, cuGraphUpload, executable, stream);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return pass(__func__, cuGraphLaunch, executable, stream);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return pass(__func__, cuGraphExecDestroy, executable);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
