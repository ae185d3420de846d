#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <cohort/cohort.h>
#include <cohort/surrogate/description.hpp>

namespace cohort::detail::c {

/// Owns what queries about a model return to C, so that new weights leave those pointers valid.
/// Equal answers share their memory. Any thread may call it.
class QueryResults {
 public:
  const char* text(const std::string& value) {
    const std::lock_guard lock(mutex_);
    return texts_.insert(value).first->c_str();
  }

  cohort_fields fields(const cohort::surrogate::Description& description) {
    std::vector<cohort_field> all;
    std::vector<DType> dtypes;
    for (const auto* list : {&description.inputs, &description.outputs}) {
      for (const cohort::surrogate::Field& field : *list) {
        const cohort_dtype dtype = static_cast<int>(field.dtype) + COHORT_BOOL;
        all.push_back({text(field.name), dtype, field.shape.size(), {}});
        std::ranges::copy(field.shape, all.back().shape);
        dtypes.push_back(field.dtype);
      }
    }
    const std::lock_guard lock(mutex_);
    const cohort_field* const kept = fields_.try_emplace(dtypes, all).first->second.data();
    const auto inputs = static_cast<int>(description.inputs.size());
    return {kept, kept + inputs, inputs, static_cast<int>(description.outputs.size())};
  }

 private:
  std::mutex mutex_;
  std::set<std::string> texts_;
  /// By their dtypes, since new weights must have the old names and shapes.
  std::map<std::vector<DType>, std::vector<cohort_field>> fields_;
};

}  // namespace cohort::detail::c
