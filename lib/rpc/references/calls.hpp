#pragma once

#include <memory>
#include <string>
#include <vector>

#include <cohort/rpc/erasure.hpp>

#include "rpc/references/weights.hpp"

// The messages between a value's holders and its owner. Starting one never blocks.

namespace cohort::detail::rpc {

class References;

void define_reference_calls(Engine& engine, const std::shared_ptr<References>& references);

/// On the owner: fails a value that another rank's call was to make.
void fail_creation(const UserReference& user_reference, const std::string& cause);

/// Asks the owner for the `ValueInfo`, and gives the outcome to the reference's `Value`.
void call_to_locate(const Reference& reference);

// These finish `result`, unless they throw.

void call_to_read(const Reference& reference, const rpc::Part& part,
                  const std::shared_ptr<ValueState<Tensor>>& result);

/// Nobody may change `values` meanwhile.
void call_to_write(const Reference& reference, const rpc::Part& part, const Tensor& values,
                   const Update& update, const std::shared_ptr<ValueState<Tensor>>& result);

void post_releases(Engine& engine, int owner, std::vector<Release> releases);

}  // namespace cohort::detail::rpc
