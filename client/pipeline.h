// Keeps several lookup batches in flight, and gives their replies back in order.
#pragma once

#include <deque>
#include <memory>
#include <type_traits>

#include "client/connection.h"

namespace dimkey {

// For v1::LookupRequest or v1::ResolveRequest. A batch is retried exactly as it was sent, so give
// each a load id and a number. For one thread.
template <typename Request>
class Pipeline {
 public:
  static constexpr bool kIsLookup = std::is_same_v<Request, v1::LookupRequest>;
  using Response = std::conditional_t<kIsLookup, v1::LookupResponse, v1::ResolveResponse>;

  explicit Pipeline(Connection& connection) : connection_(connection) {}

  // Cancels what is still in flight.
  ~Pipeline() {
    for (const auto& call : calls_) call->context->TryCancel();
    for (const auto& call : calls_) Await(*call);
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  bool empty() const { return calls_.empty(); }
  bool full() const { return calls_.size() >= connection_.options().batches_in_flight; }

  void Send(Request request) {
    calls_.push_back(std::make_unique<Call>());
    calls_.back()->request = std::move(request);
    Start(*calls_.back());
  }

  // The reply to the oldest batch. Fails if it comes from another store than the ones before.
  // REQUIRES: !empty().
  absl::StatusOr<Response> Receive() {
    const std::unique_ptr<Call> call = std::move(calls_.front());
    calls_.pop_front();
    Connection::Retries retries(connection_);
    for (Await(*call); retries.Again(call->status, *call->context); Await(*call)) Start(*call);
    RETURN_IF_ERROR(retries.status());
    if (store_id_.empty()) store_id_ = call->response.store_id();
    if (store_id_ != call->response.store_id()) {
      return Refused("another store began to answer during the load; its keys mean other things");
    }
    return std::move(call->response);
  }

 private:
  struct Call {
    Request request;
    Response response;
    grpc::Status status;
    std::unique_ptr<grpc::ClientContext> context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> reader;
    bool done = false;
  };

  void Start(Call& call) {
    call.done = false;
    call.reader.reset();
    call.context = connection_.NewContext(connection_.options().timeout);
    if constexpr (kIsLookup) {
      call.reader = connection_.stub().AsyncLookup(call.context.get(), call.request, &queue_);
    } else {
      call.reader = connection_.stub().AsyncResolve(call.context.get(), call.request, &queue_);
    }
    call.reader->Finish(&call.response, &call.status, &call);
  }

  void Await(const Call& call) {
    void* tag = nullptr;
    for (bool ok = false; !call.done && queue_.Next(&tag, &ok);)
      static_cast<Call*>(tag)->done = true;
  }

  Connection& connection_;
  grpc::CompletionQueue queue_;
  std::deque<std::unique_ptr<Call>> calls_;
  std::string store_id_;
};

}  // namespace dimkey
