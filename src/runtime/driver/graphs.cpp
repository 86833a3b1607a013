// Graphs, captured or built node by node. A launch runs the nodes in the order that they were
// added.
#include <algorithm>

#include "runtime/driver/driver.hpp"

using namespace halfcheck;
using namespace halfcheck::driver;

namespace {

CUgraphNode handle_of(const std::shared_ptr<Node>& node) {
  return reinterpret_cast<CUgraphNode>(node.get());
}

template <class Make>
CUresult add_node(const char* name, CUgraphNode* node, CUgraph graph, const Make& make) {
  return call(name, Needs::init, [&] {
    give(node,
         handle_of(state().graphs.at(graph).nodes.emplace_back(std::make_shared<Node>(make()))));
  });
}

void run(const Graph& graph) {
  for (const auto& node : graph.nodes) node->run();
}

Node graph_node(const void* graph) {
  return {CU_GRAPH_NODE_TYPE_GRAPH, [copy = state().graphs.at(graph)] { run(copy); }};
}

CUstreamCaptureStatus status_of(const Capture* capture) {
  if (capture == nullptr) return CU_STREAM_CAPTURE_STATUS_NONE;
  return capture->is_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode /*mode*/) {
  return call(__func__, [&] {
    static std::uint64_t captures = 0;
    // With per-thread default streams, null is no legacy stream.
    require(handle != CU_STREAM_LEGACY, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    Stream& stream = stream_of(handle);
    require(stream.capture() == nullptr, CUDA_ERROR_ILLEGAL_STATE);
    CUgraph graph = nullptr;
    stream.joined = std::make_shared<Capture>(
        Capture{&state().graphs.add(&graph, Graph()), ++captures, handle});
    state().captures.push_back(stream.joined);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, [&] {
    const Stream& stream = stream_of(handle);
    Capture* const capture = stream.capture();
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(capture->origin == handle, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    capture->has_ended = true;
    std::erase(state().captures, stream.joined);
    give(graph, capture->is_invalid ? nullptr : reinterpret_cast<CUgraph>(capture->graph));
    if (capture->is_invalid) state().graphs.remove(capture->graph);
    require(!capture->is_invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call(__func__, [&] { give(status, status_of(stream_of(stream).capture())); });
}

extern "C" CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status,
                                              cuuint64_t* id, CUgraph* graph,
                                              const CUgraphNode** dependencies,
                                              const CUgraphEdgeData** edges, size_t* count) {
  return call(__func__, [&] {
    const Capture* const capture = stream_of(stream).capture();
    give(status, status_of(capture));
    if (capture == nullptr) return;
    give_if_asked(id, capture->id);
    give_if_asked(graph, reinterpret_cast<CUgraph>(capture->graph));
    give_if_asked(dependencies, nullptr);
    give_if_asked(edges, nullptr);
    give_if_asked(count, 0);
  });
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                              cuuint64_t* id, CUgraph* graph,
                                              const CUgraphNode** dependencies, size_t* count) {
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, nullptr, count);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  thread_local CUstreamCaptureMode own = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return call(__func__, Needs::nothing, [&] { std::swap(own, *mode); });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return call(__func__, Needs::init, [&] { state().graphs.add(graph, Graph()); });
}

CUresult cuGraphClone(CUgraph* clone, CUgraph graph) {
  return call(__func__, Needs::init, [&] { state().graphs.add(clone, state().graphs.at(graph)); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, Needs::init, [&] { state().graphs.remove(graph); });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return call(__func__, Needs::init, [&] {
    const auto& all = state().graphs.at(graph).nodes;
    for (std::size_t i = 0; nodes != nullptr && i < *count; ++i)
      nodes[i] = i < all.size() ? handle_of(all[i]) : nullptr;
    give(count, nodes != nullptr ? std::min(*count, all.size()) : all.size());
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return call(__func__, Needs::init, [&] { give(type, reinterpret_cast<Node*>(node)->type); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/,
                              size_t /*count*/, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return add_node(__func__, node, graph, [&] { return kernel_node(*launch); });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/,
                              size_t /*count*/, const CUDA_MEMCPY3D* copy, CUcontext /*context*/) {
  return add_node(__func__, node, graph, [&] { return copy_node(*copy); });
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/,
                              size_t /*count*/, const CUDA_MEMSET_NODE_PARAMS* fill,
                              CUcontext /*context*/) {
  return add_node(__func__, node, graph, [&] { return fill_node(*fill); });
}

CUresult cuGraphAddHostNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/,
                            size_t /*count*/, const CUDA_HOST_NODE_PARAMS* host) {
  return add_node(__func__, node, graph,
                  [&] { return host_node([copy = *host] { copy.fn(copy.userData); }); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/,
                                  size_t /*count*/, CUgraph child) {
  return add_node(__func__, node, graph, [&] { return graph_node(child); });
}

CUresult cuGraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/,
                             size_t /*count*/) {
  return add_node(__func__, node, graph, [] { return Node{CU_GRAPH_NODE_TYPE_EMPTY, [] {}}; });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return call(__func__, [&] { state().graphs.add(executable, state().graphs.at(graph)); });
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  const CUresult result = cuGraphInstantiateWithFlags(executable, graph, parameters->flags);
  parameters->result_out =
      result == CUDA_SUCCESS ? CUDA_GRAPH_INSTANTIATE_SUCCESS : CUDA_GRAPH_INSTANTIATE_ERROR;
  return result;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo* outcome) {
  return call(__func__, [&] {
    Graph& old = state().graphs.at(executable);
    const Graph& fresh = state().graphs.at(graph);
    const bool is_alike = std::ranges::equal(old.nodes, fresh.nodes, {}, &Node::type, &Node::type);
    give(outcome,
         {is_alike ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED});
    require(is_alike, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    old = fresh;
  });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream /*stream*/) {
  return call(__func__, [&] { state().graphs.at(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call(__func__, [&] { enqueue(stream, graph_node(executable)); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, Needs::init, [&] { state().graphs.remove(executable); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
