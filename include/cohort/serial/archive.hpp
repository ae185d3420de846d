#pragma once

#include <cstddef>
#include <typeinfo>
#include <vector>

#include <cereal/access.hpp>

#include <cohort/serial/codec.hpp>

namespace cohort::detail {

class TensorHook;

/// As a base of the user's archives, it makes argument-dependent lookup find functions that users
/// have put in namespace `cereal`.
using CerealLookup = cereal::access;

/// What `ObjectWriter` and `ObjectReader` share.
class Archive {
 public:
  Archive() = default;
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  /// Whether the current object's virtual base is met for the first time.
  bool first_visit(const std::type_info& base);

  /// Has `hook`, unless it is null, handle each tensor from now on. It must outlive that use.
  void set_tensor_hook(TensorHook* hook) noexcept { tensor_hook_ = hook; }
  TensorHook* tensor_hook() const noexcept { return tensor_hook_; }

  /// Sends with each tensor a flag that says whether it had a history, so that a backward pass on
  /// the receiver can refuse to stop there. Both sides must ask for it.
  void flag_histories() noexcept { flags_histories_ = true; }
  bool flags_histories() const noexcept { return flags_histories_; }

  /// Spans one object that has a `serialize` function, with all its bases.
  class [[nodiscard]] ObjectScope {
   public:
    explicit ObjectScope(Archive& archive) noexcept
        : archive_(archive), first_base_(archive.first_base_, archive.bases_.size()) {}
    ~ObjectScope() { archive_.bases_.resize(archive_.first_base_); }

   private:
    Archive& archive_;
    ScopedValue<std::size_t> first_base_;
  };

 protected:
  ~Archive() = default;

  int depth_ = 0;

 private:
  std::vector<const std::type_info*> bases_;
  std::size_t first_base_ = 0;
  TensorHook* tensor_hook_ = nullptr;
  bool flags_histories_ = false;
};

// These stand between the archives and a user's function: see functions.hpp.

template <class T>
void save_argument(serial::Encoder& out, const T& argument);

template <class T>
void load_argument(serial::Decoder& in, T& argument);

}  // namespace cohort::detail
