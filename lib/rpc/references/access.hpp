#pragma once

#include <exception>

#include <cohort/rpc/references/reference.hpp>

#include "rpc/references/value.hpp"

namespace cohort::detail::rpc {

class References;

/// Drives progress once in so many calls, so that a loop of operations that never wait still serves
/// other ranks and sends its releases.
void poll_periodically();

/// Opens a public operation: throws `StateError` unless the reference can be used on this thread.
References& enter(const char* operation, const Reference& reference);

/// Calls `waiter` once the value is known, asking its owner if need be.
void when_known(const Reference& reference, Value::Waiter waiter);

/// The `ValueInfo` of a known value. Throws unless that is a defined tensor.
const ValueInfo& require_tensor(const char* operation, const UserReference& user_reference);

std::exception_ptr lock_timeout(const char* operation, const UserReference& user_reference);

/// On the owner: waits for the lock of a known value. The result holds the lock, and keeps the
/// value alive.
std::shared_ptr<void> lock_value(const char* operation, const Reference& reference);

// These bypass the read hooks, and never block.

/// The returned future uses `state`, unless that is null.
Future<Tensor> start_read(const Reference& reference, rpc::Part part,
                          std::shared_ptr<ValueState<Tensor>> state = nullptr);

/// Nobody may change `values` meanwhile.
Future<Tensor> start_write(const char* operation, const Reference& reference, rpc::Part part,
                           Tensor values, const Update& update);

}  // namespace cohort::detail::rpc
