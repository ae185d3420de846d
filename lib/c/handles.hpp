#pragma once

#include <cstdint>
#include <memory>

#include "c/errors.hpp"

// A handle has a pointer's type but is a number: an index into a table, and a generation count. It
// is never dereferenced, so a stale or invented handle gives an error and no crash.

namespace cohort::detail::c {

/// Specialised for each handle by `COHORT_HANDLE`.
template <class Handle>
struct HandleTraits;

#define COHORT_HANDLE(handle, object)                \
  template <>                                        \
  struct HandleTraits<handle> {                      \
    using Object = object;                           \
    static constexpr std::string_view name{#handle}; \
  }

void* add_object(std::shared_ptr<void> object, const std::string_view* kind);

/// Takes no lock and allocates nothing, unless it throws `HandleError`.
const std::shared_ptr<void>& find_object(const void* handle, const std::string_view* kind);

/// Invalidates the handle. A null `kind` accepts any.
std::shared_ptr<void> remove_object(const void* handle, const std::string_view* kind);

template <class Handle>
using ObjectOf = typename HandleTraits<Handle>::Object;

template <class Handle>
ObjectOf<Handle>& get(const Handle* handle) {
  return *static_cast<ObjectOf<Handle>*>(find_object(handle, &HandleTraits<Handle>::name).get());
}

template <class Handle, class... Arguments>
void make(Handle** handle, Arguments&&... arguments) {
  auto object = std::make_shared<ObjectOf<Handle>>(std::forward<Arguments>(arguments)...);
  *handle = static_cast<Handle*>(add_object(std::move(object), &HandleTraits<Handle>::name));
}

/// `guarded` for a call that makes a handle, which is null if it fails.
template <class Handle, class Body>
cohort_status guarded_create(const char* function, Handle** handle, Body body) noexcept {
  if (handle != nullptr) *handle = nullptr;
  return guarded(function, body);
}

}  // namespace cohort::detail::c
